import numpy as np
import pytest
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.weightstats import DescrStatsW
from studyctl.reporting.statistics.estimates import margin, t_interval, verdict
from studyctl.spec.planning.bounds import adjust


@pytest.mark.parametrize("correction", ["bonferroni", "holm"])
@pytest.mark.parametrize("untested", [0, 3])
@pytest.mark.slow
def test_corrections_agree_with_statsmodels(correction, untested):
    for p_values in np.random.default_rng(0).choice([0.001, 0.01, 0.02, 0.2, 0.9], (10, 5)):
        oracle = multipletests([*p_values, *[1] * untested], method=correction)[1][:5]
        assert adjust(list(p_values), 5 + untested, correction) == pytest.approx(oracle)


@pytest.mark.parametrize("count", [2, 5, 300])
def test_t_interval_agrees_with_statsmodels(count):
    values = np.random.default_rng(count).normal(size=count)
    assert t_interval(values, 0.0125) == pytest.approx(DescrStatsW(values).tconfint_mean(0.0125))
    assert t_interval(values[:1], 0.0125) is None


@pytest.mark.parametrize(
    ("comparator", "threshold", "expected", "by"),
    [
        (">=", 0.4, "certified", 0),
        (">", 0.4, "inconclusive", 0),
        (">=", 0.6, "inconclusive", -0.2),
        (">", 0.6, "refuted", -0.2),
        ("<=", 0.6, "certified", 0),
        ("<", 0.7, "certified", 0.1),
        ("<", 0.4, "refuted", -0.2),
        ("<=", 0.4, "inconclusive", -0.2),
    ],
)
def test_verdict_and_margin_at_the_edges(comparator, threshold, expected, by):
    assert verdict([((0.4, 0.6), comparator, threshold)]) == expected
    assert margin((0.4, 0.6), comparator, threshold) == pytest.approx(by)


def test_one_agent_refutes_but_all_must_certify():
    good, unclear, bad = (((0.4, 0.6), ">=", threshold) for threshold in (0.1, 0.5, 0.9))
    assert verdict([unclear, good]) == "inconclusive"
    assert verdict([unclear, bad, good]) == "refuted"
