"""Trained agents, playing in an ordinary PettingZoo loop."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ..spec.errors import InputError
from .envs.live import Transition
from .envs.python.env import PythonEnv
from .envs.python.spaces import AgentSpaces
from .jax_options import default_options
from .keys import as_key
from .training.team.member import Member
from .training.team.team import Team


class AgentPolicy:
    """One agent's policy, on its environment's own observations and actions."""

    def __init__(self, member: Member, spaces: AgentSpaces, policy: Any) -> None:
        self._member, self._spaces, self._policy = member, spaces, policy
        self._act, self._probabilities = jax.jit(self._sample), jax.jit(self._softmax)
        self.random = np.random.default_rng()
        self.reset()

    def reset(self) -> None:
        """Begin an episode."""
        self.monitor_state = 0  # an input of temporal agents, which `Policy` keeps current
        self._memory = self._member.learner.initial_memory()

    def __call__(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """Choose an action. `info` may hold the action mask."""
        key = self.random.integers(2**32, size=2, dtype=np.uint32)
        action, self._memory = self._run(self._act, observation, info, self._memory, key)
        return self._spaces.env_action(np.asarray(action))

    def probabilities(self, observation: Any, info: Mapping[str, Any]) -> np.ndarray:
        """The probability of each action. Those of a MultiDiscrete's choices lie side by side."""
        return np.asarray(self._run(self._probabilities, observation, info))

    def _run(self, function: Any, observation: Any, info: Mapping[str, Any], *more: Any) -> Any:
        vector, mask = self._spaces.observe(observation, info)
        inputs = self._member.agent.input(vector, self.monitor_state, mask)
        with default_options(brief=True):
            return function(self._policy, inputs, *more)

    def _sample(self, policy: Any, inputs: Any, memory: Any, key: jax.Array) -> Any:
        draw = self._member.learner.draw(as_key(key), ())
        return self._member.act(policy, memory, inputs, draw)[:2]

    def _softmax(self, policy: Any, inputs: Any) -> jax.Array:
        member = self._member
        if reason := member.why_no_probabilities:
            raise InputError(f"There are no probabilities to give: {reason}.")
        if not member.agent.actions.sizes:
            raise InputError(
                f"{member.agent.name}'s actions are continuous, so none has a probability."
            )
        return member.agent.actions.probs(member.logits(policy, inputs))


class Policy:
    """All agents of a profile. It tracks their monitors, whose states are part of their input.

    Call `reset` with the environment's, `act` before each step, and `observe` after it.
    """

    def __init__(
        self, env: PythonEnv, team: Team, policies: Sequence[Any], exported: Mapping[str, Any]
    ) -> None:
        self.env = env.env  # a fresh copy of the environment that the agents were trained on
        # By agent. A built-in learner's are {"actor": {"Dense_0": {"kernel", "bias"}, ...}, ...}.
        self.weights = {name: state.get("params", state) for name, state in exported.items()}
        self.agents = dict(
            zip(env.ids, map(AgentPolicy, team.members, env.spaces, policies), strict=True)
        )
        self._env, self._monitors = env, {env.ids[agent.index]: agent.monitor for agent in team}
        self._random = np.random.default_rng()
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode. A seed fixes the sampling of actions."""
        if seed is not None:
            self._random = np.random.default_rng([seed, 1])  # not the environment's stream
        self._actions: dict[Any, Any] = {}
        for policy in self.agents.values():
            policy.reset()
            policy.random = self._random

    def act(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> dict[Any, Any]:
        """Sample every agent's action."""
        self._actions = {
            name: policy(observations[name], infos.get(name, {}))
            for name, policy in self.agents.items()
        } | self._env.fixed_actions(observations, infos, self._random)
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
        labels = self._env.labels(Transition(stepped, self._actions, observations, rewards, infos))
        for name, monitor in self._monitors.items():
            policy = self.agents[name]
            letter = monitor.letter(dict.fromkeys(labels, True))
            policy.monitor_state = int(monitor.step(policy.monitor_state, letter))
        return labels

    @property
    def satisfied(self) -> dict[Any, bool]:
        """Whether each agent's formula holds if the episode ends now."""
        return {
            name: bool(monitor.accepting[self.agents[name].monitor_state])
            for name, monitor in self._monitors.items()
            if monitor.shown
        }
