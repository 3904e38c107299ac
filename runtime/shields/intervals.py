"""Confidence intervals for transition probabilities that hold at every sample size at once.

Shielding on intervals follows Hamel-De le Court et al., arXiv:2606.00270.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import betaln, xlog1py, xlogy

_HALVINGS = 50
_BLOCK = 1 << 18  # numbers that a sweep holds at once, to stay within the cache


def interval(count: Any, total: Any, error: float) -> tuple[np.ndarray, np.ndarray]:
    """The ends of {θ: (total + 1) · Binomial(count; total, θ) ≥ error}, rounded outward."""
    misses = total - count
    threshold = np.log(error) + betaln(count + 1, misses + 1)

    def end(edge: float) -> np.ndarray:
        inside = np.asarray(count / total)
        outside = np.full_like(inside, edge)
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            holds = xlogy(count, middle) + xlog1py(misses, -middle) >= threshold
            inside, outside = np.where(holds, middle, inside), np.where(holds, outside, middle)
        return outside

    return end(0.0), end(1.0)


class Intervals:
    """Bounds on the probability of [state, action, others, outcome]."""

    def __init__(self, lower: np.ndarray, upper: np.ndarray, playable: np.ndarray) -> None:
        self.lower, self.slack = lower, upper - lower
        self.spare = np.where(playable, 1 - lower.sum(-1), 0)[..., None]

    def upper_mean(self, where: Any, values: np.ndarray) -> np.ndarray:
        """The largest mean of values[..., outcome] at the triples that `where` selects.

        Adding the spare mass in decreasing order of value solves a linear program. This is its
        dual, which needs no sorting: the price of mass is one of the values.
        """
        gains = np.maximum(values[..., None, :] - values[..., :, None], 0)
        bounds = np.vecdot(gains, self.slack[where][..., None, :]) + values * self.spare[where]
        return np.vecdot(values, self.lower[where]) + np.minimum.reduce(bounds, -1)

    def sweep(self, values: np.ndarray, successor: np.ndarray) -> np.ndarray:
        """`upper_mean` of the states' values at every triple. The sink's value is the last."""
        means = self.spare[..., 0] * values[-1]
        for block in self._visited:
            means[block] = self.upper_mean(block, values[successor[block]])
        return means

    @cached_property
    def _visited(self) -> list[tuple[np.ndarray, ...]]:
        triples = np.nonzero((self.lower + self.slack)[..., :-1].any(-1))
        step = _BLOCK // self.lower.shape[-1] ** 2
        starts = range(0, len(triples[0]), step)
        return [tuple(axis[start : start + step] for axis in triples) for start in starts]


def intervals_from_counts(
    counts: np.ndarray, playable: np.ndarray, max_successors: int, error: float
) -> Intervals:
    """The last outcome of every triple is the sink, and stands for the successors not yet seen."""
    seen, totals = counts > 0, counts.sum(-1)
    # A complex number holds the pair, so that each distinct pair is bisected once.
    pairs, which = np.unique((counts + 1j * totals[..., None])[seen], return_inverse=True)
    lower, upper = np.zeros(counts.shape), np.zeros(counts.shape)
    lower[seen], upper[seen] = (end[which] for end in interval(pairs.real, pairs.imag, error))
    one_unseen = -np.expm1(np.log(error / (totals + 1)) / np.maximum(totals, 1))
    unseen = np.minimum(1, (max_successors - seen.sum(-1)) * one_unseen)
    upper[..., -1] = np.where(totals > 0, unseen, playable)
    return Intervals(lower, upper, playable)
