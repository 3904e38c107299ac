"""A turn-based (AEC) PettingZoo game as a parallel environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from .base import Adapter


class TurnBasedEnv(Adapter):
    """One step is one turn, in which only the action of the agent that is to move counts.

    An agent sees {"observation": the game's, "turn": 1 if it is to move}, and its mask is in its
    info. A waiting agent's mask allows one action, so that its policy has nothing to learn there.
    """

    def __init__(self, env: AECEnv) -> None:
        super().__init__(env)
        self.observation_spaces = {}  # filled on demand: a game may know them only after a reset

    @property
    def possible_agents(self) -> list[Any]:  # pyright: ignore[reportIncompatibleVariableOverride]
        return getattr(self.env, "possible_agents", [])

    def observation_space(self, agent: Any) -> spaces.Space:
        if agent not in self.observation_spaces:
            own, _ = _without_mask(self.env.observation_space(agent))
            own = spaces.Dict(list(own.items())) if isinstance(own, dict) else own
            self.observation_spaces[agent] = spaces.Dict(observation=own, turn=spaces.Discrete(2))
        return self.observation_spaces[agent]

    def action_space(self, agent: Any) -> spaces.Space:
        return self.env.action_space(agent)

    def state(self) -> np.ndarray:
        return self.env.state()

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self.env.reset(seed=seed, options=options)
        self.agents = list(self.env.agents)
        observations, infos = {}, {}
        for agent in self.agents:
            observations[agent], infos[agent] = self._view(agent)
        return observations, infos

    def step(self, actions: dict[Any, Any]) -> tuple[dict, dict, dict, dict, dict]:
        env, rewards = self.env, dict.fromkeys(self.agents, 0.0)
        observations, terminations, truncations, infos = {}, {}, {}, {}

        def play(action: Any) -> None:
            env.step(action)
            for agent, reward in env.rewards.items():
                rewards[agent] = rewards.get(agent, 0.0) + float(reward)

        def record(agent: Any) -> None:
            observations[agent], infos[agent] = self._view(agent)
            terminations[agent] = bool(env.terminations[agent])
            truncations[agent] = bool(env.truncations[agent])

        play(actions[env.agent_selection])
        # A finished agent is selected once more, to see its end and to leave by the action None.
        while (agent := env.agent_selection) not in observations and self._has_finished(agent):
            record(agent)
            play(None)
        for agent in env.agents:
            if agent not in observations:
                record(agent)
        self.agents = [agent for agent in env.agents if not self._has_finished(agent)]
        return observations, rewards, terminations, truncations, infos

    def _has_finished(self, agent: Any) -> bool:
        return bool(self.env.terminations.get(agent) or self.env.truncations.get(agent))

    def _view(self, agent: Any) -> tuple[dict, dict]:
        """An agent's observation and info."""
        own, mask = _without_mask(self.env.observe(agent))
        info = dict(self.env.infos.get(agent, {}))
        is_to_move = agent == self.env.agent_selection and not self._has_finished(agent)
        if mask is None:
            mask = info.get("action_mask")
        if mask is None or not is_to_move:
            mask = _first_actions(self.action_space(agent), None if is_to_move else 1)
        return {"observation": own, "turn": int(is_to_move)}, info | {"action_mask": mask}


def _without_mask(seen: Any) -> tuple[Any, Any]:
    """An observation or its space, split into what is seen and the mask, if that is inside."""
    if not isinstance(seen, Mapping):
        return seen, None
    parts = dict(seen.items())
    mask = parts.pop("action_mask", None) if len(parts) > 1 else parts.get("action_mask")
    return parts["observation"] if parts.keys() == {"observation"} else parts, mask


def _first_actions(space: spaces.Space, count: int | None) -> Any:
    """A mask that allows the first `count` actions, or all. None unless they are discrete."""
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(_first_actions(space[i], count) for i in range(len(space.nvec)))
    if isinstance(space, spaces.Discrete):
        return (np.arange(space.n) < (count or space.n)).astype(np.int8)
    return None
