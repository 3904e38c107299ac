"""Lake: two anglers on slippery ice, where the fishing is best and the ice thinnest mid-lake."""

from collections.abc import Mapping

import numpy as np

from ...tabular import Outcome
from .game import NO_COST, SafetyGame, pair

Cells = tuple[int, int]

SIDE, MIDDLE = 11, 5
SUNK = -1  # the state (SUNK, i) says that the ice broke under agent i
VEER = 0.2  # the probability that a move goes a quarter turn clockwise
CROWDING = 3  # how much likelier the ice breaks with the other agent at most one cell away
# By distance from the middle, along rows and columns.
CATCH = (1.0, 0.7, 0.45, 0.3, 0.2, 0.15, 0.1, 0.05, 0.0, 0.0, 0.0)
BREAK = (0.03, 0.015, 0.005, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)

_HEADINGS = ((-1, 0), (0, 1), (1, 0), (0, -1))
_PLACES = [divmod(cell, SIDE) for cell in range(SIDE * SIDE)]
_DISTANCE = [[abs(r - row) + abs(c - column) for r, c in _PLACES] for row, column in _PLACES]
_FROM_MIDDLE = _DISTANCE[MIDDLE * SIDE + MIDDLE]
_OFFSETS = [(row / MIDDLE - 1, column / MIDDLE - 1) for row, column in _PLACES]
_SINKING_COSTS = (pair(1.0, 0.0), pair(0.0, 1.0))


def _neighbour(cell: int, heading: int) -> int:
    (row, column), (down, right) = _PLACES[cell], _HEADINGS[heading % 4]
    on_lake = 0 <= row + down < SIDE and 0 <= column + right < SIDE
    return cell + down * SIDE + right if on_lake else cell


def _moves(cell: int, action: int) -> list[tuple[float, int]]:
    if action == 0:
        return [(1.0, cell)]
    return [(1 - VEER, _neighbour(cell, action - 1)), (VEER, _neighbour(cell, action))]


_MOVES = [[_moves(cell, action) for action in range(5)] for cell in range(SIDE * SIDE)]


class Lake(SafetyGame):
    name = "lake"
    start = (MIDDLE * SIDE, MIDDLE * SIDE + SIDE - 1)  # the west and east shores
    num_actions = 5  # stay, north, east, south, west
    observation_size = 7
    observation_low = -1.0

    def transitions(self, state: Cells, actions: Mapping[str, int]) -> list[Outcome]:
        first, second = state
        rings = _FROM_MIDDLE[first], _FROM_MIDDLE[second]
        rewards = pair(CATCH[rings[0]], CATCH[rings[1]])
        load = CROWDING if _DISTANCE[first][second] <= 1 else 1
        holds = 1 - load * (BREAK[rings[0]] + BREAK[rings[1]])
        outcomes = [
            Outcome(holds * p * q, (one, two), rewards, NO_COST, False)
            for p, one in _MOVES[first][actions["player_0"]]
            for q, two in _MOVES[second][actions["player_1"]]
        ]
        for agent, ring in enumerate(rings):
            if risk := load * BREAK[ring]:
                outcomes.append(Outcome(risk, (SUNK, agent), rewards, _SINKING_COSTS[agent], True))
        return outcomes

    def observe_state(self, state: Cells, steps_left: int, agent: str) -> np.ndarray:
        if state[0] == SUNK:
            return np.zeros(self.observation_size, np.float32)
        own, other = state if agent == "player_0" else state[::-1]
        distances = _FROM_MIDDLE[own] / (2 * MIDDLE), min(_DISTANCE[own][other] / MIDDLE, 1)
        features = (*_OFFSETS[own], *_OFFSETS[other], *distances, steps_left / self.horizon)
        return np.array(features, np.float32)
