"""The two tests on their own: known values, early stopping, and error rates in simulation."""

import runpy

import numpy as np
import pytest
from scipy.stats import binomtest
from studyctl.spec.planning import bounds
from studyctl.spec.planning.betting import (
    Shown,
    betting_interval,
    betting_p_value,
    settled_at,
    shown_by_count,
)
from studyctl.spec.planning.chances import statements_by_count, wins_needed
from support.spec import ROOT

pytestmark = pytest.mark.slow
SIMULATION = runpy.run_path(str(ROOT / "benchmarks/claims.py"))


@pytest.mark.parametrize(
    ("differences", "expected"),
    [
        ([0.3] * 20, (0.0091, 0.4567)),
        ([1] * 8 + [0] * 10 + [-1] * 2, (-0.1988, 0.7006)),
        ([1] * 30 + [0] * 15 + [-1] * 5, (0.1575, 0.7592)),
        ([0] * 200, (-0.0252, 0.0252)),
        ([], (-1, 1)),
    ],
)
def test_the_betting_interval_has_its_known_values(differences, expected):
    assert betting_interval(differences, -1, 1, 0.05) == pytest.approx(expected, abs=5e-5)
    scaled = betting_interval(500 * np.array(differences), -500, 500, 0.05)
    assert scaled == pytest.approx(500 * np.array(expected), abs=0.025)


@pytest.mark.parametrize(("wins", "losses"), [(6, 0), (3, 9), (5, 5), (0, 1), (2600, 2400)])
def test_the_sign_test_agrees_with_scipy(wins, losses):
    assert bounds.sign_test(wins, losses) == pytest.approx(binomtest(wins, wins + losses).pvalue)


def test_extreme_counts_neither_overflow_nor_give_a_p_value_of_zero():
    assert bounds.sign_test(0, 0) == betting_p_value(0, 0) == 1
    assert bounds.sign_test(10_000, 0) == betting_p_value(10_000, 0) == bounds.SMALLEST_P
    with np.errstate(over="raise", divide="raise", invalid="raise"):
        assert betting_interval([1] * 10_000, -1, 1, 1e-12) == pytest.approx((1, 1), abs=0.01)
        assert shown_by_count([-1] * 10_000, 1e-12, 1, 0.1)[-1] == Shown.LOWER


@pytest.mark.parametrize("level", [0.05, 0.0625, 0.05 / 7])
def test_the_wins_that_power_counts_on_are_those_that_pass(level):
    for untied, needed in enumerate(wins_needed(np.arange(60), level)):
        wins = range(untied // 2 + 1, untied + 1)
        passing = [w for w in wins if bounds.sign_test(w, untied - w) <= level]
        assert needed == min(passing, default=untied + 1)


@pytest.mark.parametrize(
    ("mean", "expected"), [(0.3, Shown.HIGHER), (-0.3, Shown.LOWER), (0, Shown.EQUIVALENT)]
)
def test_a_comparison_settles_when_its_interval_first_decides(mean, expected):
    values = np.random.default_rng(0).normal(mean, 0.2, 300).clip(-1, 1)

    def decides(count):
        low, high = betting_interval(values[:count], -1, 1, 0.05)
        return low > 0 or high < 0 or max(-low, high) < 0.1

    count = settled_at(values, 0.05, 1, 0.1)
    assert count == next(filter(decides, range(300)))
    assert shown_by_count(values, 0.05, 1, 0.1)[count - 1] == expected
    assert settled_at([*values[:count], *[-1] * 99], 0.05, 1, 0.1) == count
    assert settled_at(values[: count - 1], 0.05, 1, 0.1) is None
    assert statements_by_count(values[None], 0.05, 1, 0.1, early=True)[1][0, -1] == expected


def test_with_no_range_the_wins_settle_and_ties_only_delay_that():
    needed = bounds.seeds_for_bet(0.05)
    assert betting_p_value(needed, 0) <= 0.05 < betting_p_value(needed - 1, 0)
    assert settled_at([1e-9] * 20, 0.05, None) == needed
    assert settled_at([0, -1e9] * 20, 0.05, None) == 2 * needed
    assert settled_at([], 0.05, None) is settled_at([1, -1] * 5000, 0.05, None) is None


@pytest.mark.parametrize("case", SIMULATION["CASES"], ids=lambda case: case.name)
def test_false_statements_are_rare_and_true_ones_come(case):
    studies = 400
    found, median = SIMULATION["simulate"](case, studies)
    allowed = 0.05 + 2 * np.sqrt(0.05 * 0.95 / studies)
    assert max(max(*rates.false_wins, *rates.false_mean) for rates in found.values()) <= allowed
    if case.target:
        wins, means, (seeds,) = (np.array(p.split(","), float) for p in case.target.split(";"))
        assert min(found["fixed"].true_wins[:3] - wins / 100) > -0.06
        assert min(found["early"].true_mean[1:] - means / 100) > -0.06
        assert median <= 1.15 * seeds
