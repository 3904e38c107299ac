"""The intervals and sentences of `studyctl measure`, from made-up margins and samples."""

import numpy as np
import pytest
from scipy import stats
from studyctl.reporting.kinds.cmr.measurement import render, summarise


def reading(pos, neg, calls=None):
    totals = {"opened": 2 * sum(calls or []), "strays": 0, "cut_off": 0}
    samples = calls and {"pos": calls, "neg": calls} | totals
    return {"margins": {"pos": list(pos), "neg": list(neg)}, "samples": samples}


def summary(model, against=None, samples=0, files=1):
    file = {
        "file": "twins.jsonl",
        "decision": {"kind": "call", "tokens": ["<tool_call>"], "after": ""},
        "reads_calls": True,
        "without_neg": 0,
        "repeated_sides": 0,
        "no_tool_offered": [False] * len(model["margins"]["pos"]),
    }
    settings = {"model": "new", "against": against and "old", "pos_only": False}
    settings |= {"samples": samples, "temperature": 1, "seed": 0}
    readings = {"model": [model] * files} | ({"against": [against] * files} if against else {})
    return summarise(settings, [file] * files, readings)


@pytest.mark.parametrize("rate", [0.02, 0.3])
def test_rates_keep_their_coverage_when_a_twins_samples_all_agree(rate):
    twins, samples = 30, 16
    zeros, coverage = [0.0] * twins, 0
    for count in range(twins + 1):
        calls = [samples] * count + [0] * (twins - count)
        (family,) = summary(reading(zeros, zeros, calls), samples=samples)["families"]
        low, high = family["needed_rate"]["model"]["interval"]
        assert low <= count / twins <= high
        coverage += stats.binom.pmf(count, twins, rate) * (low <= rate <= high)
    assert coverage >= 0.95


def test_twins_that_agree_give_no_interval_of_no_width():
    same = reading(range(10, 20), range(10), [0] * 10)
    (family,) = summary(same, same, samples=4)["families"]
    assert family["auc"]["model"]["interval"][0] < family["auc"]["model"]["mean"] == 1
    assert family["auc"]["change"]["interval"] is None
    low, high = family["needed_rate"]["change"]["interval"]
    assert low < -0.1 and high > 0.1


@pytest.mark.parametrize(
    ("shift", "sentence"), [(1, "margin rose"), (-1, "margin fell"), (0.05, "neither a rise nor")]
)
def test_a_direction_is_named_only_if_the_interval_shows_it(shift, sentence):
    pos, noise = np.arange(40.0), np.tile([-1, 1], 20)
    text = render(summary(reading(pos + shift + noise, -pos), reading(pos, -pos)))
    assert sentence in text


def test_files_share_the_error_rate():
    pos = np.arange(10.0)
    found = summary(reading(2 * pos, -pos), reading(pos, -pos), files=2)
    expected = stats.ttest_1samp(pos, 0).confidence_interval(0.975)
    assert found["families"][0]["drift"]["interval"] == pytest.approx(expected)
    assert "at 97.5%" in " ".join(render(found).split())
