"""The built-in wrappers: the reward of a formula, its shaping, and the cost of an episode."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...learners import Trajectory, traced
from ...learners.ops.returns import running_totals
from ...trees import lookup
from ..monitor import Monitor
from .wrapper import Wrapper


class FormulaReward(Wrapper):
    """A reward of 1 for ending an episode in an accepting state, in place of the environment's."""

    def rewrite(self, state: Any, trajectory: Trajectory, key: jax.Array) -> tuple[Any, Trajectory]:
        reward = self.agent.monitor.reward(trajectory.next_inputs.monitor_state, trajectory.done)
        return state, trajectory._replace(reward=reward)


class PotentialShaping(Wrapper):
    """Reward-machine shaping (Toro Icarte et al., JAIR 2022, section 4.4).

    The potentials are its state, all 0 if it is off, so shaped arms need no program of their own.
    """

    def init(self, key: jax.Array) -> np.ndarray:
        return self.settings.enabled * potentials(self.agent.monitor, self.settings.discount)

    def rewrite(self, state: Any, trajectory: Trajectory, key: jax.Array) -> tuple[Any, Trajectory]:
        before, after = trajectory.inputs.monitor_state, trajectory.next_inputs.monitor_state
        gamma = traced(self.agent.training).gamma
        extra = shaping_reward(state, before, after, trajectory.done, gamma)
        return state, trajectory._replace(reward=trajectory.reward + extra)


class EpisodeCost(Wrapper):
    """Adds up each episode's cost across rollouts, after all other wrappers have had their say."""

    def init(self, key: jax.Array) -> np.ndarray:
        return np.zeros(self.agent.training.num_envs, np.float32)

    def rewrite(self, state: Any, trajectory: Trajectory, key: jax.Array) -> tuple[Any, Trajectory]:
        assert trajectory.cost is not None
        totals = running_totals(state, trajectory.cost, trajectory.length)
        return totals[-1], trajectory._replace(episode_cost=totals)


class FirstViolation(EpisodeCost):
    """Costs 1 at an episode's first positive cost, so that mean cost is violation probability."""

    def rewrite(self, state: Any, trajectory: Trajectory, key: jax.Array) -> tuple[Any, Trajectory]:
        assert trajectory.cost is not None
        is_costly = jnp.float32(trajectory.cost > 0)
        count = running_totals(state, is_costly, trajectory.length)
        cost, violated = is_costly * (count == 1), jnp.minimum(count, 1)
        return violated[-1], trajectory._replace(cost=cost, episode_cost=violated)


def potentials(monitor: Monitor, discount: float) -> np.ndarray:
    """-discount**(d - 1) at distance d from acceptance; 0 in accepting and dead states."""
    values = np.zeros(monitor.num_states, np.float32)
    reached, distance = monitor.accepting.copy(), 1
    while (frontier := reached[monitor.transitions].any(1) & ~reached).any():
        values[frontier] = -(discount ** (distance - 1))
        reached |= frontier
        distance += 1
    return values


def shaping_reward(
    potential: jax.Array, state: jax.Array, successor: jax.Array, done: jax.Array, gamma: float
) -> jax.Array:
    """An episode's last potential is 0, so the discounted sum is the same for every trace."""
    return gamma * jnp.where(done, 0, lookup(potential, successor)) - lookup(potential, state)
