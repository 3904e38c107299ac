import itertools

import numpy as np
import pytest
from statsmodels.stats.proportion import proportion_confint
from studyctl.spec.planning import bounds


@pytest.mark.parametrize("episodes", [1, 16, 1000, 1_000_000])
@pytest.mark.parametrize("delta", [0.05, 0.05 / 80, 1e-9])
def test_clopper_pearson_agrees_with_statsmodels(episodes, delta):
    for successes in {0, 1, episodes // 3, episodes - 1, episodes}:
        expected = proportion_confint(successes, episodes, delta, method="beta")
        found = bounds.clopper_pearson(successes, episodes, delta)
        assert found == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    ("agents", "half"), [(1, 0.04295), (2, 0.04681), (3, 0.04893), (4, 0.05037)]
)
def test_hoeffding_half_widths(agents, half):
    expected = (0.5 - half, 0.5 + half)
    assert bounds.hoeffding(500, 1000, 0.05 / agents) == pytest.approx(expected, abs=5e-6)


def test_hoeffding_stays_within_zero_and_one():
    assert bounds.hoeffding(1, 2, 0.05) == (0, 1)


@pytest.mark.parametrize("bound", bounds.BOUNDS)
@pytest.mark.parametrize("episodes", [1, 16, 1000])
def test_successes_to_certify_is_where_the_interval_starts_to(bound, episodes):
    thresholds = (0, 1e-9, 0.05, 0.25, 0.5, 0.9, 0.995, 1)
    for delta in (0.3, 0.025, 0.025 / 40):
        intervals = [bounds.interval(bound, k, episodes, delta) for k in range(episodes + 1)]
        for threshold, sign in itertools.product(thresholds, bounds.COMPARATORS):
            counts = [
                k for k, ends in enumerate(intervals) if bounds.certifies(ends, sign, threshold)
            ]
            expected = (min if ">" in sign else max)(counts, default=None)
            assert bounds.successes_to_certify(bound, episodes, delta, threshold, sign) == expected


def test_successes_to_certify_agrees_with_statsmodels_on_a_large_evaluation():
    needed = bounds.successes_to_certify("clopper_pearson", 1_000_000, 1e-4, 0.9)
    lower, _ = proportion_confint(np.array([needed - 1, needed]), 1_000_000, 1e-4, method="beta")
    assert lower[0] < 0.9 <= lower[1]


@pytest.mark.parametrize(
    ("contrasts", "delta", "seeds"), [(1, 0.05, 6), (1, 0.0625, 5), (2, 0.05, 7), (6, 0.05, 8)]
)
def test_seeds_for_a_claim(contrasts, delta, seeds):
    assert bounds.seeds_for_claim(contrasts, delta) == seeds
    assert 2 / 2**seeds <= delta / contrasts < 2 / 2 ** (seeds - 1)
