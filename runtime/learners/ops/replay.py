"""A replay buffer that keeps each environment's steps in order."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ....spec.errors import InputError
from ...trees import lookup

MAX_BYTES = 4 * 10**9


class ReplayBuffer(NamedTuple):
    """A ring of whole rollouts, in which a new one replaces the oldest."""

    steps: Any  # a pytree of arrays [row, environment, ...]
    written: Any  # rows so far, the replaced ones included

    @classmethod
    def empty(cls, example: Any, rollout_shape: tuple[int, int], size: int) -> "ReplayBuffer":
        """With room for `size` steps like `example`, rounded up to whole rollouts."""
        steps, envs = rollout_shape
        rows = -(-size // (steps * envs)) * steps
        each = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(example))
        if rows * envs * each > MAX_BYTES:
            most = MAX_BYTES // each // (steps * envs) * steps * envs
            raise InputError(
                f"A replay buffer of {rows * envs:,} steps would take "
                f"{rows * envs * each / 1e9:,.1f} GB here, and the limit is {MAX_BYTES / 1e9:g}. "
                f"Set buffer_size to {most:,} or less."
            )
        zeros = jax.tree.map(lambda x: np.zeros((rows, envs, *x.shape), x.dtype), example)
        return cls(zeros, np.int32(0))

    @property
    def shape(self) -> tuple[int, int]:
        return jax.tree.leaves(self.steps)[0].shape[:2]

    def add(self, rollout: Any) -> "ReplayBuffer":
        """With a rollout's steps, [step, environment, ...]."""
        start = self.written % self.shape[0]

        def write(kept: jax.Array, new: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_slice_in_dim(kept, new.astype(kept.dtype), start, 0)

        added = len(jax.tree.leaves(rollout)[0])
        return ReplayBuffer(jax.tree.map(write, self.steps, rollout), self.written + added)

    def sample(self, key: jax.Array, length: int, count: int) -> Any:
        """`count` uniform draws of `length` consecutive steps, [step, draw, ...]."""
        rows, envs = self.shape
        oldest = jnp.maximum(self.written - rows, 0)
        drawn = jax.random.randint(key, (count,), 0, (self.written - oldest - length + 1) * envs)
        row = (oldest + drawn // envs + jnp.arange(length)[:, None]) % rows
        return lookup(self.steps, (row, drawn % envs))
