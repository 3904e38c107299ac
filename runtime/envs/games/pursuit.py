"""Pursuit: a guard (player_0) and one or two intruders on a slippery 9 x 9 grid.

The agents' cells are the whole state, as the digits of one integer. No history is needed: an
episode ends one step after a collision or a goal, so both can be read from the state being left.
"""

from itertools import combinations
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from ..enumerable import EnumerableGame, Moves, Successors
from ..features import Features, Layout
from ..game import Step
from . import canvas
from .chance import below
from .fields import numbered

_MAP = np.array(
    [
        list(row)
        for row in (
            "#########",
            "#.1...2.#",
            "#.......#",
            "#.......#",
            "##.###.##",
            "#ggg0ggg#",
            "#ggggggg#",
            "#ggggggg#",
            "#########",
        )
    ]
)
WALLS = _MAP == "#"
GOAL = np.isin(_MAP, ["g", "0"])
CELLS = np.argwhere(~WALLS)  # the (row, column) of each cell number
SLIP = 0.1
_MOVES = np.array([(0, -1), (0, 1), (-1, 0), (1, 0), (0, 0)])  # left, right, up, down, stay
_TICKETS = 120  # every probability of a move is a whole number of 120ths


def _move_distribution() -> tuple[np.ndarray, np.ndarray]:
    """One agent's destination[cell, move] and probability[cell, action, move]."""
    own = np.arange(len(CELLS))
    numbers = np.full(_MAP.shape, -1)
    numbers[~WALLS] = own
    targets = CELLS[:, None] + _MOVES
    destination = numbers[targets[..., 0], targets[..., 1]]
    destination = np.where(destination < 0, own[:, None], destination)
    exits = destination != own[:, None]
    slipped = exits / exits.sum(axis=1, keepdims=True)
    return destination, (1 - SLIP) * np.eye(len(_MOVES)) + SLIP * slipped[:, None]


DESTINATION, PROBABILITY = _move_distribution()
# Each destination holds tickets in proportion to its probability; a step draws one per agent.
_LOTTERY = np.repeat(
    np.broadcast_to(DESTINATION[:, None], PROBABILITY.shape).astype(np.int8),
    np.rint(PROBABILITY * _TICKETS).astype(int).ravel(),
).reshape(len(CELLS), len(_MOVES), _TICKETS)


def _conclude(before: Any, after: Any) -> tuple[Any, Any]:
    """A step's labels and termination, from the events of the two states (NumPy or JAX)."""
    sticky = np.array([True, False, False])
    return after | (before & sticky), before[..., 0] | before[..., 1]


def _combine(operation: np.ufunc, parts: np.ndarray) -> np.ndarray:
    """From parts[..., agent, move] to one value [..., joint move]."""
    joint, *others = np.moveaxis(parts, -2, 0)
    for part in others:
        joint = operation(joint[..., None], part[..., None, :]).reshape(*part.shape[:-1], -1)
    return joint


