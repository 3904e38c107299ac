"""What sets one learner apart from another: its critic, and the advantages that come from it."""

from typing import Any, NamedTuple, Protocol

import jax

from .returns import Boundaries


class Outputs(NamedTuple):
    logits: jax.Array
    critic: jax.Array


class Experience(NamedTuple):
    """Streams under the parameters from before the update: [step, stream, environment]."""

    now: Outputs
    after: Outputs
    action: jax.Array
    other_actions: jax.Array
    reward: jax.Array
    bounds: Boundaries
    rho: jax.Array  # capped importance ratios; 1 unless the update mode is `corrected`
    trace: jax.Array


class Learner(Protocol):
    @property
    def critic_size(self) -> int: ...

    def targets(self, experience: Experience) -> tuple[jax.Array, Any]:
        """Each sample's advantage, and whatever `critic_loss` needs to know of it."""
        ...

    def critic_loss(self, critic: jax.Array, targets: Any) -> jax.Array:
        """One loss per sample."""
        ...
