"""The scripts of the study on public data, on rows in BFCL's format."""

import importlib
import json
from pathlib import Path

import jinja2
import pytest
from studyctl.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples/tool_calls"
ALLOWED = {"city": ["Oslo", "Oslo, Norway"], "days": [3], "hourly": ["", True]}
ROW = {"calls": [{"name": "weather.get", "allowed": ALLOWED}]}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    return importlib.import_module


@pytest.mark.parametrize(
    ("completion", "reward"),
    [
        ('[weather.get(city="Oslo", days=3)]', 1),
        ("[weather.get(hourly=True, days=3.0, city='Oslo, Norway')]", 1),
        ('[weather.get(city="Rome", days=3)]', 0),
        ('[weather.get(city="Oslo")]', 0),
        ('[weather.get(city="Oslo", days=3, hourly=False)]', 0),
        ('[weather.get(city="Oslo", days=3, unit="mm")]', 0),
        ('[weather.get(city="Oslo", days=2, days=3)]', 0),
        ('[weather.get(city="Oslo", days=1 + 2)]', 0),
        ('[weather.get("Oslo", 3)]', 0),
        ('[get(city="Oslo", days=3)]', 0),
        ('[weather.get(city="Oslo", days=3), weather.get(city="Oslo", days=3)]', 0),
        ('[weather.get(city="Oslo", days=3', 0),
        ("Sorry, none of my tools can do that.", 0),
    ],
)
def test_the_reward_judges_arguments(example, completion, reward):
    assert example("public_reward").right_call(completion, ROW) == reward


def test_the_reward_reads_what_the_template_writes(example):
    call = {"name": "a.b", "arguments": {"x": 'a "b"', "y": [1.5, "c"], "z": {"on": True}}}
    turn = {"role": "assistant", "tool_calls": [{"function": call}]}
    text = jinja2.Template((EXAMPLE / "public.jinja").read_text()).render(messages=[turn])
    reply = text.removeprefix("<|im_start|>assistant\n").removesuffix("<|im_end|>\n")
    assert example("public_reward").parse_call(reply) == tuple(call.values())


def test_rows_are_kept_apart(example, monkeypatch, tmp_path):
    rows = []
    for index, good in enumerate(example("generate").GOODS.split()):
        parameters = {"type": "dict", "properties": {good: {"type": "string"}}}
        request = f"One {good}, {'red' if index % 4 else 'crimson'}."
        question = {
            "question": [[{"role": "user", "content": request}]],
            "function": [{"name": good, "parameters": parameters}],
        }
        answer = {"ground_truth": [{good: {good: ["red"]}}]}
        rows += [{"id": f"simple_python_{index}"} | part for part in (question, answer)]
    source, built = tmp_path / "bfcl.jsonl", tmp_path / "built"
    source.write_text("".join(json.dumps(row) + "\n" for row in rows))
    with pytest.raises(SystemExit, match="0"):
        main(["twins", str(source), "--held-out", "0.45", "--output", str(built)])
    monkeypatch.setattr(example("public"), "PROMPTS", 10)
    files = example("public").data_set(built)

    ids = {name: {row["id"] for row in file} for name, file in files.items()}
    assert all(ids.values())
    parts = [ids[name] for name in ("prompts", "warmup", "swap-development", "swap-held-out")]
    assert sum(map(len, parts)) == len(set().union(*parts)) == len(rows) // 2
    assert len(files["warmup"]) == 2 * len(ids["warmup"])  # a call and a refusal for each
    for part in "development", "held-out":
        stated = {row["id"] for row in files[f"swap-{part}"] if "crimson" not in json.dumps(row)}
        assert ids[f"prompts-{part}"] == stated
