import json
from pathlib import Path

import pytest
from studyctl.runtime.cmr.training.reward import load_reward, tool_call_reward
from studyctl.runtime.cmr.training.trainers import batch_indices
from studyctl.spec.chats import Prompt, Side

OSLO, LIMA = ({"name": "weather", "arguments": {"city": city}} for city in ("Oslo", "Lima"))
ALLOWED = {"name": "weather", "allowed": {"city": ["Oslo", "oslo"], "unit": ["", "C"]}}


def calls(*made):
    return "".join(f"<tool_call>\n{json.dumps(call)}\n</tool_call>" for call in made)


@pytest.mark.parametrize(
    ("completion", "right", "reward"),
    [
        (calls(OSLO), [OSLO], 1),
        ("Let me look. " + calls(OSLO), [{"name": "weather"}], 1),
        (calls(LIMA), [OSLO], 0),
        (calls(OSLO, LIMA), [{"name": "weather"}, OSLO], 1),
        (calls(OSLO, OSLO), [OSLO, LIMA], 0),
        (calls(OSLO, LIMA), [OSLO], 0),
        (calls(OSLO) + "<tool_call>{", [OSLO], 0),
        ("<tool_call>{weather}</tool_call>", [OSLO], 0),
        (calls(["weather"]), [OSLO], 0),
        (calls(OSLO), [ALLOWED], 1),
        (calls({"name": "weather", "arguments": {"unit": "C"}}), [ALLOWED], 0),
        (calls({"name": "weather", "arguments": {"city": "Oslo", "day": 1}}), [ALLOWED], 0),
        ("Sorry.", [OSLO], 0),
        ("Sorry.", [], 1),
        ("<tool_call>", [], 0),
        (json.dumps(OSLO), [OSLO], 0),
        (json.dumps(OSLO), [], 1),
        (f"<think>{calls(LIMA)}</think>{calls(OSLO)}", [OSLO], 1),
        (f"<think>{calls(OSLO)}</think>", [OSLO], 0),
        ('[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}', [OSLO], 1),
        ('[TOOL_CALLS]weather[ARGS]{"city": "Os', [], 0),
    ],
)
def test_the_built_in_reward(completion, right, reward):
    assert tool_call_reward(completion, right) == reward


@pytest.mark.parametrize(
    ("made", "right", "reward"),
    [(True, 1, 0), (0, False, 0), ([{"a": True}], [{"a": 1}], 0), ("1", 1, 0), ([1.0], [1], 1)],
)
def test_values_are_compared_as_json(made, right, reward):
    completion = calls({"name": "set", "arguments": {"to": made}})
    for call in ({"arguments": {"to": right}}, {"allowed": {"to": [right]}}):
        assert tool_call_reward(completion, [{"name": "set"} | call]) == reward


@pytest.mark.parametrize(
    ("schema", "earning"),
    [({"type": "string"}, ["75001"]), ({"type": "integer"}, [75001]), ({}, ["75001", 75001])],
)
def test_bare_text_has_the_type_of_the_prompts_schema(schema, earning):
    completion = "<tool_call>mail<arg_key>zip</arg_key><arg_value>75001</arg_value></tool_call>"
    side = Side([], [{"name": "mail", "parameters": {"properties": {"zip": schema}}}])
    reward = load_reward("tool_call", Path())
    for value in ("75001", 75001, 75002):
        prompt = Prompt(side, [{"name": "mail", "arguments": {"zip": value}}], {})
        assert reward(completion, prompt) == (value in earning)


@pytest.mark.parametrize("batch", [3, 7, 10])
def test_every_row_comes_once_in_each_pass(batch):
    rows = [row for step in range(7) for row in batch_indices(step, batch=batch, total=7, seed=1)]
    passes = [rows[first : first + 7] for first in range(0, len(rows), 7)]
    assert all(sorted(each) == list(range(7)) for each in passes)
    assert len(set(map(tuple, passes))) > 1
