"""A game that samples from the transitions that it lists, as a JAX game that looks them up."""

from math import prod
from random import Random
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ....spec.errors import InputError
from ...envs.features import Features, Layout
from ...envs.game import Game, Step
from ...seeding import seeded_globals
from ...shields import Graph, TooLarge
from ...shields.graphs.exact import MAX_OUTCOMES
from ...shields.observations import episode_observations
from ...shields.protocol import Subject
from ...shields.stack import opponent_mask
from ...trees import lookup
from .float64 import from_words, host_words, in_float64, random_words, uniform

_TRIAL_STEPS = 1000  # along which the tables are compared with the game in play


class Tables(NamedTuple):
    """A game's rules, in the numbering of its exact graph. Agents are in the game's own order."""

    starts: Any  # int32[start]
    start_ends: Any  # the words of float64[start]: each one's end of [0, 1)
    target: Any  # int32[triple, outcome]
    ends: Any  # the words of float64[triple, outcome]
    payoffs: Any  # float32[triple, outcome, 2, agent]: rewards, then costs
    terminal: Any  # bool[state]
    vectors: tuple[Any, ...]  # by agent, float32[observation, size]
    rows: tuple[Any, ...]  # by agent, int32[steps left, state]: a row of its `vectors`
    masks: tuple[Any, ...]  # by agent, bool[state, action], or None if it forbids nothing


class Position(NamedTuple):
    """Where an episode stands, and the step that led there."""

    state: Any
    steps_left: Any
    triple: Any  # state × joint actions + joint action, as in a graph; 0 after a reset


def tabulate(subject: Subject, graph: Graph) -> Tables:
    """The tables of a game, from an exact graph that was asked to keep its outcomes.

    Raises InputError if they would be too large, or if the game's own play would differ.
    """
    outcomes = graph.outcomes
    if not outcomes or prod(shape := (graph.weight[..., 0].size, outcomes.most)) > MAX_OUTCOMES:
        raise TooLarge(f"The table of outcomes would have over {MAX_OUTCOMES:,} entries.")
    triple, target, probability, payoffs = outcomes
    if (payoffs[:, 1] < 0).any():
        raise InputError("transitions lists a negative cost.")
    _, first, group = np.unique(triple, return_index=True, return_inverse=True)
    where = triple, np.arange(len(triple)) - first[group]  # a triple's outcomes lie together

    def padded(values: np.ndarray, dtype: type) -> np.ndarray:
        table = np.zeros((*shape, *values.shape[1:]), dtype)
        table[where] = values
        return table

    order = [graph.agents.index(str(agent)) for agent in subject.env.possible_agents]
    seen = [episode_observations(subject, graph, agent) for agent in order]
    masks = [_masks(subject, graph, agent) for agent in order]
    starts = np.flatnonzero(graph.start)
    tables = Tables(
        starts=starts.astype(np.int32),
        start_ends=_ends(graph.start[starts]),
        target=padded(target, np.int32),
        ends=_ends(padded(probability, np.float64)),
        payoffs=padded(payoffs[..., order], np.float32),
        terminal=graph.terminal,
        vectors=tuple(each.vectors for each in seen),
        rows=tuple(each.number for each in seen),
        masks=tuple(masks),
    )
    _require_same_play(subject, graph, tables)
    return tables


class TableGame(Game):
    """The tables may be traced, so that a program takes them as data and stays small."""

    def __init__(
        self, tables: Tables, graph: Graph, agents: tuple[str, ...], layout: Layout | None = None
    ) -> None:
        """`agents` is the game's own order of the graph's. A `layout` has the rows as its ids."""
        self.layout = layout
        self.tables, self.agents, self.horizon = tables, agents, graph.layers - 1
        counts, order = graph.action_counts, list(map(graph.agents.index, agents))
        self.num_actions, self.joint_actions = tuple(counts[i] for i in order), prod(counts)
        # By agent, what its action adds to the joint one. The focal agent's runs slowest.
        self.strides = np.array([prod(counts[1 : i or None]) for i in order], np.int32)

    def reset(self, key: jax.Array) -> Position:
        starts = self.tables.starts
        first = _drawn(self.tables.start_ends, random_words(key)) if len(starts) > 1 else 0
        return Position(lookup(starts, first), jnp.int32(self.horizon), jnp.int32(0))

    def draw(self, key: jax.Array) -> jax.Array:
        return random_words(key)

    def step(self, state: Position, actions: jax.Array, chance: jax.Array) -> Step:
        # The team reports an action that is out of range, but only after the rollout.
        tables, actions = self.tables, actions.clip(0, np.array(self.num_actions, np.int32) - 1)
        triple = state.state * self.joint_actions + (actions * self.strides).sum(dtype=jnp.int32)
        where = triple, _drawn(lookup(tables.ends, triple), chance)
        after = Position(lookup(tables.target, where), state.steps_left - 1, triple)
        rewards, costs = lookup(tables.payoffs, where)
        terminated = lookup(tables.terminal, after.state) | (after.steps_left == 0)
        return Step(after, jnp.zeros(0, bool), terminated, rewards, costs=costs)

    def observe(self, state: Position, agent: int) -> jax.Array | Features:
        row = lookup(self.tables.rows[agent], (state.steps_left, state.state))
        vector = lookup(self.tables.vectors[agent], row)
        return Features.plain(vector)._replace(id=row) if self.layout else vector

    def action_mask(self, state: Position, agent: int) -> jax.Array | None:
        return lookup(self.tables.masks[agent], state.state)


