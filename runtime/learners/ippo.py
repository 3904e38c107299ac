"""Independent PPO (de Witt et al., 2020): a state-value critic with lambda returns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ...spec.settings import Ippo, Training
from .distributions import Categoricals
from .learner import Experience
from .returns import lambda_vtrace


class ValueTargets(NamedTuple):
    old_value: jax.Array
    target: jax.Array


class IppoLearner:
    critic_size = 1

    def __init__(
        self, settings: Ippo, training: Training, own: Categoricals, others: Categoricals
    ) -> None:
        self.lambda_ = training.gae_lambda
        self.value_clip = training.clip if settings.value_clip is None else settings.value_clip

    def targets(self, experience: Experience) -> tuple[jax.Array, ValueTargets]:
        value, next_value = experience.now.critic[..., 0], experience.after.critic[..., 0]
        td_error = experience.reward + experience.bounds.discount * next_value - value
        advantage, correction = lambda_vtrace(
            td_error, experience.bounds, self.lambda_, experience.rho, experience.trace
        )
        return advantage, ValueTargets(value, value + correction)

    def critic_loss(self, critic: jax.Array, targets: ValueTargets) -> jax.Array:
        value = critic[..., 0]
        moved = jnp.clip(value - targets.old_value, -self.value_clip, self.value_clip)
        clipped = targets.old_value + moved
        return 0.5 * jnp.maximum((value - targets.target) ** 2, (clipped - targets.target) ** 2)
