"""PettingZoo games that list their transitions once, for play, exact graphs and compiled tables."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from random import Random
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ...spec.errors import InputError
from .fixed_spaces import FixedSpacesEnv
from .transitions import checked_starts, is_distribution


class Outcome(NamedTuple):
    """One way in which a step can go. A state may be listed twice, or with probability 0."""

    probability: float
    state: Any  # hashable
    rewards: Mapping[Any, float]  # by agent
    costs: Mapping[Any, float]  # by agent; a positive cost is a violation
    terminated: bool


class TabularGame(FixedSpacesEnv, ABC):
    """A subclass gives the rules, from which `reset` and `step` sample. See docs/safety.md.

    It needs `possible_agents`, each one's observation space and Discrete action space, `horizon`,
    and `start` or else `start_states()`. Its rules must depend on their arguments alone.
    """

    horizon: int  # terminates an episode
    start: Hashable
    metadata: dict[str, Any] = {"render_modes": []}  # noqa: RUF012
    render_mode: str | None = None
    agents: list[Any] = []  # noqa: RUF012
    _state: Hashable = None

    @abstractmethod
    def transitions(self, state: Any, actions: Mapping[Any, int]) -> Sequence[Outcome]:
        """Every outcome of playing `actions` in `state`; none if a mask forbids one of them."""

    @abstractmethod
    def observe_state(self, state: Any, steps_left: int, agent: Any) -> Any:
        """What `agent` sees in `state`, which may be an episode's last."""

    def action_mask(self, state: Any, agent: Any) -> Any:
        """A boolean for each of the agent's actions, or None if it always may take all."""
        return None

    @property
    def follows_its_listing(self) -> bool:
        """Whether play is what the rules list, since no subclass has a step of its own."""
        names = ("reset", "step", "shield_state")
        functions = {name: getattr(getattr(self, name), "__func__", None) for name in names}
        return functions.items() <= vars(TabularGame).items()

    @property
    def keeps_horizon(self) -> bool:
        """Whether episodes are known to end at `horizon`, with no need for trial play."""
        return self.follows_its_listing

    def shield_state(self) -> Hashable:
        return self._state

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self._random.seed(int(seed))
        self.agents = list(self._choices)
        self._state, self._steps_left = self._draw_start(), self.horizon
        return self._observations(), self._masked({agent: {} for agent in self.agents})

    def step(self, actions: dict[Any, Any]) -> tuple[dict, dict, dict, dict, dict]:
        self._state, rewards, infos, ended = self._outcome(self._checked(actions))
        self._steps_left -= 1
        terminated = bool(ended) or self._steps_left == 0  # the horizon is part of the task
        if terminated:
            self.agents = []
        return (
            self._observations(),
            rewards,
            dict.fromkeys(self.possible_agents, terminated),
            dict.fromkeys(self.possible_agents, False),
            self._masked(infos),
        )

    def render(self) -> None:
        return None

    @cached_property
    def _random(self) -> Random:
        return Random()

    @cached_property
    def _choices(self) -> dict[Any, range]:
        """Each agent's actions. Refuses a game that lacks what play needs."""
        name, horizon = type(self).__name__, getattr(self, "horizon", None)
        if not (isinstance(horizon, Integral) and int(horizon) > 0):
            raise InputError(f"{name} needs a horizon of 1 or more steps, not {horizon!r}.")
        if not hasattr(self, "start") and not hasattr(self, "start_states"):
            raise InputError(f"{name} needs a first state as `start`, or else start_states().")
        choices = {}
        for agent in self.possible_agents:
            if not isinstance(space := self.action_space(agent), spaces.Discrete):
                raise InputError(f"A TabularGame needs Discrete actions, but {agent} has {space}.")
            choices[agent] = range(space.start, space.start + space.n)
        return choices

    def _observations(self) -> dict[Any, Any]:
        state, left = self._state, self._steps_left
        return {agent: self.observe_state(state, left, agent) for agent in self.possible_agents}

    def _masked(self, infos: dict[Any, dict]) -> dict[Any, dict]:
        for agent in self.agents:
            if (mask := self.action_mask(self._state, agent)) is not None:
                infos.setdefault(agent, {})["action_mask"] = np.asarray(mask, np.int8)
        return infos

    def _draw_start(self) -> Hashable:
        if listed := getattr(self, "start_states", None):
            return self._draw([(p, state) for state, p in checked_starts(listed).items()])[1]
        return self.start

    def _outcome(self, actions: dict[Any, int]) -> tuple[Any, dict, dict, Any]:
        """The state, rewards, infos and termination of one that is drawn from those listed."""
        outcomes = [*(self.transitions(self._state, actions) or ())]
        try:
            chances = [outcome[0] for outcome in outcomes]
            if is_distribution(chances):
                _, state, rewards, costs, ended = self._draw(outcomes)
                return state, {**rewards}, {a: {"cost": c} for a, c in costs.items()}, ended
            listed, fix = (
                f"the probabilities {chances!r:.200}",
                "They must not be negative, and must sum to 1",
            )
        except (AttributeError, LookupError, TypeError, ValueError):
            listed = f"{outcomes!r:.200}"
            fix = (
                "Return a list of (probability, state, rewards, costs, terminated), whose rewards "
                "and costs are dicts by agent"
            )
        if not outcomes:
            listed = "nothing"
            fix = "List their outcomes, or forbid one of those actions in action_mask"
        raise InputError(
            f"transitions lists {listed} for {actions} in the state {self._state!r:.200}. {fix}."
        )

    def _draw(self, outcomes: Sequence[Any]) -> Any:
        """One of these tuples, each of which begins with its probability."""
        mass = self._random.random()
        for outcome in outcomes:
            mass -= outcome[0]
            if mass < 0:
                return outcome
        return max(outcomes, key=lambda outcome: outcome[0])  # mass lost to rounding

    def _checked(self, actions: Mapping[Any, Any]) -> dict[Any, int]:
        if not self.agents:
            raise RuntimeError("No episode is running. Call reset() before step().")
        for agent, choices in self._choices.items():
            if actions.get(agent) not in choices:
                raise ValueError(
                    f"{agent} needs an action in {self.action_space(agent)}, "
                    f"not {actions.get(agent)!r}."
                )
        return {agent: int(actions[agent]) for agent in self.agents}
