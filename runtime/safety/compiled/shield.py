"""A shield around a `TableGame`. Its rule is that of `shields.step`, on traced tables."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...envs.compiled import CompiledEnv, EnvWrapper
from ...envs.protocol import Observation, TimeStep
from ...shields import Graph, TransitionShield, step
from ...shields.bundle import Bundle
from ...shields.graphs.intervals import Intervals
from ...shields.step import ShieldState
from ...trees import choose
from ..env import SHIELD_EVENTS
from .float64 import from_words, host_words, in_float64, random_words, to_words, uniform
from .tables import Position


class GraphTables(NamedTuple):
    """What a step reads of the shield's `Graph`. Here and below, floats are words."""

    known: Any  # int32[state of the game's tables]: its number in this graph
    successor: Any
    of_outcome: Any
    safe: Any
    others_allowed: Any
    chances: tuple[Any, ...]  # an exact graph's probabilities, or a learned one's `Intervals`

    @classmethod
    def of(cls, graph: Graph, truth: Graph) -> "GraphTables":
        numbers = graph.numbers_of(truth), graph.successor, graph.slots.of_outcome
        known, successor, of_outcome = (each.astype(np.int32) for each in numbers)
        chances = tuple(map(host_words, [graph.weight] if graph.is_exact else graph.intervals))
        safe = host_words(graph.slots.safe)
        return cls(known, successor, of_outcome, safe, graph.others_allowed, chances)


class BundleTables(NamedTuple):
    """What a step reads of a `Bundle`."""

    risk: Any
    action_risk: Any
    levels: tuple[Any, ...]  # each None if all of the opponents' play is left arbitrary
    action_values: tuple[Any, ...]  # by floor

    @classmethod
    def of(cls, bundle: Bundle, stand_in: Any = None) -> "BundleTables":
        """A `stand_in` for the action values saves computing them."""
        floors, is_modelled = range(len(bundle.levels)), bundle.arbitrary_share < 1
        return cls(
            risk=host_words(bundle.risk),
            action_risk=host_words(bundle.action_risk),
            levels=tuple(host_words(level) if is_modelled else None for level in bundle.levels),
            action_values=tuple(
                host_words(bundle.action_values(floor)) if stand_in is None else stand_in
                for floor in floors
            ),
        )


class ShieldTables(NamedTuple):
    """All of a shield's data. An episode keeps the bundle that was the latest at its start."""

    graph: GraphTables
    bundles: tuple[BundleTables, ...]  # the latest first
    rebuilds: Any  # how many there have been


class Shielded(NamedTuple):
    """A shielded episode."""

    position: Position
    budget: Any  # words
    floor: Any
    evidence: Any  # the words of float64[level]
    uncertified: Any
    bundle: Any  # the number of rebuilds before its own


