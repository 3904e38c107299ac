"""IPPO-Lagrangian (after Ray et al., 2019): a cost critic, and a multiplier that prices cost."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...spec.kinds.safety.learners import Lagrangian
from ...spec.settings import Training
from .ippo import IppoLearner
from .learner import Experience
from .rollout import Rollout


class LagrangianLearner(IppoLearner):
    # Standardising the blend would undo the multiplier's scale.
    normalise_advantages = False

    def __init__(self, settings: Lagrangian, training: Training, cost_limit: float) -> None:
        super().__init__(settings, training)
        self.settings, self.cost_limit = settings, cost_limit
        self.critics = {"critic": 1, "cost_critic": 1}

    def initial_memory(self) -> dict[str, Any]:
        return {"multiplier": np.float32(self.settings.initial_multiplier)}

    def remember(self, memory: dict[str, jax.Array], rollout: Rollout) -> dict[str, jax.Array]:
        """Only finished episodes count, so without one the multiplier stays."""
        assert rollout.episode_cost is not None
        excess = jnp.where(rollout.done, rollout.episode_cost - self.cost_limit, 0)
        change = self.settings.dual_lr * excess.sum() / jnp.maximum(rollout.done.sum(), 1)
        return {"multiplier": (memory["multiplier"] + change).clip(0, self.settings.max_multiplier)}

    def targets(self, experience: Experience, memory: Any) -> tuple[jax.Array, Any]:
        assert experience.cost is not None
        reward, reward_targets = self.estimate(experience, experience.reward, column=0)
        cost, cost_targets = self.estimate(experience, experience.cost, column=1)
        reward, cost = (reward - reward.mean()) / (reward.std() + 1e-8), cost - cost.mean()
        price = memory["multiplier"]
        return (reward - price * cost) / (1 + price), (reward_targets, cost_targets)

    def critic_loss(self, critic: jax.Array, targets: Any) -> jax.Array:
        reward, cost = (self.value_loss(critic[..., i], each) for i, each in enumerate(targets))
        return reward + cost
