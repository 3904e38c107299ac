import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint
from studyctl.reporting.statistics.estimates import paired_lower_bound, t_interval
from studyctl.spec.kinds.cmr.discrimination import auc_terms


def mann_whitney(pos, neg):
    return stats.mannwhitneyu(pos, neg).statistic / (len(pos) * len(neg))


def twins(rng, count, gaps=(1.0, 1.4)):
    """Both sides at the start and the end. Most of a margin belongs to the request they share."""
    request, sides = 0.8 * rng.normal(size=count), 0.5 * rng.normal(size=(2, count))
    noise = np.sqrt(0.11) * rng.normal(size=(2, 2, count))
    return request + sides + noise + np.array([[[gap], [0.0]] for gap in gaps])


@pytest.mark.parametrize("digits", [0, 6])
def test_the_terms_average_to_the_mann_whitney_auc_with_or_without_ties(digits):
    pos, neg = twins(np.random.default_rng(digits), 50)[0].round(digits)
    assert auc_terms(pos, neg).mean() == pytest.approx(mann_whitney(pos, neg))


def test_the_variance_of_a_change_is_that_of_a_jackknife_over_twins():
    margins = twins(np.random.default_rng(0), 150)
    changes = auc_terms(*margins[1]) - auc_terms(*margins[0])
    without = [np.delete(margins, twin, axis=2) for twin in range(150)]
    estimates = [mann_whitney(*end) - mann_whitney(*start) for start, end in without]
    assert stats.sem(changes) == pytest.approx(np.sqrt(149 * np.var(estimates)), rel=0.02)


@pytest.mark.parametrize("count", [16, 32, 64])
def test_the_interval_of_a_change_covers_the_true_one(count):
    rng = np.random.default_rng(count)
    truth = stats.norm.cdf(1.4 / np.sqrt(2)) - stats.norm.cdf(1 / np.sqrt(2))
    draws = (twins(rng, count) for _ in range(2000))
    ends = np.array([t_interval(auc_terms(*e) - auc_terms(*s), 0.05) for s, e in draws])
    covered = np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1]))
    print(f"\n{count} twins: {covered:.1%} of 95% intervals cover the change in AUC")
    assert 0.93 < covered < 0.98


def test_a_paired_lower_bound_takes_one_exact_tail_from_each_count():
    wins, losses = (proportion_confint(count, 500, 0.01, "beta") for count in (90, 20))
    assert paired_lower_bound(90, 20, 500, 0.01) == pytest.approx(wins[0] - losses[1])


@pytest.mark.parametrize(("win", "loss"), [(0.5, 0.5), (0.1, 0.1), (0.3, 0.0), (0.9, 0.05)])
def test_a_paired_lower_bound_fails_no_more_often_than_delta(win, loss):
    counts = [(w, each, 30 - w - each) for w in range(31) for each in range(31 - w)]
    wrong = [count for count in counts if paired_lower_bound(*count[:2], 30, 0.1) > win - loss]
    assert (
        sum(stats.multinomial.pmf(each, 30, [win, loss, 1 - win - loss]) for each in wrong) <= 0.1
    )