class ShieldedEnv(EnvWrapper):
    """What `TransitionShield` does to a Python environment."""

    def __init__(self, inner: CompiledEnv, shield: TransitionShield, tables: ShieldTables) -> None:
        """`shield` gives the settings, the budget and the spaces, which no rebuild changes."""
        super().__init__(inner)
        self._shield, self._tables = shield, tables
        self._focal = inner.game.agents.index(shield.graph.agents[0])
        self.initial_totals = inner.initial_totals | dict.fromkeys(SHIELD_EVENTS, np.float32(0))

    def reset(self, key: jax.Array) -> Shielded:
        evidence = host_words(np.zeros(self._shield.settings.top_level + 1))
        return self._begin(self.inner.reset(key), jnp.int32(0), evidence)

    def carry_over(self, ended: Shielded, fresh: Shielded) -> Shielded:
        """The floor and its evidence last as long as the bundle."""
        if not self._shield.settings.excess:
            return fresh
        kept = self._begin(fresh.position, ended.floor, ended.evidence)
        return choose(ended.bundle == fresh.bundle, kept, fresh)

    def draw(self, key: jax.Array) -> Any:
        if not self._shield.interface.mixes:
            return self.inner.draw(key), None
        first, second = jax.random.split(key)
        return self.inner.draw(first), random_words(second)

    @in_float64
    def observe(self, state: Shielded) -> tuple[Observation, ...]:
        seen, interface = list(self.inner.observe(state.position)), self._shield.interface
        bundle, at = self._open(state)
        allowed = self._allowed(state)
        seen[self._focal] = Observation(
            interface.observation(seen[self._focal].vector, at),
            interface.mask(step.admissible(bundle, at) & allowed, allowed) > 0,
        )
        return tuple(seen)

    def step(self, state: Shielded, actions: jax.Array, chance: Any) -> tuple[Shielded, TimeStep]:
        state, result, *events = self._step(state, actions, *chance)
        events = dict(zip(SHIELD_EVENTS, map(jnp.float32, events), strict=True))
        return state, result._replace(
            observations=self.observe(state), extras=result.extras | events
        )

    @in_float64
    def _begin(self, position: Position, floor: jax.Array, evidence: Any) -> Shielded:
        bundle, state = self._bundle(0), self._tables.graph.known[position.state]
        budget, uncertified = self._shield.bundles.start_budget(bundle, state, floor)
        own = to_words(budget), floor, evidence, uncertified, self._tables.rebuilds
        return Shielded(position, *own)

    @in_float64
    def _step(self, state: Shielded, actions: jax.Array, chance: Any, coin: Any) -> Any:
        """The next state, the game's step, and the `SHIELD_EVENTS`."""
        interface, settings, graph = (
            self._shield.interface,
            self._shield.settings,
            self._shield.graph,
        )
        (bundle, at), allowed = self._open(state), self._allowed(state)
        ends = np.cumsum([self._focal, 1 + interface.mixes, interface.gaussians])
        before, choices, raw, after = jnp.split(actions, ends)
        choices = choices.astype(jnp.int32)

        admissible = step.admissible(bundle, at) & allowed
        replaced, second = ~admissible[choices[0]], None
        action = jnp.where(replaced, step.replacement(bundle, at, admissible), choices[0])
        if interface.mixes:
            second = jnp.where(allowed[choices[1]], choices[1], action)
            replaced |= ~allowed[choices[1]]
        planned = step.plan(bundle, at, action, second, *interface.split(raw.astype(jnp.float64)))
        if second is not None:
            action = jnp.where(uniform(coin) < planned.second_share, second, action)
        played = jnp.concatenate([before, action[None], after]).astype(jnp.int32)
        position, result = self.inner.step(state.position, played, chance)

        others, reached = position.triple % graph.weight.shape[2], position.state
        later, listed = step.advance(
            bundle, at, planned, action, others, self._tables.graph.known[reached]
        )
        state = state._replace(position=position, budget=to_words(later.budget))
        if settings.excess:
            floor, logs = step.update_floor(
                bundle, at, others, list(from_words(state.evidence)), settings.floor_error
            )
            risen = state._replace(floor=floor, evidence=to_words(logs))
            is_known = (at.state != graph.sink) & self._tables.graph.others_allowed[
                at.state, others
            ]
            state = choose(is_known & (at.floor < settings.top_level), risen, state)
        return state, result, replaced, ~listed, state.uncertified

    def _allowed(self, state: Shielded) -> Any:
        mask = self.game.action_mask(state.position, self._focal)
        return jnp.ones(self.game.num_actions[self._focal], bool) if mask is None else mask

    def _open(self, state: Shielded) -> tuple[Bundle, ShieldState]:
        number, steps_left = (
            self._tables.graph.known[state.position.state],
            state.position.steps_left,
        )
        at = ShieldState(number, steps_left, from_words(state.budget), state.floor)
        return self._bundle(self._tables.rebuilds - state.bundle), at

    def _bundle(self, age: Any) -> Bundle:
        return _TracedBundle(self._shield.bundles.latest, self._tables, age)


class _Floats:
    """A float64 table that is held as words, and perhaps in several versions."""

    def __init__(self, versions: Sequence[Any], age: Any = 0) -> None:
        self._versions, self._age = versions, age

    def __getitem__(self, where: Any) -> jax.Array:
        words = self._versions[0][where]
        for age, table in enumerate(self._versions[1:], 1):
            words = jnp.where(self._age == age, table[where], words)
        return from_words(words)


class _TracedBundle(Bundle):
    """The bundle that is `age` rebuilds old, as far as `shields.step` reads it."""

    def __init__(self, like: Bundle, tables: ShieldTables, age: Any) -> None:
        own: Any = jax.tree.map(lambda *versions: _Floats(versions, age), *tables.bundles)
        self.risk, self.action_risk, self.levels, action_values = own
        self._action_values, self.arbitrary_share = (
            dict(enumerate(action_values)),
            like.arbitrary_share,
        )
        graph, is_exact = tables.graph, like.graph.is_exact
        chances: Any = [_Floats([each]) for each in graph.chances]
        self.graph: Any = SimpleNamespace(
            horizon=like.graph.horizon,
            sink=like.graph.sink,
            is_exact=is_exact,
            successor=graph.successor,
            slots=SimpleNamespace(of_outcome=graph.of_outcome, safe=_Floats([graph.safe])),
            weight=chances[0] if is_exact else None,
            intervals=None if is_exact else Intervals(*chances),
        )
