"""The product of an enumerable game with all monitors, as far as any play can reach."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from ...spec.errors import InputError
from ..envs.enumerable import EnumerableGame
from ..envs.game import Game
from ..envs.monitor import Monitor
from ..envs.transitions import StateIndex, Transitions, search

MAX_JOINT_ACTIONS = 100_000
MAX_NODES = 1_000_000
MAX_BRANCHES = 50_000_000  # at about 55 bytes each
MAX_BACKUPS = 10_000_000_000  # branches times the horizon

_BATCH_NODES, _BATCH_BRANCHES = 512, 1 << 18

# From game states, int[n], and each agent's monitor states, int[n], to each agent's logits,
# float[n, action], with its mask, bool[n, action], or None if it may take every action.
Policies = Callable[
    [np.ndarray, Sequence[np.ndarray]], Sequence[tuple[np.ndarray, np.ndarray | None]]
]


class NotExactError(Exception):
    """Why a profile cannot be solved exactly."""


class NodePolicy(NamedTuple):
    """How one agent acts at each decision node, and which moves its actions become."""

    probability: np.ndarray  # float[decision, action]
    allowed: np.ndarray  # bool[decision, action]
    moves: np.ndarray | None  # float[decision, action, move]; None if the moves are the actions

    def move_weights(self, action_weights: np.ndarray) -> np.ndarray:
        """The weights [decision, move] that follow from weights [decision, action]."""
        if self.moves is None:
            return action_weights
        return np.einsum("ra,ram->rm", action_weights, self.moves)

    def action_values(self, move_values: np.ndarray) -> np.ndarray:
        """The expected values [decision, action], given values [decision, move]."""
        if self.moves is None:
            return move_values
        return np.einsum("ram,rm->ra", self.moves, move_values)


class Decisions(NamedTuple):
    """The nodes in which agents still act. A branch is a joint move with one of its outcomes."""

    node: np.ndarray  # int[decision]
    state: tuple[np.ndarray, ...]  # int[decision]: the game's, and then each monitor's
    policies: tuple[NodePolicy, ...]  # per agent
    target: np.ndarray  # int[decision, joint move, outcome]: the node reached
    chance: np.ndarray  # float, of the same shape: its probability, given the joint move


class Product(NamedTuple):
    """A node is a state of the game, or its end, with a state of each monitor. Play starts in 0."""

    accepting: np.ndarray  # bool[node, agent]
    decisions: Decisions
    horizon: int


def joint(parts: Sequence[np.ndarray]) -> np.ndarray:
    """From each agent's [decision, move] to their outer product [decision, joint move]."""
    return reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), parts)


def explore(game: Game, monitors: Sequence[Monitor], policies: Policies) -> Product:
    """The product of a game with one monitor per agent. Raises NotExactError past a limit."""
    if not isinstance(game, EnumerableGame):
        raise NotExactError("the game does not list its states")
    listed, index, batches = _ProductGame(game, monitors, policies), StateIndex(), []
    for nodes, step in search(listed, index):
        state, played, possible = step.extras
        target, chance = np.zeros(possible.shape, np.int32), np.zeros(possible.shape)
        target[possible], chance[possible] = step.target, step.probability
        batches.append(Decisions(nodes, state, played, target, chance))
    _, *states = np.unravel_index(index.states, listed.shape)
    accepting = [monitor.accepting[q] for monitor, q in zip(monitors, states, strict=True)]
    decisions = jax.tree.map(lambda *blocks: np.concatenate(blocks), *batches)
    return Product(np.stack(accepting, 1), decisions, game.horizon)


def played_by(product: Product, policies: Policies) -> Product:
    """The same product under other policies. Its nodes are those of any allowed play."""
    decisions = product.decisions
    outputs = policies(decisions.state[0], decisions.state[1:])
    pairs = zip(outputs, decisions.policies, strict=True)
    played = tuple(_policy(*output, old.moves) for output, old in pairs)
    return product._replace(decisions=decisions._replace(policies=played))


class _ProductGame:
    """A `ListedGame` whose states are flat indices into `shape`, and whose actions are moves.

    The axes of `shape` are the game's states, with one more for the end, and each monitor's.
    """

    def __init__(
        self, game: EnumerableGame, monitors: Sequence[Monitor], policies: Policies
    ) -> None:
        self.game, self.monitors, self.policies = game, monitors, policies
        self.shape = (int(game.num_states) + 1, *(monitor.num_states for monitor in monitors))
        _limit(math.prod(game.num_actions), MAX_JOINT_ACTIONS, "joint actions")
        _limit(math.prod(self.shape), 2**62, "combinations of states and monitor states")
        self.stride = math.prod(self.shape[1:])
        self.starts = {int(game.start) * self.stride: 1.0}
        self.horizon: int | None = game.horizon
        self.branches = game.moves(np.array([game.start])).successors.state.size  # of one node
        self.batch_size = min(_BATCH_NODES, max(1, _BATCH_BRANCHES // self.branches))

    def transitions(self, states: list[int]) -> Transitions:
        """The extras: the states' parts, the policies, and the branches that can happen."""
        game, (state, *before) = self.game, np.unravel_index(states, self.shape)
        moves, step = game.moves(state)
        outputs = zip(self.policies(state, before), moves or [None] * len(before), strict=True)
        played = tuple(_policy(*output, own) for output, own in outputs)
        playable = joint([each.move_weights(each.allowed) > 0 for each in played])
        possible = playable[..., None] & (step.probability > 0)
        if (possible & ((step.state < 0) | (step.state >= game.num_states))).any():
            name = type(game).__name__
            raise InputError(f"{name} has a successor that is not below its num_states.")

        after, settled = [], np.True_
        for monitor, current in zip(self.monitors, before, strict=True):
            letters = step.labels @ monitor.bits(game.propositions)
            after.append(monitor.transitions[current[:, None, None], letters])
            settled = settled & monitor.absorbing[after[-1]]
        ended = step.terminated | settled  # once no monitor can change, the rest is of no account
        arrival = np.where(ended, game.num_states, step.state)
        target = np.ravel_multi_index((arrival, *after), self.shape, mode="clip")
        listed = playable[..., None] & (step.probability != 0)
        origin = np.flatnonzero(listed) // listed.shape[-1]
        outcomes = (x[listed] for x in np.broadcast_arrays(step.probability, target, ended))
        return Transitions(playable, origin, *outcomes, extras=((state, *before), played, possible))

    def check_size(self, found: int, expanded: int) -> None:
        _limit(found, MAX_NODES, "reachable pairs of state and monitor states")
        _limit(expanded * self.branches, MAX_BRANCHES, "branches")
        _limit(expanded * self.branches * self.game.horizon, MAX_BACKUPS, "branches times steps")

    def describe(self, state: int, joint_action: int) -> str:
        name = type(self.game).__name__
        return f"{name}'s state {state // self.stride}, joint move {joint_action}"


def _policy(logits: np.ndarray, mask: np.ndarray | None, moves: np.ndarray | None) -> NodePolicy:
    allowed = np.ones(logits.shape, bool) if mask is None else mask != 0
    if not allowed.any(1).all():
        raise InputError("The game's action mask allows no action in a running episode.")
    probability = softmax(np.where(allowed, logits.astype(np.float64), -np.inf), axis=1)
    return NodePolicy(probability, allowed, moves)


def _limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise NotExactError(f"the game has more than {most:,} {what}")
