from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.weightstats import DescrStatsW
from studyctl.reporting.results import ArmResults, Judgement, ProfileResult, TaskResults
from studyctl.reporting.statistics.comparisons import compare
from studyctl.reporting.statistics.estimates import adjust, margin, t_interval, verdict
from studyctl.spec.kinds.kind import Measure
from studyctl.spec.manifest import Families
from studyctl.spec.records.states import ProfileState
from studyctl.spec.study import ArmId, Contrast


@pytest.mark.parametrize("correction", ["bonferroni", "holm"])
@pytest.mark.parametrize("untested", [0, 3])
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


def compare_with_first(successes, correction):
    """The comparisons of a study with these successes out of 1,000, one row an arm."""
    arms = {}
    for index, row in enumerate(successes.tolist()):
        arm = ArmResults(ArmId("ippo", str(index)), str(index), {})
        for seed, count in enumerate(row):
            judgement = Judgement({}, {"min_satisfaction": Fraction(count, 1000)}, {})
            arm.by_seed[seed] = ProfileResult(None, ProfileState("completed"), judgement)
        arms[arm.id] = arm
    control, *others = arms
    seeds = tuple(range(successes.shape[1]))
    return compare(
        [Contrast("t", "t", arm, control, seeds) for arm in others],
        {"t": TaskResults("t", "t", successes.size, 0.05, arms, {}, "min_satisfaction", Measure())},
        Families(correction=correction),
        family_contrasts={"t": len(others)},
        is_exploratory=lambda contrast: False,
        partial=False,
    )


def share_with_a_claim(collapse_rates, seeds, correction, studies):
    """Each seed of an arm ends near 0.95, or collapses to near 0.02 at that arm's rate."""
    rng = np.random.default_rng(seeds)
    shape = (studies, len(collapse_rates), seeds)
    collapsed = rng.random(shape) < np.array(collapse_rates)[:, None]
    drawn = rng.binomial(1000, np.where(collapsed, 0.02, 0.95))
    return np.mean([any(c.ranking for c in compare_with_first(s, correction)) for s in drawn])


def test_equal_bimodal_arms_give_false_claims_at_or_under_delta():
    # Holm makes a first claim exactly when Bonferroni does, so this covers both.
    share = share_with_a_claim([0.3] * 5, 10, "holm", studies=8000)
    print(f"\nequal arms, 10 seeds: {share:.1%} with a claim")
    assert 0.03 < share <= 0.05
    assert share_with_a_claim([0.3] * 5, 5, "holm", studies=200) == 0


@pytest.mark.parametrize("seeds", [5, 10])
def test_a_rare_collapse_misleads_when_no_seed_shows_it(seeds):
    rng, collapse = np.random.default_rng(seeds), 0.15
    risky = np.where(rng.random((4000, seeds)) < collapse, 0.02, 0.95)
    steady = np.full_like(risky, 0.95 - collapse * 0.93)
    drawn = rng.binomial(1000, np.stack([steady, risky], axis=1))
    comparisons = [compare_with_first(successes, "bonferroni")[0] for successes in drawn]
    claims = np.mean([bool(c.ranking) for c in comparisons])
    by_t = np.mean([c.t_interval[0] * c.t_interval[1] > 0 for c in comparisons])
    print(f"\nequal means, {seeds} seeds: {claims:.1%} with a claim, {by_t:.1%} by the t interval")
    unseen = pytest.approx((1 - collapse) ** seeds, abs=0.02)
    assert by_t == unseen
    assert claims == (0 if seeds == 5 else unseen)


def test_claims_over_every_swap_of_the_arms_stay_under_delta():
    runs = np.array([[951, 20, 948, 17, 960, 955, 23, 944], [18, 957, 940, 949, 26, 962, 12, 950]])
    swapped = (np.where(swap, runs, runs[::-1]) for swap in product((False, True), repeat=8))
    claims = [bool(compare_with_first(each, "bonferroni")[0].ranking) for each in swapped]
    assert 0.03 < np.mean(claims) <= 0.05


def test_an_arm_that_collapses_far_less_often_is_found():
    assert share_with_a_claim([0.8, 0.1], 20, "bonferroni", studies=200) > 0.9


def test_holm_claims_what_bonferroni_cannot():
    successes = np.array([[100] * 8, [900] * 8, [900] * 6 + [100] * 2])  # p = 2/256 and 2/64
    findings = {
        correction: [comparison.finding for comparison in compare_with_first(successes, correction)]
        for correction in ("bonferroni", "holm")
    }
    assert findings == {"bonferroni": ["better", "no_claim"], "holm": ["better", "better"]}
