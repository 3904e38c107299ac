"""Trained agents, playing in an ordinary PettingZoo loop."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from .envs.live import LiveEnv, Transition
from .learners.live import views
from .learners.team import Team, act, action_noise
from .learners.weights import fold


class Policy:
    """All agents of a profile. It tracks their monitors, whose states are part of their input.

    Call `reset` with the environment's, `act` before each step, and `observe` after it.
    """

    def __init__(self, live: LiveEnv, team: Team, weights: dict[str, Any]) -> None:
        self.env = live.env  # a fresh copy of the environment that the agents were trained on
        self.weights = (
            weights  # {agent: {"actor" | "critic": {"Dense_0": {"kernel", "bias"}, ...}}}
        )
        self._live, self._team = live, team
        self._actors = jax.device_put([fold([weights[a.name]["actor"]], a.layout) for a in team])
        self._decide = jax.jit(partial(_decide, team))
        self._random = np.random.default_rng()
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode. A seed fixes the sampling of actions."""
        self.monitor_states = {agent.name: 0 for agent in self._team}
        self._actions: dict[str, Any] = {}
        if seed is not None:
            self._random = np.random.default_rng(seed)

    def act(
        self, observations: Mapping[Any, Any], infos: Mapping[Any, Any] | None = None
    ) -> dict[Any, Any]:
        """Sample every agent's action. Pass `infos` if the action masks are there."""
        key = self._random.integers(2**32, size=2, dtype=np.uint32)
        _, choices = self._run(observations, infos, key)
        spaces = zip(self._live.ids, self._live.spaces, choices, strict=True)
        self._actions = {agent: space.env_action(choice) for agent, space, choice in spaces}
        return self._actions

    def probabilities(
        self, observations: Mapping[Any, Any], infos: Mapping[Any, Any] | None = None
    ) -> dict[Any, np.ndarray]:
        """Each agent's action probabilities; those of a MultiDiscrete lie side by side."""
        probabilities, _ = self._run(observations, infos, np.zeros(2, np.uint32))
        return dict(zip(self._live.ids, probabilities, strict=True))

    def observe(
        self,
        observations: Mapping[Any, Any],
        rewards: Mapping[Any, float],
        infos: Mapping[Any, Any],
        env: Any = None,
    ) -> set[str]:
        """Advance the monitors by a step's labels, and return those. Pass `env` if it is your own."""
        stepped = self.env if env is None else env
        labels = self._live.labels(Transition(stepped, self._actions, observations, rewards, infos))
        for agent in self._team:
            state, letter = self.monitor_states[agent.name], agent.monitor.letter(labels)
            self.monitor_states[agent.name] = int(agent.monitor.transitions[state, letter])
        return labels

    @property
    def satisfied(self) -> dict[str, bool]:
        """Whether each agent's formula holds if the episode ends now."""
        return {a.name: bool(a.monitor.accepting[self.monitor_states[a.name]]) for a in self._team}

    def _run(self, observations: Any, infos: Any, key: np.ndarray) -> Any:
        sights = [
            space.sight(observations[agent], (infos or {}).get(agent, {}))
            for agent, space in zip(self._live.ids, self._live.spaces, strict=True)
        ]
        monitors = np.array(list(self.monitor_states.values()), np.int32)
        return jax.device_get(self._decide(self._actors, sights, monitors, key))


def _decide(team: Team, actors: Any, sights: Any, monitors: jax.Array, key: jax.Array) -> Any:
    noise = action_noise(team, jax.random.wrap_key_data(key, impl="threefry2x32"), ())
    logits, actions = act(team, actors, views(sights, monitors), noise)
    return [agent.actions.probs(logits[agent.index]) for agent in team], actions
