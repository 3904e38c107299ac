"""The shields as PettingZoo wrappers: one environment's episode, around the shared step."""

from math import isfinite
from random import Random
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper

from ...spec.errors import InputError
from ...spec.kinds.safety.shield import Shield
from ...spec.settings import Horizon
from ..envs.python.calls import call_reset, call_step
from ..envs.python.spaces import MASK_KEY
from . import step
from .bundle import SharedBundles
from .graphs.graph import Graph
from .graphs.learned import build_graph
from .interface import FocalSpaces
from .observations import OpponentPolicy, checked_subject
from .step import ShieldState


class TransitionShield(BaseParallelWrapper):
    """Lets the focal agent play only actions that keep its risk within the budget."""

    default_settings = Shield()

    def __init__(
        self,
        env: ParallelEnv,
        settings: Shield | None = None,
        graph: Graph | None = None,
        *,
        budget: float,
        focal: Any = None,
        horizon: Horizon = None,
    ) -> None:
        """With no graph, the one that the settings ask for is built from `env`.

        `horizon` is the most steps in an episode, or "none". By default it is inferred.
        """
        settings = settings or self.default_settings
        if (needed := _wrapper_class(settings)).default_settings != self.default_settings:
            raise ValueError(f"These settings need a {needed.__name__}. shield_env picks it.")
        graph = graph or build_graph(env, settings, focal, horizon=horizon)
        if horizon not in (None, built := graph.horizon or "none"):
            raise InputError(f"The graph was built for the horizon {built}, not for {horizon}.")
        if focal is not None and str(focal) != graph.agents[0]:
            raise InputError(f"The graph was built for {graph.agents[0]}, not for {focal}.")
        self._attach(env, SharedBundles(checked_subject(env, graph), settings, graph, budget))
        self.interface = FocalSpaces(self.subject.focal, settings, graph)

    def share(self, env: ParallelEnv, *, frozen: bool = False) -> Self:
        """Shield another environment with this graph, opponent model and pending bundle.

        A frozen shield keeps the latest bundle, records nothing, and starts every episode from
        floor 0, so that its episodes are independent.
        """
        twin = object.__new__(type(self))
        twin._attach(env, self.bundles.freeze() if frozen else self.bundles)
        twin.interface = self.interface
        return twin

    def rebuild(self, opponents: OpponentPolicy | None = None) -> None:
        """Replace the pending bundle. This does nothing for worst_case and uniform opponents."""
        self.bundles.rebuild(opponents)

    def observation_space(self, agent: Any) -> spaces.Space:
        own = agent == self.focal
        return self.interface.observation_space if own else self.env.observation_space(agent)

    def action_space(self, agent: Any) -> spaces.Space:
        return self.interface.action_space if agent == self.focal else self.env.action_space(agent)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self.agents, self.was_cut = [], False
        observations, infos = call_reset(self.env, seed, options)
        if seed is not None and self.interface.mixes:
            self._random.seed(int(seed) + 2**64)  # never the stream that the environment seeds
        floor = self.position.floor
        if self.bundle is not self.bundles.latest or self.bundles.frozen:
            self.bundle, floor = self.bundles.latest, 0
            self._evidence = [0.0] * len(self.bundle.levels)
        state = self.graph.find(self.subject.state())
        if self.graph.is_exact and not self.graph.start[state]:
            raise InputError(
                f"An episode started in {self.subject.state()!r:.200}, which is no start of the "
                "exact graph. List every start in start_states()."
            )
        budget, self._uncertified = self.bundles.start_budget(self.bundle, state, floor)
        self.position = ShieldState(state, self.graph.layers - 1, budget, floor)
        self.agents = list(self.env.agents)
        return self._present(observations, infos, None, replaced=False, missed=False)

    def step(self, actions: dict[Any, Any]) -> tuple[dict, dict, dict, dict, dict]:
        if not self.agents:
            raise RuntimeError("No episode is running. Call reset() before step().")
        if self.was_cut:
            return self._step_past_horizon(actions)
        bundle, at, subject = self.bundle, self.position, self.subject
        action, second, mixing, log_weights = self._read(actions.get(self.focal))
        others = subject.opponents_index(actions)
        if replaced := not self._admissible[action]:
            action = int(step.replacement(bundle, at, self._admissible))
        if second is not None and not self._allowed[second]:
            second, replaced = None, True
        planned = step.plan(bundle, at, action, second, mixing, log_weights)
        if second is not None and self._random.random() < planned.second_share:
            action = second
        played = {**actions, self.focal: subject.focal.action(action)}
        observations, rewards, terminations, truncations, infos = call_step(self.env, played)

        reached = self.graph.find(subject.state(), subject.violated(infos))
        self.position, listed = step.advance(bundle, at, planned, action, others, reached)
        if not listed and self.graph.is_exact:
            raise InputError(
                f"{played} led from {self.graph.describe(at.state)} to {subject.state()!r:.200} "
                f"with cost {infos[self.focal]['cost']}, which transitions does not list."
            )
        if self.settings.opponents == "model":
            self._learn(at, others)
        self.agents = list(self.env.agents)
        if terminations.get(self.focal) or truncations.get(self.focal):
            self.agents = []
        elif self.position.steps_left == 0 and self.graph.horizon:
            self.was_cut = bool(self.agents)
            if self.plays_on and self.was_cut:
                self.position = at
                observations, infos = self._present_unshielded(observations, infos)
                return observations, rewards, terminations, truncations, infos
            self.agents, truncations = [], dict.fromkeys(self.possible_agents, True)
        elif self.agents and self.graph.terminal[reached]:
            raise InputError(
                f"The episode went on in {self.graph.describe(reached)}, where the graph ends it."
            )
        observations, infos = self._present(
            observations, infos, played[self.focal], replaced=replaced, missed=not listed
        )
        return observations, rewards, terminations, truncations, infos

    def _step_past_horizon(self, actions: dict[Any, Any]) -> tuple[dict, dict, dict, dict, dict]:
        action = self.subject.focal.action(self._read(actions.get(self.focal))[0])
        observations, rewards, terminations, truncations, infos = call_step(
            self.env, {**actions, self.focal: action}
        )
        is_over = terminations.get(self.focal) or truncations.get(self.focal)
        self.agents = [] if is_over else list(self.env.agents)
        observations, infos = self._present_unshielded(observations, infos)
        return observations, rewards, terminations, truncations, infos

    def _present_unshielded(self, observations: Any, infos: Any) -> tuple[dict, dict]:
        """Observations and infos past the horizon. The last budget is shown, and nothing barred."""
        player, mask = self.subject.focal, None
        if self.agents:
            self._base, mask = player.spaces.observe(observations[self.focal], infos[self.focal])
        self._allowed = self._admissible = player.allowed(mask)
        return self._shown(observations, infos, None, replaced=False, missed=False)

    def _attach(self, env: ParallelEnv, bundles: SharedBundles) -> None:
        super().__init__(env)
        self.bundles, self.bundle = bundles, bundles.latest
        self.graph, self.settings = bundles.graph, bundles.settings
        self.subject = checked_subject(env, self.graph)
        self.focal = self.subject.focal.agent
        self.possible_agents, self.agents = list(env.possible_agents), []
        self.position = ShieldState(self.graph.sink, 0, bundles.budget, 0)
        self._evidence = [0.0] * len(self.bundle.levels)
        self._random = Random()
        # To test an inferred horizon, an episode that it would cut can go on unshielded.
        self.was_cut = self.plays_on = False
        self._base = np.zeros(self.subject.focal.spaces.size, np.float32)

    def _read(self, action: Any) -> tuple[int, int | None, Any, Any]:
        """The first and second action, the mixing logit and the log-weights."""
        interface, indices = self.interface, range(self.subject.focal.count)
        try:
            if not interface.gaussians:
                return indices.index(action), None, None, None
            choices, raw = action
            raw = np.asarray(raw, np.float64)
            if raw.shape == (interface.gaussians,) and isfinite(raw.dot(raw)):
                if not interface.mixes:
                    return indices.index(choices), None, *interface.split(raw)
                first, second = map(indices.index, np.asarray(choices).tolist())
                return first, second, *interface.split(raw)
        except (TypeError, ValueError):
            pass
        raise ValueError(
            f"{self.focal} needs a finite action in {interface.action_space}, not {action!r:.200}."
        )

    def _learn(self, at: ShieldState, others: int) -> None:
        """Records the opponents' joint action, and raises the floor if the evidence allows."""
        if at.state == self.graph.sink or not self.graph.others_allowed[at.state, others]:
            return
        if not self.bundles.frozen:
            self.bundles.plays.append((at.state, others))
        if self.settings.excess and at.floor < self.settings.top_level:
            floor, self._evidence = step.update_floor(
                self.bundle, at, others, self._evidence, self.settings.floor_error
            )
            self.position = ShieldState(*self.position[:-1], floor)

    def _present(
        self, observations: Any, infos: Any, played: Any, *, replaced: bool, missed: bool
    ) -> tuple[dict, dict]:
        """Finds the admissible actions, and returns the observations and infos that show them."""
        at, player, info = self.position, self.subject.focal, infos.get(self.focal, {})
        mask = None
        if self.agents or self.focal in observations:
            self._base, mask = player.spaces.observe(
                observations[self.focal], info, final=not self.agents
            )
        self._allowed = self.graph.allowed[at.state]
        self._admissible = step.admissible(self.bundle, at) if self.agents else self._allowed
        if mask is not None:
            self._narrow(player.allowed(mask))
        return self._shown(observations, infos, played, replaced=replaced, missed=missed)

    def _shown(
        self, observations: Any, infos: Any, played: Any, *, replaced: bool, missed: bool
    ) -> tuple[dict, dict]:
        at, info = self.position, dict(infos.get(self.focal, {}))
        info.pop(MASK_KEY, None)
        info["shield"] = {
            "action": played,
            "replaced": replaced,
            "missed": missed,
            "uncertified": self._uncertified,
        }
        seen = {
            "observation": self.interface.observation(self._base, at),
            MASK_KEY: self.interface.mask(self._admissible, self._allowed),
        }
        return {**observations, self.focal: seen}, {**infos, self.focal: info}

    def _narrow(self, allowed: np.ndarray) -> None:
        """Apply the environment's own mask, which the graph has unless it never saw this state."""
        state = self.position.state
        if self.graph.visited[state] and (allowed != self._allowed).any():
            raise InputError(
                f"{self.focal}'s action mask in {self.graph.describe(state)} differs from the "
                "graph's. A mask must depend on the state alone, and transitions must list "
                "no outcomes for the actions that it forbids."
            )
        self._allowed, self._admissible = allowed, self._admissible & allowed


class ParameterizedTransitionShield(TransitionShield):
    """Takes (choices, raw Gaussians): a mixture of two actions, successor budgets, or both."""

    default_settings = Shield(condition="combined")


class TruePolicyTransitionShield(TransitionShield):
    """Assumes uniform opponents at first, then the policies that `rebuild` was last given."""

    default_settings = Shield(opponents="live")


def _wrapper_class(settings: Shield) -> type[TransitionShield]:
    if settings.opponents == "live":
        return TruePolicyTransitionShield
    return TransitionShield if settings.condition == "ordinary" else ParameterizedTransitionShield


def shield_env(
    env: ParallelEnv,
    settings: Shield | None = None,
    graph: Graph | None = None,
    *,
    budget: float,
    focal: Any = None,
    horizon: Horizon = None,
) -> TransitionShield:
    """The wrapper for these settings: by default ordinary, exact and against any opponents."""
    settings = settings or Shield()
    return _wrapper_class(settings)(
        env, settings, graph, budget=budget, focal=focal, horizon=horizon
    )
