"""A Gymnasium environment, with one agent or a tuple of them, as a parallel environment."""

import sys
from collections.abc import Iterator, Mapping
from inspect import signature
from typing import Any

import numpy as np
from gymnasium import Env, Wrapper, spaces
from gymnasium.wrappers import PassiveEnvChecker, TimeLimit

from ....spec.errors import InputError
from .base import Adapter

# Infos that may have an entry per agent, and how many axes one agent's entry has at least.
_OWN_INFOS = {"action_mask": 1, "cost": 0}


class GymnasiumEnv(Adapter):
    """The agents are player_0, player_1 and so on.

    Where the observation and action spaces are Tuples of one length, each entry is an agent's.
    """

    def __init__(self, env: Env) -> None:
        if "minigrid" in sys.modules:
            from .minigrid import with_numeric_missions

            env = with_numeric_missions(env)
        super().__init__(env)
        seen, actions = env.observation_space, env.action_space
        self._has_tuples = (
            isinstance(seen, spaces.Tuple)
            and isinstance(actions, spaces.Tuple)
            and len(seen) == len(actions)
        )
        self.possible_agents = [f"player_{i}" for i in range(len(self._entries(actions)))]
        self.observation_spaces, self.action_spaces = self._named(seen), self._named(actions)
        limits = []
        for wrapper in _wrappers(env):
            if isinstance(wrapper, TimeLimit):
                limits.append(int(wrapper._max_episode_steps))
            elif isinstance(wrapper, PassiveEnvChecker) and self._has_tuples:
                wrapper.checked_step = True  # it would warn that the rewards are not one number
        self.own_time_limit = min(limits, default=None)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        result = self.env.reset(seed=None if seed is None else int(seed), options=options)
        observation, info = _checked(result, "reset", "observation", "info")
        self.agents = list(self.possible_agents)
        return self._named(observation), self._infos(info)

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        joint = tuple(actions[agent] for agent in self.possible_agents)
        result = self.env.step(joint if self._has_tuples else joint[0])
        observation, reward, terminated, truncated, info = _checked(
            result, "step", "observation", "reward", "terminated", "truncated", "info"
        )
        if len(joint) > 1 and np.size(reward) == 1 and not hasattr(self.unwrapped, "n_agents"):
            raise InputError(
                f"Is this one agent or {len(joint)}? The environment's spaces are Tuples of "
                f"{len(joint)}, but its reward is one number. For a team that shares it, set the "
                f"attribute n_agents = {len(joint)}. For one agent, use MultiDiscrete actions."
            )
        rewards = self._spread(reward, float, "reward")
        terminations = self._spread(terminated, bool, "terminated")
        truncations = self._spread(truncated, bool, "truncated")
        self.agents = [a for a in self.agents if not (terminations[a] or truncations[a])]
        return self._named(observation), rewards, terminations, truncations, self._infos(info)

    def state(self) -> Any:
        return self.unwrapped.state()

    def render(self) -> Any:
        # lbforaging and rware ignore render_mode, and open a window unless they are given a mode.
        if "mode" in signature(self.unwrapped.render).parameters:
            return self.unwrapped.render(mode=self.render_mode) if self.render_mode else None
        return self.env.render()

    def _entries(self, value: Any) -> Any:
        return value if self._has_tuples else (value,)

    def _named(self, value: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, self._entries(value), strict=True))

    def _spread(self, value: Any, kind: type, name: str) -> dict[str, Any]:
        """By agent, from one value for all or from one for each."""
        agents = self.possible_agents
        values = [value] if np.isscalar(value) else np.ravel(value)
        if len(values) == 1:
            return dict.fromkeys(agents, kind(values[0]))
        if len(values) != len(agents):
            raise InputError(
                f"The environment's step gives {len(values)} values as its {name}, "
                f"but the number of its agents is {len(agents)}."
            )
        return dict(zip(agents, map(kind, values), strict=True))

    def _infos(self, info: Any) -> dict[str, dict]:
        if not isinstance(info, Mapping):
            return self._named(info)
        infos = {agent: dict(info) for agent in self.possible_agents}
        for key, axes in _OWN_INFOS.items():
            if self._has_tuples and _axes(info.get(key)) > axes:
                for agent, entry in self._named(info[key]).items():
                    infos[agent][key] = entry
        return infos


def _wrappers(env: Env) -> Iterator[Wrapper]:
    while isinstance(env, Wrapper):
        yield env
        env = env.env


def _axes(value: Any) -> int:
    """As np.ndim, also for entries of unequal lengths."""
    return 1 + _axes(value[0]) if isinstance(value, tuple | list) and value else np.ndim(value)


def _checked(result: Any, method: str, *parts: str) -> Any:
    if not (isinstance(result, tuple | list) and len(result) == len(parts)):
        raise InputError(
            f"A Gymnasium environment's {method} must return ({', '.join(parts)}), "
            f"not {result!r:.200}."
        )
    return result
