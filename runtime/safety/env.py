"""A safety task's environment, which also reports costs and what its shield did."""

from collections.abc import Callable, Mapping
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from ...spec.errors import InputError, suggest
from ...spec.kinds.safety.games import SAFETY_GAMES
from ...spec.kinds.safety.settings import SafetySettings
from ...spec.settings import Horizon
from ..envs.compiled import CompiledEnv
from ..envs.game import Game
from ..envs.live import Transition
from ..envs.parallel import GameEnv
from ..envs.protocol import TimeStep
from ..envs.python.calls import finite, reveal_spaces
from ..envs.python.env import FixedPolicy, PythonEnv
from ..envs.python.spaces import AgentSpaces
from ..envs.python.traits import Traits, cap_traits
from ..envs.tabular import TabularGame
from ..shields import Graph, TransitionShield, build_graph, shield_env

SHIELD_EVENTS = ("replaced", "missed", "uncertified")

# From an agent, its observation, its info and a generator to its action.
OthersPolicy = Callable[[Any, Any, Mapping[str, Any], np.random.Generator], Any]


def as_parallel(env: Game | ParallelEnv, name: str) -> ParallelEnv:
    """What a factory made, as a PettingZoo environment. Refuses a JAX game that has no costs."""
    if not isinstance(env, Game):
        return env
    CompiledEnv(env, name, with_costs=True)
    return GameEnv(env)


class CostEnv(PythonEnv):
    needs_rewards = True

    def play(self, choices: np.ndarray) -> TimeStep:
        step = super().play(choices)
        step.extras["truncated"] = float(step.truncated)  # so that each episode's totals say it
        return step

    def labels(self, transition: Transition) -> set[str]:
        return set()

    def extras(self, transition: Transition) -> dict[str, Any]:
        """Each learning agent's cost, and the shield's events if there is one."""
        costs = [finite(transition.infos.get(a), "cost", source) for a, source in self._infos]
        if min(costs) < 0:
            raise InputError(
                f"{self._infos[costs.index(min(costs))][1]}['cost'] is {min(costs)}. "
                "Costs must not be negative, or one could hide a violation."
            )
        extras: dict[str, Any] = {"cost": np.array(costs)}
        if isinstance(self.env, TransitionShield):
            events = transition.infos[self.env.focal]["shield"]
            extras |= {name: float(events[name]) for name in SHIELD_EVENTS}
        return extras

    @cached_property
    def _infos(self) -> list[tuple[Any, str]]:
        return [(agent, f"infos[{agent!r}]") for agent in self.ids]


class SafetyEnvs:
    """Opens copies of a safety task's environment."""

    def __init__(
        self,
        settings: SafetySettings,
        make_base: Callable[[], ParallelEnv],
        others: OthersPolicy | None = None,
        traits: Traits | None = None,
        *,
        strict: bool = True,
    ) -> None:
        """Without `traits`, the episode cap is inferred from trial play."""
        self.settings, self.make_base, self.others = settings, make_base, others
        self.strict = strict
        # The horizon is enforced even if not hidden, as a shield enforces it.
        self.traits = traits or Traits()
        with closing(self.open()) as env:
            # These games keep their horizon, though random play may never reach it.
            game = env.env
            is_known = type(game) is GameEnv or (
                isinstance(game, TabularGame) and game.keeps_horizon
            )
            self.keeps_horizon = is_known and settings.horizon is None
            if type(game) is GameEnv and settings.shield.enabled:
                raise InputError(
                    f"{settings.env} is a JAX game, whose states a shield cannot list. Write it "
                    "as a TabularGame, which is compiled too, or leave the shield out."
                )
        if traits is None and not self.keeps_horizon:
            self.traits = cap_traits(self.open, settings.horizon)

    @property
    def horizon(self) -> Horizon:
        """What a graph is told, so that it ends episodes where every other arm does."""
        return None if self.keeps_horizon else self.traits.horizon or "none"

    def graph(self, seed: int) -> Graph:
        settings = self.settings
        with closing(self.make_base()) as env:
            return build_graph(env, settings.shield, settings.focal, seed, horizon=self.horizon)

    def new_shield(self, graph: Graph | None) -> TransitionShield | None:
        """A shield that has seen no play. Every environment of one run shares it."""
        settings = self.settings
        if graph is None or settings.limit is None:
            return None
        return shield_env(self.make_base(), settings.shield, graph, budget=settings.limit)

    def open(
        self,
        shield: TransitionShield | None = None,
        *,
        frozen: bool = False,
        uncapped: bool = False,
    ) -> CostEnv:
        env, focal = self.make_base(), self.settings.focal
        reveal_spaces(env)
        names = [str(agent) for agent in env.possible_agents]
        if focal not in names:
            raise InputError(
                f"The environment has no focal agent {focal!r}. Set the task's focal to the "
                f"agent that is judged. {suggest(focal, names)}"
            )
        others = [agent for agent in env.possible_agents if str(agent) != focal]
        fixed = {a: self._policy(env, a) for a in others if self.settings.others != "learning"}
        # A shield ends episodes at the cap by itself.
        cap = None if shield or uncapped else self.traits.horizon
        if shield:
            env = shield.share(env, frozen=frozen)
            env.plays_on = uncapped
        strict = self.strict and not uncapped  # past a true cap, bounds need not hold
        live = CostEnv(env, None, self.settings.max_episode_steps, cap, fixed, strict=strict)
        # Built-in games have their own generators, and episodes so short that seeding would show.
        live.seeds_globals = self.settings.env not in SAFETY_GAMES or self.others is not None
        return live

    def _policy(self, env: ParallelEnv, agent: Any) -> FixedPolicy:
        if self.others:
            return partial(self.others, agent)
        spaces = AgentSpaces(str(agent), env.observation_space(agent), env.action_space(agent))
        return lambda observation, info, random: spaces.env_action(
            spaces.uniform(spaces.mask(observation, info), random)
        )
