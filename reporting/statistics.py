"""Verdicts, margins, corrections and the descriptive t interval."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from ..spec.bounds import COMPARATORS, Interval, certifies
from ..spec.settings import Comparator

Verdict = Literal["certified", "refuted", "inconclusive"]
VERDICTS: tuple[Verdict, ...] = ("certified", "refuted", "inconclusive")


def verdict(claims: Iterable[tuple[Interval, Comparator, float]]) -> Verdict:
    """Certified if each whole interval meets its threshold, refuted if a whole one misses it."""
    result: Verdict = "certified"
    for ends, comparator, threshold in claims:
        if not any(COMPARATORS[comparator](end, threshold) for end in ends):
            return "refuted"
        if not certifies(ends, comparator, threshold):
            result = "inconclusive"
    return result


def margin(ends: Interval, comparator: Comparator, threshold: float) -> float:
    """By how much the interval's worse end meets the threshold; negative if it misses."""
    return ends[0] - threshold if comparator in (">=", ">") else threshold - ends[1]


def t_interval(values: Sequence[float], delta: float) -> Interval | None:
    """Student's two-sided interval for the mean, or None for fewer than two values."""
    if len(values) < 2:
        return None
    return mean_interval(float(np.mean(values)), float(np.std(values, ddof=1)), len(values), delta)


def mean_interval(mean: float, sd: float, count: int, delta: float) -> Interval | None:
    """The same from a sample's mean, standard deviation and size."""
    if count < 2:
        return None
    half_width = -float(stdtrit(count - 1, delta / 2)) * (sd / math.sqrt(count))
    return mean - half_width, mean + half_width


def adjust(
    p_values: Sequence[float], planned: int, correction: Literal["bonferroni", "holm"]
) -> list[float]:
    """Adjusted p-values in a family of `planned` tests. Those not given count as p = 1."""
    if correction == "bonferroni":
        return [min(1.0, planned * p) for p in p_values]
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        highest = max(highest, (planned - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted
