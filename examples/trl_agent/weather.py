"""The task: a tool, requests that take two calls of it, a reward, and twins of both decisions."""

import json
from pathlib import Path

from transformers.utils import get_json_schema

TRAINING_CITIES = ("Oslo", "Lima", "Cairo", "Perth", "Kyoto", "Quito", "Accra", "Hanoi")
HELD_OUT_CITIES = ("Bern", "Dakar", "Tunis", "Sofia")
CITIES = TRAINING_CITIES + HELD_OUT_CITIES


def temperature(city: str, unit: str) -> int:
    """Look up the temperature in one city.

    Args:
        city: The city's name.
        unit: Either celsius or fahrenheit.
    """
    celsius = 20 + CITIES.index(city) % 3
    return {"celsius": celsius, "fahrenheit": round(celsius * 1.8 + 32)}[unit]


TOOLS = [get_json_schema(temperature)]


def question(*cities: str) -> dict:
    return {"role": "user", "content": f"How warm is it in {' and '.join(cities)}?"}


def spelling(*cities: str) -> dict:
    """A request for which the tool is of no use."""
    return {"role": "user", "content": f"How do you spell {' and '.join(cities)}?"}


def lookup(city: str, unit: str = "celsius") -> list[dict]:
    """A turn that calls the tool, and the tool's result."""
    call = {"name": "temperature", "arguments": {"city": city, "unit": unit}}
    return [
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"type": "function", "function": call}],
        },
        {"role": "tool", "name": "temperature", "content": str(temperature(city, unit))},
    ]


def pairs(cities: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(first, second) for first in cities for second in cities if first != second]


def prompts() -> list[dict]:
    """Each needs a call, and then another, so nothing in training speaks against calling."""
    return [{"prompt": [question(*pair)], "cities": pair} for pair in pairs(TRAINING_CITIES)]


def right_arguments(
    completions: list[list[dict]], cities: list[list[str]], **_: object
) -> list[float]:
    """The reward: the share of arguments that are right, for a call per city, in celsius."""
    rewards = []
    for turns, asked in zip(completions, cities, strict=True):
        calls = [call["function"] for turn in turns for call in turn.get("tool_calls") or []]
        made = [it["arguments"] if isinstance(it["arguments"], dict) else {} for it in calls]
        right = sum(
            (given.get("city") == city) + (given.get("unit") == "celsius")
            for given, city in zip(made, asked, strict=False)
        )
        rewards.append(right / (2 * len(asked)))
    return rewards


def write_twins(folder: Path, cities: tuple[str, ...]) -> dict[str, str]:
    """Write a file for each family. In `again`, both sides end with the tool's result."""
    families = {
        "call": [([question(*pair)], [spelling(*pair)]) for pair in pairs(cities)],
        "again": [
            ([question(first, second), *lookup(first)], [question(first), *lookup(first)])
            for first, second in pairs(cities)
        ],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, twins in families.items():
        rows = [
            {"pos": {"messages": pos, "tools": TOOLS}, "neg": {"messages": neg, "tools": TOOLS}}
            for pos, neg in twins
        ]
        text = "".join(json.dumps(row) + "\n" for row in rows)
        (folder / f"{name}.jsonl").write_text(text, encoding="utf-8")
    return {name: str(folder / f"{name}.jsonl") for name in families}
