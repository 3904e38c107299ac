import json

import pytest
from studyctl.runtime.cmr.training.reward import tool_call_reward
from studyctl.runtime.cmr.training.trainers import batch_indices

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
    ],
)
def test_the_built_in_reward(completion, right, reward):
    assert tool_call_reward(completion, right) == reward


@pytest.mark.parametrize("batch", [3, 7, 10])
def test_every_row_comes_once_in_each_pass(batch):
    rows = [row for step in range(7) for row in batch_indices(step, batch=batch, total=7, seed=1)]
    passes = [rows[first : first + 7] for first in range(0, len(rows), 7)]
    assert all(sorted(each) == list(range(7)) for each in passes)
    assert len(set(map(tuple, passes))) > 1
