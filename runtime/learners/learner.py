"""What sets one learner apart from another: its critics, and the advantages that come from them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .ops.returns import Boundaries
from .rollout import Rollout


class Outputs(NamedTuple):
    logits: jax.Array
    critic: jax.Array  # all critics' outputs side by side
    other_masks: jax.Array | None = None

    @classmethod
    def of(cls, outputs: Sequence[jax.Array]) -> "Outputs":
        return cls(outputs[0], jnp.concatenate(outputs[1:], -1))


class Experience(NamedTuple):
    """Streams under the parameters from before the update: [step, stream, environment]."""

    now: Outputs
    after: Outputs
    action: jax.Array
    other_actions: jax.Array
    reward: jax.Array
    cost: jax.Array | None
    bounds: Boundaries
    rho: jax.Array  # capped importance ratios; 1 unless the update mode is `corrected`
    trace: jax.Array


class Learner(ABC):
    critics: dict[str, int]  # each critic's number of outputs
    normalise_advantages = True  # within each minibatch

    def initial_memory(self) -> dict[str, Any]:
        """Scalars that the learner keeps between updates. They are logged as metrics."""
        return {}

    def remember(self, memory: dict[str, jax.Array], rollout: Rollout) -> dict[str, jax.Array]:
        """Called before each update."""
        return memory

    @abstractmethod
    def targets(self, experience: Experience, memory: Any) -> tuple[jax.Array, Any]:
        """Each sample's advantage, and whatever `critic_loss` needs to know of it."""

    @abstractmethod
    def critic_loss(self, critic: jax.Array, targets: Any) -> jax.Array:
        """One loss per sample."""
