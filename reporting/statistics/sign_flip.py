"""Fisher's two-sided sign-flip test on paired differences.

Under the null hypothesis each difference is as likely positive as negative, so the total size S of
the negative ones is the sum of a uniformly random subset of the sizes. The p-value is twice
P(S <= the smaller observed total). Counting subsets by their sum avoids listing all 2^n of them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

# The count keeps one cell per possible sum. Few seeds can afford more cells.
MIN_CELLS = 2**18
CELLS_TIMES_SEEDS = 2**24
ROUNDING_RISK = 1e-12
SMALLEST_P = 1e-300  # below this, floats underflow


@dataclass(frozen=True)
class PValue:
    value: float
    exact: bool  # False: an upper bound on the exact value


def sign_flip_test(differences: Sequence[Fraction], max_cells: int | None = None) -> PValue:
    """The exact p-value, or an upper bound on it if that would take more than `max_cells` sums."""
    nonzero = [difference for difference in differences if difference]
    if not nonzero:
        return PValue(1.0, exact=True)
    denominator = math.lcm(*(difference.denominator for difference in nonzero))
    signed = [int(difference * denominator) for difference in nonzero]
    unit = math.gcd(*signed)
    sizes = [abs(value) // unit for value in signed]
    smaller_total = (sum(sizes) - abs(sum(signed)) // unit) // 2

    max_cells = max_cells or max(MIN_CELLS, CELLS_TIMES_SEEDS // len(sizes))
    exact = smaller_total <= max_cells
    if exact:
        tail = _subset_sum_cdf(sizes, smaller_total)
    else:
        tail = _subset_sum_cdf_bound(sizes, smaller_total, step=-(-smaller_total // max_cells))
    if 2 * tail < SMALLEST_P:
        return PValue(SMALLEST_P, exact=False)
    return PValue(min(1.0, 2 * tail), exact)


def _subset_sum_cdf(sizes: Sequence[int], limit: int) -> float:
    """P(a uniformly random subset of `sizes` sums to at most `limit`)."""
    mass = np.zeros(limit + 1)
    mass[0] = 1.0
    end = 1
    for size in sorted(sizes):
        end = min(end + size, limit + 1)
        if size < end:
            mass[size:end] += mass[: end - size]  # NumPy reads overlapping operands before writing
        mass[:end] *= 0.5
    return float(mass.sum())


def _subset_sum_cdf_bound(sizes: Sequence[int], limit: int, step: int) -> float:
    """An upper bound on `_subset_sum_cdf`, from sizes rounded to multiples of `step`.

    A subset's sum is step * S' + R, where S' sums its rounded sizes and R their rounding errors.
    For any r, a sum at most `limit` needs S' <= (limit - r) / step or R < r. R is never below the
    sum of the negative errors, and Hoeffding's inequality gives a higher r at a tiny risk.
    """
    rounded = [(size + step // 2) // step for size in sizes]
    errors = [size - step * multiple for size, multiple in zip(sizes, rounded, strict=True)]
    certain = sum(min(error, 0) for error in errors)
    deviation = math.hypot(*errors) * math.sqrt(-math.log(ROUNDING_RISK) / 2)
    likely = math.floor(sum(errors) / 2 - deviation)
    least_error, risk = max((certain, 0.0), (likely, ROUNDING_RISK))
    return _subset_sum_cdf(rounded, (limit - least_error) // step) + risk
