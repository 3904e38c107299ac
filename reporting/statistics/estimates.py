"""Verdicts, margins and t intervals."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from statistics import fmean
from typing import Literal

import numpy as np

from ...spec.planning.bounds import COMPARATORS, Interval, certifies, clopper_pearson, t_half_width
from ...spec.settings import Comparator

Verdict = Literal["certified", "refuted", "inconclusive"]
VERDICTS: tuple[Verdict, ...] = ("certified", "refuted", "inconclusive")
LEVELS = ("nominal", "corrected")
METRIC_DIGITS = 6  # what a sum in single precision can be trusted to


def verdict(claims: Iterable[tuple[Interval | None, Comparator, float]]) -> Verdict:
    """Certified if each whole interval meets its threshold, refuted if a whole one misses it."""
    result: Verdict = "certified"
    for ends, comparator, threshold in claims:
        if ends and not any(COMPARATORS[comparator](end, threshold) for end in ends):
            return "refuted"
        if not ends or not certifies(ends, comparator, threshold):
            result = "inconclusive"
    return result


def margin(ends: Interval, comparator: Comparator, threshold: float) -> float:
    """By how much the interval's worse end meets the threshold; negative if it misses."""
    return ends[0] - threshold if comparator in (">=", ">") else threshold - ends[1]


def as_metric(value: float | None, digits: int = METRIC_DIGITS) -> Fraction | None:
    """A real number cut to significant digits, so that rounding error breaks no tie."""
    return None if value is None else Fraction(f"{value:.{digits}g}")


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def t_interval(values: Sequence[float] | np.ndarray, delta: float) -> Interval | None:
    """Student's two-sided interval for the mean, or None for fewer than two values."""
    if len(values) < 2:
        return None
    return mean_interval(float(np.mean(values)), float(np.std(values, ddof=1)), len(values), delta)


def mean_interval(mean: float, sd: float, count: int, delta: float) -> Interval:
    """The same from a sample's mean, standard deviation and size."""
    half_width = t_half_width(sd, count, delta)
    return mean - half_width, mean + half_width


def paired_lower_bound(wins: int, losses: int, pairs: int, delta: float) -> float:
    """A lower bound on P(win) - P(loss) that fails with probability at most `delta`.

    It takes one tail, of `delta` / 2, from the exact interval of each.
    """
    return clopper_pearson(wins, pairs, delta)[0] - clopper_pearson(losses, pairs, delta)[1]
