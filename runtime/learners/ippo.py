"""Independent PPO (de Witt et al., 2020): a state-value critic with lambda returns."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ...spec.settings import Ippo, Training
from .learner import Experience, Learner
from .ops.returns import lambda_vtrace


class ValueTargets(NamedTuple):
    old_value: jax.Array
    target: jax.Array


class IppoLearner(Learner):
    def __init__(self, settings: Ippo, training: Training, *_: Any) -> None:
        self.critics, self.lambda_ = {"critic": 1}, training.gae_lambda
        self.value_clip = training.clip if settings.value_clip is None else settings.value_clip

    def targets(self, experience: Experience, memory: Any) -> tuple[jax.Array, Any]:
        return self.estimate(experience, experience.reward, column=0)

    def critic_loss(self, critic: jax.Array, targets: Any) -> jax.Array:
        return self.value_loss(critic[..., 0], targets)

    def estimate(
        self, experience: Experience, signal: jax.Array, column: int
    ) -> tuple[jax.Array, ValueTargets]:
        """For the signal that the critic in this column predicts."""
        value, next_value = (x.critic[..., column] for x in (experience.now, experience.after))
        td_error = signal + experience.bounds.discount * next_value - value
        advantage, correction = lambda_vtrace(
            td_error, experience.bounds, self.lambda_, experience.rho, experience.trace
        )
        return advantage, ValueTargets(value, value + correction)

    def value_loss(self, value: jax.Array, targets: ValueTargets) -> jax.Array:
        moved = jnp.clip(value - targets.old_value, -self.value_clip, self.value_clip)
        clipped = targets.old_value + moved
        return 0.5 * jnp.maximum((value - targets.target) ** 2, (clipped - targets.target) ** 2)
