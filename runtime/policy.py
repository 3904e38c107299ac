"""Trained agents, playing in an ordinary PettingZoo loop."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from .envs.features import Features
from .envs.live import Transition
from .envs.python.env import PythonEnv
from .envs.python.spaces import AgentSpaces
from .jax_options import default_options
from .learners.agent import Agent
from .networks.folded.network import Networks
from .networks.folded.weights import DenseWeights, fold
from .training.team import Team


class AgentPolicy:
    """One agent's policy, on its environment's own observations and actions."""

    def __init__(self, agent: Agent, spaces: AgentSpaces, actor: DenseWeights) -> None:
        self.monitor_state = 0  # an input of temporal agents, which `Policy` keeps current
        self.random = np.random.default_rng()
        self._spaces, self._actor = spaces, jax.device_put(fold([actor], agent.layout))
        self._decide = jax.jit(partial(_decide, agent))

    def __call__(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """Sample an action. `info` may hold the action mask."""
        key = self.random.integers(2**32, size=2, dtype=np.uint32)
        return self._spaces.env_action(np.asarray(self._run(observation, info, key)[1]))

    def probabilities(self, observation: Any, info: Mapping[str, Any]) -> np.ndarray:
        """Those of a MultiDiscrete's choices lie side by side."""
        return np.asarray(self._run(observation, info, np.zeros(2, np.uint32))[0])

    def _run(self, observation: Any, info: Mapping[str, Any], key: np.ndarray) -> Any:
        vector, mask = self._spaces.sight(observation, info)
        with default_options(brief=True):
            return self._decide(self._actor, vector, self.monitor_state, mask, key)


def _decide(
    agent: Agent, actor: Networks, vector: jax.Array, monitor: jax.Array, mask: Any, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    logits = agent.logits(actor, Features.plain(vector), monitor, mask)
    noise = agent.actions.noise(jax.random.wrap_key_data(key, impl="threefry2x32"), ())
    return agent.actions.probs(logits), agent.actions.sample(logits, noise)


class Policy:
    """All agents of a profile. It tracks their monitors, whose states are part of their input.

    Call `reset` with the environment's, `act` before each step, and `observe` after it.
    """

    def __init__(self, live: PythonEnv, team: Team, weights: dict[str, Any]) -> None:
        self.env = live.env  # a fresh copy of the environment that the agents were trained on
        self.weights = weights  # {agent: {"actor": {"Dense_0": {"kernel", "bias"}, ...}, ...}}
        self.agents = {
            name: AgentPolicy(agent, spaces, weights[agent.name]["actor"])
            for name, agent, spaces in zip(live.ids, team, live.spaces, strict=True)
        }
        self._live, self._monitors = live, {live.ids[a.index]: a.monitor for a in team}
        self._random = np.random.default_rng()
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode. A seed fixes the sampling of actions."""
        if seed is not None:
            self._random = np.random.default_rng([seed, 1])  # not the environment's stream
        self._actions: dict[Any, Any] = {}
        for policy in self.agents.values():
            policy.monitor_state, policy.random = 0, self._random

    def act(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> dict[Any, Any]:
        """Sample every agent's action."""
        self._actions = {
            name: policy(observations[name], infos.get(name, {}))
            for name, policy in self.agents.items()
        } | self._live.fixed_actions(observations, infos, self._random)
        return self._actions

    def observe(
        self,
        observations: Mapping[Any, Any],
        rewards: Mapping[Any, float],
        infos: Mapping[Any, Any],
        env: Any = None,
    ) -> set[str]:
        """Advance the monitors by a step's labels, and return those. Pass `env` if it is yours."""
        stepped = self.env if env is None else env
        labels = self._live.labels(Transition(stepped, self._actions, observations, rewards, infos))
        for name, monitor in self._monitors.items():
            policy = self.agents[name]
            after = monitor.transitions[policy.monitor_state, monitor.letter(labels)]
            policy.monitor_state = int(after)
        return labels

    @property
    def satisfied(self) -> dict[Any, bool]:
        """Whether each agent's formula holds if the episode ends now."""
        return {
            name: bool(monitor.accepting[self.agents[name].monitor_state])
            for name, monitor in self._monitors.items()
            if monitor.shown
        }
