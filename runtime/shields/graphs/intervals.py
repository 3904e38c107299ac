"""Confidence intervals for transition probabilities that hold at every sample size at once.

Shielding on intervals follows Hamel-De le Court et al., arXiv:2606.00270.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, xlog1py, xlogy

from ..scalars import average, larger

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


class Intervals(NamedTuple):
    """Bounds on the probabilities of [..., outcome]."""

    lower: np.ndarray
    slack: np.ndarray  # the upper ends less the lower
    surplus: np.ndarray  # [..., 1]: by how much the upper ends pass the total mass

    def at(self, where: Any) -> "Intervals":
        return Intervals(self.lower[where], self.slack[where], self.surplus[where])

    def upper_mean(self, values: np.ndarray) -> np.ndarray:
        """The largest mean of values[..., outcome].

        Adding the spare mass in decreasing order of value solves a linear program. This is its
        dual, which needs no sorting: the price of mass is one of the values.
        """
        raised = larger(values[..., None, :], values[..., :, None])
        bounds = average(raised, self.slack[..., None, :]) - values * self.surplus
        return average(values, self.lower) + bounds.min(-1)


class UpperMeanSweep:
    """Maps values[state] to their largest mean at each triple; unvisited ones lead to the sink."""

    def __init__(self, intervals: Intervals, successor: np.ndarray) -> None:
        upper = intervals.lower + intervals.slack
        self.to_sink = upper[..., -1].copy()
        visited = np.flatnonzero(upper[..., :-1].any(-1))
        size = _BLOCK // successor.shape[-1] ** 2
        self.blocks = []
        for start in range(0, len(visited), size):
            triples = visited[start : start + size]
            where = np.unravel_index(triples, self.to_sink.shape)
            bounds = Intervals(*map(np.asfortranarray, intervals.at(where)))
            self.blocks.append((triples, bounds, successor[where].T.astype(np.intp, order="C")))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        means = self.to_sink * values[-1]
        flat = means.ravel()
        for triples, bounds, successor in self.blocks:
            flat[triples] = bounds.upper_mean(values[successor].T)
        return means


def intervals_from_counts(
    counts: np.ndarray, playable: np.ndarray, max_successors: int, error: float
) -> Intervals:
    """Intervals for counts[..., outcome]. The last outcome stands for all unseen successors."""
    seen, totals = counts > 0, counts.sum(-1)
    # A complex number holds the pair, so that each distinct pair is bisected once.
    pairs, which = np.unique((counts + 1j * totals[..., None])[seen], return_inverse=True)
    parts = np.real(pairs), np.imag(pairs)
    lower, upper = np.zeros(counts.shape), np.zeros(counts.shape)
    lower[seen], upper[seen] = (end[which] for end in interval(*parts, error))
    one_unseen = -np.expm1(np.log(error / (totals + 1)) / np.maximum(totals, 1))
    unseen = np.minimum(1, (max_successors - seen.sum(-1)) * one_unseen)
    upper[..., -1] = np.where(totals > 0, unseen, playable)
    return Intervals(lower, upper - lower, (upper.sum(-1) - playable)[..., None])