@seeded_globals()
def _require_same_play(subject: Subject, graph: Graph, tables: Tables) -> None:
    """Refuses tables that differ from what the game lists and shows along random episodes.

    Rules that read the game's attributes, or draw random numbers, give other answers in play.
    """
    env: Any = subject.env
    agents, random = list(env.possible_agents), Random(0)
    players = {player.agent: player for player in subject.players}
    state, steps_left, seen = graph.sink, 0, {}

    def require(is_same: Any, rule: str) -> None:
        if not is_same:
            raise InputError(
                f"In {graph.describe(state)}, {rule} gives another answer in play than when the "
                "game is listed. It must depend on its arguments alone."
            )

    for trial in range(_TRIAL_STEPS):
        if not steps_left or not env.agents:
            seen, _ = env.reset(seed=trial)
            state, steps_left = graph.find(subject.state()), graph.layers - 1
            require(graph.start[state], "the start")
        for agent, vectors, rows in zip(agents, tables.vectors, tables.rows, strict=True):
            vector = players[agent].spaces.observe(seen[agent], {}, final=True).vector
            require(np.array_equal(vector, vectors[rows[steps_left, state]]), "observe_state")

        masks = graph.allowed[state], graph.others_allowed[state]
        action, others = (int(random.choice(np.flatnonzero(mask))) for mask in masks)
        rest = np.unravel_index(others, subject.counts[1:], order="F")
        actions = subject.actions([action, *map(int, rest)])
        actions = {agent: actions[agent] for agent in agents}
        triple = np.ravel_multi_index((state, action, others), graph.weight.shape[:3])
        listed = [each for each in env.transitions(subject.state(), actions) or () if each[0] > 0]
        own = triple, slice(len(listed))
        targets = [graph.find(to, costs[subject.focal.agent] > 0) for _, to, _, costs, _ in listed]
        require(targets and np.array_equal(targets, tables.target[own]), "transitions")
        payoffs = [[[each[a] for a in agents] for each in outcome[2:4]] for outcome in listed]
        require(np.array_equal(np.array(payoffs, np.float32), tables.payoffs[own]), "transitions")
        ends = _ends(np.array([each[0] for each in listed], float)).view(np.float64)
        require(np.allclose(ends, tables.ends[own].view(np.float64), 1e-12, 0), "transitions")

        seen, *_, infos = env.step(actions)
        reached, steps_left = graph.find(subject.state(), subject.violated(infos)), steps_left - 1
        is_over = graph.terminal[reached] or not steps_left
        require(reached in targets and is_over != bool(env.agents), "transitions")
        state = reached


def _masks(subject: Subject, graph: Graph, agent: int) -> np.ndarray | None:
    """bool[state, action], once the game's masks are seen to allow just what has outcomes."""
    player, states = subject.players[agent], graph.states
    listed = opponent_mask(graph, agent) if agent else graph.allowed
    assert states is not None
    first = subject.method("observe_state")(
        states[int(graph.start.argmax())], graph.horizon, player.agent
    )
    if player.spaces.mask(first, {}) is not None:
        raise InputError(f"{player.agent}'s mask is part of its observation, not action_mask's.")
    mask_of, has_mask = subject.declared("action_mask"), set()
    for state in np.flatnonzero(graph.visited).tolist():
        mask = mask_of(states[state], player.agent) if mask_of else None
        has_mask.add(mask is not None)
        if len(has_mask) > 1 or not np.array_equal(listed[state], player.allowed(_flags(mask))):
            raise InputError(
                f"In {graph.describe(state)}, {player.agent}'s action_mask does not allow just "
                "the actions for which transitions lists outcomes."
            )
    return listed if True in has_mask else None


def _flags(mask: Any) -> np.ndarray | None:
    return None if mask is None else np.ravel(mask) != 0


def _ends(probabilities: np.ndarray) -> np.ndarray:
    """Cumulative sums, whose last is exactly 1, so that no draw reaches the padding."""
    ends = probabilities.cumsum(-1)
    return host_words(np.divide(ends, ends[..., -1:], out=np.ones_like(ends), where=ends > 0))


@in_float64
def _drawn(ends: jax.Array, chance: jax.Array) -> jax.Array:
    return (from_words(ends) <= uniform(chance)).sum(dtype=jnp.int32)
