"""IPPO-Lagrangian (after Ray et al., 2019): a cost critic, and a multiplier that prices cost.

Unless `dual_lr` fixes them, the step sizes follow what the learner has seen, so that neither the
unit of cost nor the size of the limit matters.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...spec.kinds.safety.learners import Lagrangian
from ..networks.plain import Outputs
from .ppo import PPO, Experience, PpoState
from .protocol import Metrics, Trajectory

Scalars = dict[str, Any]

# What automatic step sizes keep. The units are root mean squares: of every step's cost so far, and
# of the recent excesses of mean episode cost over the limit.
_RUNNING = ("rollouts", "cost_unit", "excess_unit")
_EXCESS_WEIGHT = 0.05  # of the latest excess in its unit
_MAX_EXCESS = 5  # in that unit
_TINY = 1e-30


class LagrangianPPO(PPO):
    Settings = Lagrangian
    normalises_advantages = False  # standardising the blend would undo the multiplier's scale

    def critics(self) -> dict[str, int]:
        return {"critic": 1, "cost_critic": 1}

    def init(self, key: jax.Array) -> PpoState:
        scalars: Scalars = {"multiplier": np.float32(self.settings.initial_multiplier)}
        if self.settings.dual_lr is None:
            scalars |= {name: np.float32(0) for name in _RUNNING}
        return super().init(key)._replace(scalars=scalars)

    def update(
        self, state: PpoState, trajectory: Trajectory, key: jax.Array
    ) -> tuple[PpoState, Metrics]:
        scalars = self.update_multiplier(state.scalars, trajectory)
        state, metrics = super().update(state._replace(scalars=scalars), trajectory, key)
        return state, {name: value for name, value in metrics.items() if name not in _RUNNING}

    def update_multiplier(self, scalars: Scalars, trajectory: Trajectory) -> Scalars:
        """Dual ascent on the episodes that have ended. Without one, the multiplier stays."""
        assert trajectory.episode_cost is not None and self.agent.cost_limit is not None
        excesses = jnp.where(trajectory.done, trajectory.episode_cost - self.agent.cost_limit, 0)
        excess = excesses.sum() / jnp.maximum(trajectory.done.sum(), 1)
        multiplier, step_size = scalars["multiplier"], self.settings.dual_lr
        if step_size is None:
            # Only earlier rollouts set the unit, or it would shrink rare large costs and so bias
            # the constraint. With 1 + multiplier, a price of any size takes few steps to reach.
            unit = jnp.maximum(scalars["excess_unit"], abs(excess) / _MAX_EXCESS + _TINY)
            step_size = self.settings.dual_rate * (1 + multiplier) / unit
            scalars = _updated_units(scalars, trajectory, excess)
        multiplier += jnp.where(excess == 0, 0, step_size * excess)
        return scalars | {"multiplier": multiplier.clip(0, self.settings.max_multiplier)}

    def learning_rate(self, progress: jax.Array) -> jax.Array:
        """At a constant rate, the policy and the multiplier would circle the limit for ever."""
        rate = super().learning_rate(progress)
        return rate * (1 - progress) if self.settings.dual_lr is None else rate

    def advantages(self, state: PpoState, experience: Experience) -> tuple[jax.Array, Any]:
        costs = experience.trajectory.cost
        assert costs is not None
        reward, reward_targets = self.estimate(experience, experience.reward, "critic")
        cost, cost_targets = self.estimate(experience, costs[:, None], "cost_critic")
        reward, cost = (reward - reward.mean()) / (reward.std() + 1e-8), cost - cost.mean()
        if (unit := state.scalars.get("cost_unit")) is not None:
            cost = jnp.where(unit > 0, cost / unit, 0)
        price = state.scalars["multiplier"]
        blend = (reward - price * cost) / (1 + price)
        return blend, {"critic": reward_targets, "cost_critic": cost_targets}

    def critic_loss(self, outputs: Outputs, targets: Any) -> jax.Array:
        reward, cost = (self.value_loss(outputs[name], targets[name]) for name in self.critics())
        return reward + cost


def _updated_units(scalars: Scalars, trajectory: Trajectory, excess: jax.Array) -> Scalars:
    def moved(name: str, square: jax.Array, weight: jax.Array) -> jax.Array:
        return jnp.sqrt((1 - weight) * scalars[name] ** 2 + weight * square)

    assert trajectory.cost is not None
    rollouts = scalars["rollouts"] + 1
    return {
        "rollouts": rollouts,
        "cost_unit": moved("cost_unit", (trajectory.cost**2).mean(), 1 / rollouts),
        "excess_unit": moved("excess_unit", excess**2, _EXCESS_WEIGHT * trajectory.done.any()),
    }
