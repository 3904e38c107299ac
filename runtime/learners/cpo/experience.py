"""A rollout in the form that the update reads, and its advantages and episode totals."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ...training.checkpoint import require_finite
from ..ops.returns import boundaries, episode_totals, lambda_vtrace
from ..rollout import Rollout


class Experience(NamedTuple):
    # [sample, entry]
    observation: np.ndarray
    final_observation: np.ndarray
    chosen: np.ndarray  # each choice one-hot, side by side
    allowed: np.ndarray
    # [step, environment]
    reward: np.ndarray
    cost: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray

    @classmethod
    def of(cls, rollout: Rollout, action_sizes: Sequence[int]) -> Self:
        if rollout.cost is None or rollout.final_observation is None:
            raise ValueError("CPO needs a rollout with costs and final observations")
        samples = rollout.reward.size

        def rows(values: jax.Array, dtype: type) -> np.ndarray:
            return np.array(values, dtype).reshape(samples, -1)

        chosen = np.zeros((samples, sum(action_sizes)), np.float32)
        starts = np.cumsum([0, *action_sizes[:-1]], dtype=np.intp)
        np.put_along_axis(chosen, rows(rollout.action, int) + starts, 1, axis=1)
        experience = cls(
            observation=rows(rollout.observation.dense, np.float32),
            final_observation=rows(rollout.final_observation.dense, np.float32),
            chosen=chosen,
            allowed=np.ones_like(chosen, bool)
            if rollout.mask is None
            else rows(rollout.mask, bool),
            reward=np.asarray(rollout.reward, np.float32),
            cost=np.asarray(rollout.cost, np.float32),
            terminated=np.asarray(rollout.terminated, bool),
            truncated=np.asarray(rollout.truncated, bool),
        )
        require_finite(experience, "the rollout's observations, rewards and costs")
        return experience

    @property
    def done(self) -> np.ndarray:
        return self.terminated | self.truncated


@jax.jit
def advantages(
    signals: jax.Array,
    values: jax.Array,
    next_values: jax.Array,
    terminated: jax.Array,
    truncated: jax.Array,
    gamma: float,
    lambdas: jax.Array,
) -> jax.Array:
    """GAE of several signals at once, [step, environment, signal], each with its own lambda."""
    bounds = boundaries(terminated, truncated, gamma, bootstrap_truncation=True)
    td_errors = signals + bounds.discount[..., None] * next_values - values
    estimate = jax.vmap(lambda error, lambda_: lambda_vtrace(error, bounds, lambda_)[0], -1, -1)
    return estimate(td_errors, lambdas)


@jax.jit
def finished_totals(
    partial: jax.Array, values: jax.Array, done: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """What is left unfinished, and each signal's sum over the episodes that ended."""
    partial, totals = episode_totals(partial, values, done[..., None])
    return partial, jnp.sum(totals, (0, 1))
