"""IPPO-Lagrangian (after Ray et al., 2019): a cost critic, and a multiplier that prices cost."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...spec.kinds.safety.learners import Lagrangian
from ..networks.plain import Outputs
from .ppo import PPO, Experience, PpoState
from .protocol import Metrics, Trajectory


class LagrangianPPO(PPO):
    Settings = Lagrangian
    normalises_advantages = False  # standardising the blend would undo the multiplier's scale

    def critics(self) -> dict[str, int]:
        return {"critic": 1, "cost_critic": 1}

    def init(self, key: jax.Array) -> PpoState:
        scalars: Any = {"multiplier": np.float32(self.settings.initial_multiplier)}
        return super().init(key)._replace(scalars=scalars)

    def update(
        self, state: PpoState, trajectory: Trajectory, key: jax.Array
    ) -> tuple[PpoState, Metrics]:
        multiplier = self.update_multiplier(state.scalars["multiplier"], trajectory)
        return super().update(state._replace(scalars={"multiplier": multiplier}), trajectory, key)

    def update_multiplier(self, multiplier: jax.Array, trajectory: Trajectory) -> jax.Array:
        """Dual ascent on the episodes that have ended. Without one, the multiplier stays."""
        assert trajectory.episode_cost is not None and self.agent.cost_limit is not None
        excess = jnp.where(trajectory.done, trajectory.episode_cost - self.agent.cost_limit, 0)
        change = self.settings.dual_lr * excess.sum() / jnp.maximum(trajectory.done.sum(), 1)
        return (multiplier + change).clip(0, self.settings.max_multiplier)

    def advantages(self, state: PpoState, experience: Experience) -> tuple[jax.Array, Any]:
        costs = experience.trajectory.cost
        assert costs is not None
        reward, reward_targets = self.estimate(experience, experience.reward, "critic")
        cost, cost_targets = self.estimate(experience, costs[:, None], "cost_critic")
        reward, cost = (reward - reward.mean()) / (reward.std() + 1e-8), cost - cost.mean()
        price = state.scalars["multiplier"]
        blend = (reward - price * cost) / (1 + price)
        return blend, {"critic": reward_targets, "cost_critic": cost_targets}

    def critic_loss(self, outputs: Outputs, targets: Any) -> jax.Array:
        reward, cost = (self.value_loss(outputs[name], targets[name]) for name in self.critics())
        return reward + cost