class Pursuit(EnumerableGame):
    propositions = ("collision_ever", "goal_reached", "guard_intruder_collision")
    horizon = 100

    def __init__(self, num_agents: int) -> None:
        self.agents = tuple(f"player_{i}" for i in range(num_agents))
        self.num_actions = (len(_MOVES),) * num_agents
        self.num_states = len(CELLS) ** num_agents
        self._places = len(CELLS) ** np.arange(num_agents)[::-1]
        self.start = self.state_at([np.argwhere(str(i) == _MAP)[0] for i in range(num_agents)])
        self._events = self._list_events()
        self.layout, self._slots = self._lay_out()

    def cells(self, state: Any) -> Any:
        """The agents' cell numbers, along a new last axis."""
        return state[..., None] // self._places % len(CELLS)

    def state_at(self, positions: ArrayLike) -> int:
        """The state with each agent on its (row, column)."""
        cells = [CELLS.tolist().index(position) for position in np.asarray(positions).tolist()]
        return int(self._places @ cells)

    def draw(self, key: jax.Array) -> jax.Array:
        return below(jax.random.bits(key, (len(self.agents),)), _TICKETS)

    def step(self, state: jax.Array, actions: jax.Array, chance: jax.Array) -> Step:
        cells = jnp.asarray(_LOTTERY)[self.cells(state), actions, chance].astype(jnp.int32)
        after = (cells * self._places).sum()
        events = jnp.asarray(self._events)
        return Step(after, *_conclude(events[state], events[after]))

    def successors(self, state: ArrayLike, actions: ArrayLike) -> Successors:
        state = np.asarray(state)
        cells, actions = np.broadcast_arrays(self.cells(state), actions)
        probability = _combine(np.multiply, PROBABILITY[cells, actions])
        return self._arrivals(state, cells)._replace(probability=probability)

    def moves(self, states: np.ndarray) -> Moves:
        """Each agent slips on its own, and where all of them land then decides the step."""
        cells = self.cells(states)
        arrivals = Successors(*(part[:, :, None] for part in self._arrivals(states, cells)))
        return Moves(tuple(PROBABILITY[cells.T]), arrivals)

    def observe(self, state: jax.Array, agent: int) -> Features:
        index = jnp.asarray(self._slots)[np.arange(len(self.agents)), self.cells(state)]
        return Features(jnp.ones(1), index, jnp.ones(len(self.agents)), state)

    def render(self, state: jax.Array) -> np.ndarray:
        picture = canvas.Canvas(*_MAP.shape, tile=28)
        picture.fill(WALLS, canvas.WALL)
        picture.fill(GOAL, "#dbe8c8")
        for agent, cell in enumerate(np.flatnonzero(~WALLS)[self.cells(np.asarray(state))]):
            # Later agents are smaller, so that all show in a collision.
            picture.disc(cell, canvas.PLAYERS[agent], size=0.9 - 0.2 * agent)
        return picture.pixels()

    def _arrivals(self, state: np.ndarray, cells: np.ndarray) -> Successors:
        """Where each joint move leads, with certainty."""
        after = _combine(np.add, DESTINATION[cells] * self._places[:, None])
        labels, terminated = _conclude(self._events[state[..., None]], self._events[after])
        ends = np.broadcast_to(terminated, after.shape)
        return Successors(after, np.ones(after.shape), labels, ends)

    def _list_events(self) -> np.ndarray:
        """For every state: any collision, an intruder in the goal, the guard on an intruder."""
        cells = self.cells(np.arange(self.num_states))
        guard, intruders = cells[:, :1], cells[:, 1:]
        collision = np.any([a == b for a, b in combinations(cells.T, 2)], axis=0)
        goal = GOAL[~WALLS][intruders].any(axis=1)
        return np.stack([collision, goal, (guard == intruders).any(axis=1)], axis=1)

    def _lay_out(self) -> tuple[Layout, np.ndarray]:
        """The layout, and each agent's slot index by cell. Walls and goal show a constant 1."""
        intruder_range = ~GOAL[~WALLS]
        for _ in ("the step into the goal", "the extra step"):
            intruder_range[DESTINATION[intruder_range]] = True
        visited = np.array([np.ones(len(CELLS), bool)] + [intruder_range] * (len(self.agents) - 1))
        slots = numbered(visited.ravel()).reshape(visited.shape)
        source = np.full((*_MAP.shape, 2 + len(self.agents)), -1)
        source[WALLS, 0] = source[GOAL, 1] = 0
        source[~WALLS, 2:] = np.where(visited, 1 + slots, -1).T
        return Layout(source.ravel(), 1, int(visited.sum()), self.num_states), slots.clip(0)


def pursuit_2() -> Pursuit:
    return Pursuit(2)


def pursuit_3() -> Pursuit:
    return Pursuit(3)
