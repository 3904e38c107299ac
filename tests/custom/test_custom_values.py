from fractions import Fraction

import numpy as np
import pytest
from studyctl.reporting.sections.curves import Series, on_common_steps
from studyctl.runtime.control.items import WorkItem
from studyctl.runtime.control.work_queue import Slot, WorkQueue
from studyctl.runtime.custom.curves import curves_from
from studyctl.runtime.custom.metrics import checked_metrics
from studyctl.spec import InputError
from studyctl.spec.kinds.custom.settings import DeclaredMetric

DECLARED = {"score": DeclaredMetric(better="higher", range=(0, 1))}


@pytest.mark.parametrize("value", [1, True, np.float32(1), np.int64(1), np.ones(1), Fraction(1)])
def test_scalars_of_any_library_are_numbers(value):
    found = checked_metrics({"score": value, "model": object()}, DECLARED, "f returned")
    assert found == {"score": 1}
    assert type(found["score"]) is float


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (None, 'f returned None, not a mapping such as {"score": 1.0}.'),
        ({"scor": 1}, "f returned no metric 'score'. It gave 'scor'."),
        ({"score": "0.5"}, "score = '0.5', which is not one number"),
        ({"score": None}, "not one number"),
        ({"score": np.ones(2)}, "not one number"),
        ({"score": np.complex64(1j)}, "not one number"),
        ({"score": np.nan}, "score = nan, which is not finite"),
        ({"score": 10**400}, "not finite"),
        ({"score": 1e200}, "too large"),
        ({"score": 1.001}, "score = 1.001, outside its declared range [0, 1]."),
    ],
)
def test_a_bad_metric_is_named_with_its_cause(values, cause):
    with pytest.raises(InputError) as raised:
        checked_metrics(values, DECLARED, "f returned")
    assert cause in str(raised.value)


def lines(attempt, points):
    return [{"attempt": attempt, "steps": step, "values": {"x": x}} for step, x in points]


def test_a_resumed_attempt_replaces_the_end_of_a_curve():
    logged = lines("a", [(1, 1), (2, 2), (3, 3), (4, 4)]) + lines("b", [(2, 7), (2, 9), (3, None)])
    assert curves_from(logged) == {"x": {"steps": [1, 2], "values": [1, 8]}}


def test_a_long_curve_is_binned():
    curve = curves_from(lines("a", [(step, 2 * step) for step in range(1000)]))["x"]
    assert curve["steps"] == [10 * number + 4.5 for number in range(100)]
    assert curve["values"] == [2 * step for step in curve["steps"]]


def test_no_curve_is_extended_beyond_its_steps():
    curves = [Series([0, 4], [0, 8]), Series([1, 3, 9], [1, 1, 7])]
    steps, values = on_common_steps(curves)
    assert (steps.tolist(), values.tolist()) == ([1, 3, 4], [[2, 6, 8], [1, 1, 2]])


def test_a_local_batch_keeps_to_the_arm_that_proved_short():
    items = [
        WorkItem(f"full/{arm}/seed_{seed}", "full", "main", arm, 0, None)
        for arm in "ab"
        for seed in range(3)
    ]
    queue = WorkQueue(items, {item.id for item in items}, set())
    assert queue.take(Slot(5, "a")) == items[:3]
    assert queue.take(Slot(5, "a")) == items[3:4]
