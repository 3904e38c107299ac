"""The betting interval for a bounded mean, and the point at which it settles a comparison.

Waudby-Smith and Ramdas (2024), "Estimating means of bounded random variables by betting". A bet
that values x in [0, 1] have a mean above m multiplies its wealth by 1 + stake·(x/m - 1) at each
value. If the mean is at most m, the wealth ever reaches 2/level with probability at most level/2
(Ville's inequality). So all that is computed here holds at every number of seeds at once.

Arrays hold the seeds along their last axis, in declared order. Other axes are separate studies.
"""

import math
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from .bounds import SMALLEST_P, STAKES, Interval

_LARGEST_LOG = 80.0  # far above any threshold, and its exponential fits a float32


class Shown(IntEnum):
    """What is shown of a mean difference."""

    NOTHING = 0
    HIGHER = 1
    LOWER = 2
    EQUIVALENT = 3


def betting_interval(values: ArrayLike, low: float, high: float, level: float) -> Interval:
    """An interval for the mean of values in [low, high], which misses with probability `level`."""
    scaled, width = _scaled(values, low, high), high - low
    return low + width * _lower_end(scaled, level), high - width * _lower_end(1 - scaled, level)


def betting_p_value(wins: int, losses: int) -> float:
    """A two-sided p-value for an even chance of a win, valid however the seeds were stopped."""
    counts = np.array([max(wins, losses), min(wins, losses)])
    log_p = math.log(2) - _log_wealth(np.array([1.0, 0.0]), counts, 0.5)
    return max(SMALLEST_P, math.exp(min(0.0, log_p)))


def shown_by_count(
    differences: ArrayLike, level: float, width: float, margin: float | None = None
) -> np.ndarray:
    """What the interval shows after each seed, as values of `Shown` in the differences' shape.

    `width` is that of the metric's range, so that differences lie within ± it. An interval that
    both excludes 0 and lies within ± `margin` counts as higher or lower.
    """
    ups = _scaled(differences, -width, width)
    downs = 1 - ups
    shown = np.zeros(ups.shape, np.int8)
    if margin is not None:
        edge = max(0.5 - margin / (2 * width), 1e-9)
        shown[_is_above(ups, edge, level) & _is_above(downs, edge, level)] = Shown.EQUIVALENT
    shown[_is_above(ups, 0.5, level)] = Shown.HIGHER
    shown[_is_above(downs, 0.5, level)] = Shown.LOWER
    return shown


def settling_by_count(
    differences: ArrayLike, level: float, width: float | None, margin: float | None = None
) -> np.ndarray:
    """As `shown_by_count`, for the statement that settles: the mean, or with no range the wins."""
    if width is None:
        return shown_by_count(np.sign(differences), level, 1.0)
    return shown_by_count(differences, level, width, margin)


def settled_at(
    differences: ArrayLike, level: float, width: float | None, margin: float | None = None
) -> int | None:
    """The first number of seeds at which one comparison is settled, or None if it is not yet.

    The answer depends on those first seeds alone, so further seeds never change it.
    """
    counts = np.flatnonzero(settling_by_count(differences, level, width, margin))
    return int(counts[0]) + 1 if len(counts) else None


def _scaled(values: ArrayLike, low: float, high: float) -> np.ndarray:
    return np.clip((np.asarray(values) - low) / (high - low), 0, 1)  # clips rounding error only


def _is_above(scaled: np.ndarray, mean: float, level: float) -> np.ndarray:
    """After each value, whether the bet on a mean above `mean` has won."""
    gains, wealth = scaled / mean - 1, np.zeros_like(scaled)
    for stake in STAKES:
        logs = np.log(1 + stake * gains).cumsum(axis=-1)
        wealth += np.exp(logs.clip(-_LARGEST_LOG, _LARGEST_LOG))
    return wealth / len(STAKES) >= 2 / level


def _log_wealth(values: np.ndarray, counts: np.ndarray, mean: float) -> float:
    by_stake = np.log1p(np.outer(STAKES, values / mean - 1)) @ counts
    return float(np.logaddexp.reduce(by_stake)) - math.log(len(STAKES))


def _lower_end(scaled: np.ndarray, level: float) -> float:
    from scipy.optimize import brentq

    values, counts = np.unique(scaled, return_counts=True)

    def excess(mean: float) -> float:
        return _log_wealth(values, counts, mean) - math.log(2 / level)

    least = 1e-12
    # The wealth falls as the mean rises, and is at most 1 at a mean of 1.
    return float(brentq(excess, least, 1.0)) if excess(least) > 0 else 0.0  # pyright: ignore[reportArgumentType]
