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
from .hyperparameters import traced
from .ppo import PPO, Experience, Minibatch, PpoState
from .protocol import Metrics, Trajectory

Scalars = dict[str, Any]

# What automatic step sizes keep: the count of rollouts, the share of their steps that had a cost,
# and root mean squares: of all steps' costs, of recent cost advantages and of recent excesses.
_RUNNING = ("rollouts", "costly_share", "step_cost", "spread", "excess_unit")
_EXCESS_WEIGHT = 0.05  # of the latest excess in its unit
_MAX_EXCESS = 5  # in that unit
_RARE = 0.5  # costs are rare if a rollout at the limit has fewer than this on average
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
        if self.settings.dual_lr is None:
            state = state._replace(scalars=scalars | {"spread": metrics.pop("next_spread")})
        return state, {name: value for name, value in metrics.items() if name not in _RUNNING}

    def update_multiplier(self, scalars: Scalars, trajectory: Trajectory) -> Scalars:
        """Dual ascent on the episodes that have ended. Without one, the multiplier stays."""
        settings, limit = traced(self.settings), traced(self.agent).cost_limit
        assert trajectory.episode_cost is not None and limit is not None
        excesses = jnp.where(trajectory.done, trajectory.episode_cost - limit, 0)
        excess = excesses.sum() / jnp.maximum(trajectory.done.sum(), 1)
        multiplier, step_size = scalars["multiplier"], settings.dual_lr
        if step_size is None:
            # Only earlier rollouts set the unit, or it would shrink rare large costs and so bias
            # the constraint. With 1 + multiplier, a price of any size takes few steps to reach.
            unit = jnp.maximum(scalars["excess_unit"], abs(excess) / _MAX_EXCESS + _TINY)
            earlier, scalars = scalars, scalars | _counted(scalars, trajectory, excess)
            # Where most rollouts should have no cost, that unit would decay between costs and
            # then cut each short. The excess's deviation at the limit takes the cut's place.
            size = scalars["step_cost"] / jnp.sqrt(scalars["costly_share"] + _TINY)  # of one cost
            ended = jnp.maximum(trajectory.done.sum(), 1)
            steady = jnp.maximum(earlier["excess_unit"], jnp.sqrt(limit * size / ended))
            unit = jnp.where((limit > 0) & (limit * ended < _RARE * size), steady, unit)
            step_size = settings.dual_rate * (1 + multiplier) / unit
        multiplier += jnp.where(excess == 0, 0, step_size * excess)
        return scalars | {"multiplier": multiplier.clip(0, settings.max_multiplier)}

    def learning_rate(self, progress: jax.Array) -> jax.Array:
        """At a constant rate, the policy and the multiplier would circle the limit for ever."""
        if self.settings.dual_lr is None:
            return traced(self.agent.training).lr * (1 - progress)
        return super().learning_rate(progress)

    def advantages(self, state: PpoState, experience: Experience) -> tuple[jax.Array, Any]:
        costs, scalars = experience.trajectory.cost, state.scalars
        assert costs is not None
        reward, reward_targets = self.estimate(experience, experience.reward, "critic")
        cost, cost_targets = self.estimate(experience, costs[:, None], "cost_critic")
        reward, cost = (reward - reward.mean()) / (reward.std() + 1e-8), cost - cost.mean()
        targets: dict[str, Any] = {"critic": reward_targets, "cost_critic": cost_targets}
        if self.settings.dual_lr is None:
            # The rarer costs are, the more rollouts it takes to see their advantages' spread.
            weight = jnp.maximum(scalars["costly_share"], 1 / scalars["rollouts"])
            spread = _moved(scalars["spread"], cost, weight)
            targets["spread"] = jnp.full_like(cost, spread)
            # As a policy narrows, standardising keeps the reward's advantages large. The cost's
            # must keep up, or the multiplier would chase the policy for ever.
            unit = jnp.minimum(scalars["step_cost"], spread)
            cost = jnp.where(unit > 0, cost / unit, 0)
        price = scalars["multiplier"]
        return (reward - price * cost) / (1 + price), targets

    def loss(self, outputs: Outputs, batch: Minibatch) -> tuple[jax.Array, Metrics]:
        """PPO's. Its log carries the spread that `advantages` found back to `update`."""
        total, logged = super().loss(outputs, batch)
        if self.settings.dual_lr is None:
            logged["next_spread"] = batch.targets["spread"].max()
        return total, logged

    def critic_loss(self, outputs: Outputs, targets: Any) -> jax.Array:
        reward, cost = (self.value_loss(outputs[name], targets[name]) for name in self.critics())
        return reward + cost


def _counted(scalars: Scalars, trajectory: Trajectory, excess: jax.Array) -> Scalars:
    """The running figures that follow from a rollout's costs alone."""
    assert trajectory.cost is not None
    rollouts, share = scalars["rollouts"] + 1, scalars["costly_share"]
    weight = _EXCESS_WEIGHT * trajectory.done.any()
    return {
        "rollouts": rollouts,
        "costly_share": share + ((trajectory.cost > 0).mean() - share) / rollouts,
        "step_cost": _moved(scalars["step_cost"], trajectory.cost, 1 / rollouts),
        "excess_unit": _moved(scalars["excess_unit"], excess, weight),
    }


def _moved(unit: jax.Array, values: jax.Array, weight: jax.Array) -> jax.Array:
    """A running root mean square, once it has taken these values in with this weight."""
    return jnp.sqrt((1 - weight) * unit**2 + weight * (values**2).mean())
