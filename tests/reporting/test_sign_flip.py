from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from studyctl.reporting.statistics.sign_flip import sign_flip_test


def thousandths(values):
    return [Fraction(int(value), 1000) for value in values]


def enumerated(values):
    signs = np.array(list(product((1, -1), repeat=len(values))))
    return np.mean(abs(signs @ values) >= abs(sum(values)))


@pytest.mark.parametrize(
    ("values", "expected"),
    [([1, 2, 3, 4, 5], 0.0625), ([-7] * 6, 2 / 64), ([0, 0], 1), ([5], 1), ([3, -3], 1), ([], 1)],
)
def test_worked_values(values, expected):
    result = sign_flip_test(thousandths(values))
    assert (result.value, result.exact) == (expected, True)


@pytest.mark.parametrize("seed", range(20))
def test_agrees_with_scipys_permutation_test(seed):
    rng = np.random.default_rng(seed)
    ours, theirs = rng.integers(0, rng.choice([4, 1000]), (2, rng.integers(2, 11)))
    oracle = stats.permutation_test(
        (ours, theirs),
        lambda a, b, axis: np.sum(a - b, axis=axis),
        permutation_type="samples",
        n_resamples=np.inf,
    )
    assert sign_flip_test(thousandths(ours - theirs)).value == pytest.approx(oracle.pvalue)


def test_ties_that_floats_would_miss_are_counted():
    # 0.1 + 0.2 - 0.3 is not 0 in floating point.
    values = [Fraction(1, 10), Fraction(2, 10), Fraction(-3, 10), Fraction(1, 3)]
    assert sign_flip_test(values).value == enumerated([3, 6, -9, 10])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.integers(-1000, 1000), min_size=1, max_size=10), st.integers(1, 300))
def test_is_exact_or_an_upper_bound(values, max_cells):
    truth = enumerated(values)
    assert sign_flip_test(thousandths(values)).value == truth
    coarse = sign_flip_test(thousandths(values), max_cells)
    assert coarse.value == truth if coarse.exact else truth <= coarse.value <= 1


def test_thousands_of_equal_sizes_give_the_binomial_test():
    result = sign_flip_test(thousandths([40] * 2600 + [-40] * 2400))
    assert result.exact
    assert result.value == pytest.approx(stats.binomtest(2600, 5000).pvalue, rel=1e-9)


def test_hundreds_of_ranks_give_wilcoxons_exact_test():
    ranks = np.arange(1, 301) * np.random.default_rng(0).choice([1, -1], 300, p=[0.55, 0.45])
    oracle = stats.wilcoxon(ranks, method="exact").pvalue
    assert sign_flip_test(thousandths(ranks)).value == pytest.approx(oracle, rel=1e-6)


def test_the_bound_for_thousands_of_seeds_is_close():
    values = thousandths(np.random.default_rng(1).integers(-950, 1001, 2000))
    bound, truth = sign_flip_test(values), sign_flip_test(values, max_cells=10**6)
    assert (bound.exact, truth.exact) == (False, True)
    assert truth.value <= bound.value <= 1.1 * truth.value < 0.5


def test_a_p_value_never_underflows_to_zero():
    result = sign_flip_test(thousandths([1] * 2000))
    assert (result.value, result.exact) == (1e-300, False)
