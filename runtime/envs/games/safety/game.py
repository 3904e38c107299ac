"""PettingZoo games that list their transitions once, for sampling and for exact graphs."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from .....spec.kinds.safety.games import SAFETY_GAMES
from ...fixed_spaces import FixedSpacesEnv


class Outcome(NamedTuple):
    """One way in which a step can go. A state may be listed twice, or with probability 0."""

    probability: float
    state: Any  # hashable
    rewards: Mapping[Any, float]  # by agent
    costs: Mapping[Any, float]  # by agent; a positive cost is a violation
    terminated: bool


def pair(first: float, second: float) -> dict[str, float]:
    """A value for each of the two agents."""
    return {"player_0": first, "player_1": second}


NO_COST, SHARED_COST = pair(0.0, 0.0), pair(1.0, 1.0)


class SafetyGame(FixedSpacesEnv, ABC):
    """A built-in safety game. A subclass gives the rules, from which `step` samples."""

    name: str
    start: Hashable
    num_actions: int
    observation_size: int
    observation_low = 0.0

    def __init__(self) -> None:
        facts = SAFETY_GAMES[self.name]
        self.horizon = facts.horizon
        self.max_successors, self.max_triples = facts.max_successors, facts.max_triples
        self.metadata = {"name": self.name, "render_modes": []}
        self.render_mode = None
        self.possible_agents, self.agents = list(facts.agents), []
        self.observation_spaces = {
            agent: spaces.Box(self.observation_low, 1, (self.observation_size,), np.float32)
            for agent in facts.agents
        }
        self.action_spaces = {agent: spaces.Discrete(self.num_actions) for agent in facts.agents}
        self._random, self._state, self._steps_left = Random(), self.start, self.horizon

    @abstractmethod
    def transitions(self, state: Any, actions: Mapping[str, int]) -> Sequence[Outcome]:
        """Every outcome of playing `actions` in `state`."""

    @abstractmethod
    def observe_state(self, state: Any, steps_left: int, agent: str) -> np.ndarray:
        """What `agent` sees in `state`."""

    @property
    def follows_its_listing(self) -> bool:
        """Whether play is what the rules list, since no subclass has a step of its own."""
        own = (getattr(self, name) for name in ("reset", "step", "shield_state"))
        return all(getattr(each, "__func__", None) in vars(SafetyGame).values() for each in own)

    def shield_state(self) -> Hashable:
        return self._state

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self._random.seed(int(seed))
        self.agents = list(self.possible_agents)
        self._state, self._steps_left = self.start, self.horizon
        return self._observations(), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        outcome = self._draw(self.transitions(self._state, self._checked(actions)))
        self._state = outcome.state
        self._steps_left -= 1
        terminated = outcome.terminated or self._steps_left == 0  # the horizon is part of the task
        if terminated:
            self.agents = []
        return (
            self._observations(),
            dict(outcome.rewards),
            dict.fromkeys(self.possible_agents, terminated),
            dict.fromkeys(self.possible_agents, False),
            {agent: {"cost": cost} for agent, cost in outcome.costs.items()},
        )

    def render(self) -> None:
        return None

    def _one_hot(self, index: int) -> np.ndarray:
        vector = np.zeros(self.observation_size, np.float32)
        vector[index] = 1
        return vector

    def _observations(self) -> dict[str, np.ndarray]:
        state, left = self._state, self._steps_left
        return {agent: self.observe_state(state, left, agent) for agent in self.possible_agents}

    def _draw(self, outcomes: Sequence[Outcome]) -> Outcome:
        mass = self._random.random()
        for outcome in outcomes:
            mass -= outcome.probability
            if mass < 0:
                return outcome
        return max(outcomes, key=lambda outcome: outcome.probability)  # mass lost to rounding

    def _checked(self, actions: Mapping[str, Any]) -> dict[str, int]:
        if not self.agents:
            raise RuntimeError("No episode is running. Call reset() before step().")
        for agent in self.agents:
            if actions.get(agent) not in range(self.num_actions):
                raise ValueError(
                    f"{agent} needs an action in {self.action_spaces[agent]}, "
                    f"not {actions.get(agent)!r}."
                )
        return {agent: int(actions[agent]) for agent in self.agents}
