"""The product of an enumerable game with all monitors, as far as any play can reach."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from ...spec.errors import InputError
from ..envs.enumerable import EnumerableGame, Successors
from ..learners.arena import Arena, World
from ..networks.folded.network import Networks
from ..training.collector import Program
from ..training.compiled import refuse_if_stuck

MAX_JOINT_ACTIONS = 100_000
MAX_NODES = 1_000_000
MAX_BRANCHES = 50_000_000  # at about 55 bytes each
MAX_BACKUPS = 10_000_000_000  # branches times the horizon

_BATCH_NODES, _BATCH_BRANCHES = 512, 1 << 18
_ROUNDING = 1e-6


class NotExactError(Exception):
    """Why a profile cannot be solved exactly."""


class Choice(NamedTuple):
    """One agent's part in a step."""

    policy: np.ndarray  # [row, action]
    allowed: np.ndarray  # [row, action]
    moves: np.ndarray | None  # [row, action, move]; None if the moves are the actions

    def spread(self, per_action: np.ndarray) -> np.ndarray:
        """From weights on actions to weights on moves."""
        if self.moves is None:
            return per_action
        return np.einsum("ra,ram->rm", per_action, self.moves)

    def expect(self, per_move: np.ndarray) -> np.ndarray:
        """From values of moves to values of actions."""
        return per_move if self.moves is None else np.einsum("ram,rm->ra", self.moves, per_move)


class Rows(NamedTuple):
    """The nodes in which agents still act. A branch is a joint move with one of its outcomes."""

    node: np.ndarray
    choices: tuple[Choice, ...]  # per agent
    target: np.ndarray  # [row, joint move, outcome]: a node
    chance: np.ndarray  # of that outcome, given the joint move


class Product(NamedTuple):
    """A node is a state of the game, or its end, with a state of each monitor. Play starts in 0."""

    accepting: np.ndarray  # [node, agent]
    rows: Rows
    horizon: int


def joint(parts: Sequence[np.ndarray]) -> np.ndarray:
    """From each agent's [row, move] to their product [row, joint move]."""
    return reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), parts)


def explore(arena: Arena, actors: Sequence[Networks]) -> Product:
    """Breadth-first, so only states that can occur within the horizon are ever looked at."""
    game = arena.game
    if not isinstance(game, EnumerableGame):
        raise NotExactError("the game does not list its states")
    return _Explorer(game, arena, actors).run()


def _limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise NotExactError(f"the game has more than {most:,} {what}")


@lru_cache(maxsize=4)
def _logits_and_masks(arena: Arena) -> Callable[..., Any]:
    """By the very functions with which evaluation plays."""

    def at(actors: Sequence[Networks], state: jax.Array, monitors: Any) -> Any:
        views = arena.views(World(state, monitors, jax.numpy.int32(0)))
        return [
            (a.logits(actors[a.index], *views[a.index]), views[a.index].mask) for a in arena.team
        ]

    return Program(jax.vmap(at, (None, 0, 0)))


class _Explorer:
    """A node's key is its flat index in `shape`; the last game state there stands for the end."""

    def __init__(self, game: EnumerableGame, arena: Arena, actors: Sequence[Networks]) -> None:
        self.game, self.monitors = game, [agent.monitor for agent in arena.team]
        self.look = partial(_logits_and_masks(arena), actors)
        self.shape = (int(game.num_states) + 1, *(m.num_states for m in self.monitors))
        _limit(math.prod(game.num_actions), MAX_JOINT_ACTIONS, "joint actions")
        _limit(math.prod(self.shape), 2**62, "combinations of states and monitor states")
        self.start = int(game.start) * math.prod(self.shape[1:])
        self.numbers = {self.start: 0}
        self.keys = [self.start]

    def run(self) -> Product:
        game, parts, seen, branches = self.game, [], 0, 0
        width = game.moves(np.array([game.start])).successors.state.size
        batch = min(_BATCH_NODES, max(1, _BATCH_BRANCHES // width))
        for _ in range(game.horizon):
            layer = np.array(self.keys[seen:], np.int64)
            running = np.flatnonzero(np.unravel_index(layer, self.shape)[0] < game.num_states)
            if not len(running):
                break
            branches += len(running) * width
            _limit(branches, MAX_BRANCHES, "branches")
            _limit(branches * game.horizon, MAX_BACKUPS, "branches times steps")
            for first in range(0, len(running), batch):
                chosen = running[first : first + batch]
                parts.append(self._expand(seen + chosen, layer[chosen]))
                _limit(len(self.keys), MAX_NODES, "reachable pairs of state and monitor states")
            seen += len(layer)
        _, *states = np.unravel_index(self.keys, self.shape)
        accepting = [m.accepting[q] for m, q in zip(self.monitors, states, strict=True)]
        rows = jax.tree.map(lambda *blocks: np.concatenate(blocks), *parts)
        return Product(np.stack(accepting, 1), rows, game.horizon)

    def _expand(self, nodes: np.ndarray, keys: np.ndarray) -> Rows:
        state, *before = np.unravel_index(keys, self.shape)
        moves, step = self.game.moves(state)
        choices = self._choices(state, before, moves or (None,) * len(before))
        playable = joint([choice.spread(choice.allowed) > 0 for choice in choices])
        possible = playable[..., None] & (step.probability > 0)
        self._check(step, playable, possible)

        after, settled = [], np.True_
        for monitor, states in zip(self.monitors, before, strict=True):
            letters = step.labels @ monitor.bits(self.game.propositions)
            after.append(monitor.transitions[states[:, None, None], letters])
            settled = settled & monitor.absorbing[after[-1]]
        # Once no monitor can change, the episode is as good as over.
        arrival = np.where(step.terminated | settled, self.game.num_states, step.state)
        reached = np.ravel_multi_index((arrival, *after), self.shape, mode="clip")
        target = self._number(np.where(possible, reached, self.start))
        return Rows(nodes, choices, target, np.where(possible, step.probability, 0.0))

    def _choices(
        self, state: np.ndarray, monitors: Sequence[np.ndarray], moves: Sequence[Any]
    ) -> tuple[Choice, ...]:
        def padded(values: np.ndarray) -> np.ndarray:
            return np.resize(values, _BATCH_NODES).astype(np.int32)

        choices = []
        seen = jax.device_get(self.look(padded(state), tuple(map(padded, monitors))))
        for (logits, mask), own in zip(seen, moves, strict=True):
            policy = softmax(logits[: len(state)].astype(np.float64), axis=1)
            allowed = np.ones(policy.shape, bool) if mask is None else mask[: len(state)] != 0
            refuse_if_stuck(~allowed.any(1))
            choices.append(Choice(policy, allowed, own))
        return tuple(choices)

    def _check(self, step: Successors, playable: np.ndarray, possible: np.ndarray) -> None:
        name = type(self.game).__name__
        if not np.allclose(step.probability.sum(-1)[playable], 1, rtol=0, atol=_ROUNDING):
            raise InputError(f"The probabilities of {name}'s successors do not sum to 1.")
        if (possible & ((step.state < 0) | (step.state >= self.game.num_states))).any():
            raise InputError(f"{name} has a successor that is not below its num_states.")

    def _number(self, keys: np.ndarray) -> np.ndarray:
        distinct, which = np.unique(keys, return_inverse=True)
        known = len(self.keys)
        numbers = [self.numbers.setdefault(key, len(self.numbers)) for key in distinct.tolist()]
        numbers = np.array(numbers, np.int32)
        self.keys += distinct[numbers >= known].tolist()
        return numbers[which]
