"""The summaries over tasks of Agarwal et al. (2021), with stratified bootstrap intervals.

"Deep reinforcement learning at the edge of the statistical precipice". Seeds are resampled within
each task. The intervals are percentiles, and description only.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

THRESHOLDS = np.arange(51) / 50  # of a performance profile, on scaled scores


class Estimate(NamedTuple):
    """A number or a list of them, with its interval if every task has two seeds to resample."""

    value: Any
    interval: tuple[Any, Any] | None


class Bootstrap(NamedTuple):
    """Estimates whose intervals are at 1 - `delta`. The same scores give the same intervals."""

    delta: float
    resamples: int

    def interquartile_mean(self, scores: np.ndarray) -> Estimate:
        """The mean of the middle half of all `scores`, whose shape is [task, seed]."""
        ordered, cut = np.sort(self._pooled(scores), axis=1), scores.size // 4
        means = ordered[:, cut : scores.size - cut].mean(axis=1)
        return self._estimate(means, scores.shape[1])

    def performance_profile(self, scores: np.ndarray) -> Estimate:
        """The share of all `scores`, [task, seed], that are above each of THRESHOLDS."""
        passed = self._pooled(np.searchsorted(THRESHOLDS, scores))
        at_most = _counts(passed, len(THRESHOLDS) + 1).cumsum(axis=1)[:, :-1]
        return self._estimate(1 - at_most / scores.size, scores.shape[1])

    def probability_of_improvement(
        self, ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]
    ) -> Estimate:
        """The chance that a run of ours beats one of theirs on a random task. A tie counts half."""
        rng, total = np.random.default_rng(0), np.zeros(self.resamples + 1)
        for own, other in zip(ours, map(np.sort, theirs), strict=True):
            drawn = _counts(self._indices(rng, len(other)), len(other))
            below = np.pad(drawn.cumsum(axis=1), ((0, 0), (1, 0)))
            beaten = sum(below[:, np.searchsorted(other, own, side)] for side in ("left", "right"))
            weights = _counts(self._indices(rng, len(own)), len(own))
            total += (weights * beaten).sum(axis=1) / (2 * len(own) * len(other))
        return self._estimate(total / len(ours), min(map(len, (*ours, *theirs))))

    def _indices(self, rng: np.random.Generator, seeds: int) -> np.ndarray:
        """The seeds as they are in the first row, and a resample in each of the others."""
        return np.vstack([np.arange(seeds), rng.integers(seeds, size=(self.resamples, seeds))])

    def _pooled(self, scores: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng(0)
        return np.hstack([task[self._indices(rng, len(task))] for task in scores])

    def _estimate(self, values: np.ndarray, seeds: int) -> Estimate:
        low, high = np.quantile(values[1:], [self.delta / 2, 1 - self.delta / 2], axis=0).tolist()
        return Estimate(values[0].tolist(), (low, high) if seeds > 1 else None)


def _counts(rows: np.ndarray, size: int) -> np.ndarray:
    """How often each of 0 to `size` - 1 occurs in each row."""
    offsets = size * np.arange(len(rows))[:, None]
    return np.bincount((rows + offsets).ravel(), minlength=size * len(rows)).reshape(-1, size)
