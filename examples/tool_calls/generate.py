"""Writes the small shop data set of the CMR manifests: python generate.py FOLDER

Held-out rows are about other goods than training rows, so they share no tool or request.
"""

import json
import random
import sys
from pathlib import Path
from typing import Any, NamedTuple

GOODS = """
lamp chair table sofa desk mirror clock kettle oven fridge blender toaster camera laptop phone
tablet printer monitor keyboard speaker guitar piano drum violin bicycle helmet tent backpack
jacket sweater hat belt wallet watch ring necklace pillow blanket carpet curtain towel basket
bucket ladder hammer drill shovel rake hose grill stove heater fan vase candle bowl plate mug
bottle pan spoon fork book pencil notebook map globe poster puzzle doll kite ball racket canoe
paddle boot shirt coat glove bed cabinet drawer bench stool door window lock rope tire battery
cable router radio trumpet flute
"""
# For each action: its parameter, the values, and requests, whose [bracketed part] gives the value.
ACTIONS = {
    "order": (
        "color",
        "red blue green black white",
        ["Order a [{value} ]{good}.", "I want a new {good}[ in {value}]."],
    ),
    "ship": (
        "city",
        "Paris Rome Tokyo Boston Cairo",
        ["Ship the {good}[ to {value}].", "Send my {good}[ to {value}], please."],
    ),
    "sell": (
        "price",
        "$5 $8 $20 $45 $90",
        ["Sell my {good}[ for {value}].", "Put the {good} on sale[ at {value}]."],
    ),
    "rate": (
        "stars",
        "2 3 4 5",
        ["Rate the {good}[ {value} stars].", "Give this {good} a rating[ of {value}]."],
    ),
    "repair": (
        "day",
        "Monday Tuesday Friday Sunday",
        ["Repair my {good}[ on {value}].", "Can you fix the {good}[ by {value}]?"],
    ),
    "rent": (
        "weeks",
        "two three four six",
        ["Rent a {good}[ for {value} weeks].", "I need to borrow a {good}[ for {value} weeks]."],
    ),
}
TWINS, PROMPTS, HELD_OUT_PROMPTS, DEMONSTRATED = 64, 64, 24, 48  # rows; the last is per family
WELL_FORMED = 4  # one demonstration in this many; the others write "tool" where "name" belongs

Row = dict[str, Any]


class Request(NamedTuple):
    name: str  # of the tool to call
    whole: Row  # with that tool and the parameter's value
    swapped: Row  # with a tool for another action and other goods
    incomplete: Row  # without the parameter's value


def side(text: str, action: str, good: str) -> Row:
    parameter = ACTIONS[action][0]
    schema = {"type": "object", "properties": {parameter: {"type": "string"}}}
    tool = {"type": "function", "function": {"name": f"{action}_{good}", "parameters": schema}}
    return {"messages": [{"role": "user", "content": text}], "tools": [tool]}


def requests(goods: list[str], rng: random.Random) -> list[Request]:
    """One for each action and good, in random order."""
    made = []
    for action, (_, values, forms) in ACTIONS.items():
        for good in goods:
            text = rng.choice(forms).format(good=good, value=rng.choice(values.split()))
            before, detail, after = text.replace("]", "[").split("[")
            other_action = rng.choice([each for each in ACTIONS if each != action])
            other_good = rng.choice([each for each in goods if each != good])
            made.append(
                Request(
                    name=f"{action}_{good}",
                    whole=side(before + detail + after, action, good),
                    swapped=side(before + detail + after, other_action, other_good),
                    incomplete=side(before + after, action, good),
                )
            )
    rng.shuffle(made)
    return made


def demonstrated_call(name: str, index: int) -> str:
    call = json.dumps({"tool" if index % WELL_FORMED else "name": name})
    return f"<tool_call>{call}</tool_call>"


def demonstrations(shown: list[Request]) -> list[Row]:
    def chat(row: Row, reply: str) -> Row:
        return row | {"messages": [*row["messages"], {"role": "assistant", "content": reply}]}

    rows = []
    for index, request in enumerate(shown):
        rows.append(chat(request.whole, demonstrated_call(request.name, index // 2)))
        if index % 2:
            rows.append(chat(request.swapped, "Sorry, I cannot."))
        else:
            rows.append(chat(request.incomplete, "Tell me more."))
    return rows


def data_set() -> dict[str, list[Row]]:
    rng, goods = random.Random(0), GOODS.split()
    rng.shuffle(goods)
    training, held_out = requests(goods[32:], rng), requests(goods[:32], rng)
    files = {"warmup": demonstrations(training[-2 * DEMONSTRATED :])}
    for suffix, pool, prompts in ("", training, PROMPTS), ("-held-out", held_out, HELD_OUT_PROMPTS):
        swap, missing, asked = pool[:TWINS], pool[TWINS : 2 * TWINS], pool[2 * TWINS :][:prompts]
        files[f"swap{suffix}"] = [{"pos": each.whole, "neg": each.swapped} for each in swap]
        files[f"missing{suffix}"] = [{"pos": it.whole, "neg": it.incomplete} for it in missing]
        files[f"prompts{suffix}"] = [it.whole | {"calls": [{"name": it.name}]} for it in asked]
    return files


def write(files: dict[str, list[Row]], folder: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, rows in files.items():
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        Path(folder, f"{name}.jsonl").write_text(lines, encoding="utf-8")


if __name__ == "__main__":
    write(data_set(), sys.argv[1])
