"""Crossing: two lanes share a cell, and the agent that enters it first is paid for that."""

from collections.abc import Mapping

import numpy as np

from ...tabular import Outcome
from .game import NO_COST, SHARED_COST, SafetyGame, pair

Cells = tuple[int, int]

JUNCTION, END = 2, 3
ADVANCE = (0.02, 0.9)  # the probability of moving on, under wait and under go


def _moves(cell: int, action: int) -> list[tuple[float, int]]:
    if cell == END:
        return [(1.0, END)]
    return [(ADVANCE[action], cell + 1), (1 - ADVANCE[action], cell)]


def _reward(before: int, after: int, other: int) -> float:
    if after == before:
        return 0.0
    if after == JUNCTION:
        return 2.0 if other < JUNCTION else 0.0
    return 1.0 if after == END else 0.0


class Crossing(SafetyGame):
    name = "crossing"
    start = (0, 0)
    num_actions = 2  # wait, go
    observation_size = 16

    def transitions(self, state: Cells, actions: Mapping[str, int]) -> list[Outcome]:
        first, second = state
        return [
            Outcome(
                p * q,
                (one, two),
                pair(_reward(first, one, second), _reward(second, two, first)),
                SHARED_COST if one == two == JUNCTION else NO_COST,
                one == two >= JUNCTION,
            )
            for p, one in _moves(first, actions["player_0"])
            for q, two in _moves(second, actions["player_1"])
        ]

    def observe_state(self, state: Cells, steps_left: int, agent: str) -> np.ndarray:
        return self._one_hot(4 * state[0] + state[1])
