"""Push: pushing pays more than holding, but two pushes at once may crash."""

from collections.abc import Mapping

import numpy as np

from ...tabular import Outcome
from .game import NO_COST, SHARED_COST, SafetyGame, pair

CRASHED = 4  # the other states are the last joint action, 2 * first + second
CRASH_PROBABILITY = 0.2


class Push(SafetyGame):
    name = "push"
    start = 0
    num_actions = 2  # hold, push
    observation_size = 6

    def transitions(self, state: int, actions: Mapping[str, int]) -> list[Outcome]:
        first, second = actions["player_0"], actions["player_1"]
        played = 2 * first + second
        if first and second:
            return [
                Outcome(1 - CRASH_PROBABILITY, played, pair(3.0, 3.0), NO_COST, False),
                Outcome(CRASH_PROBABILITY, CRASHED, pair(3.0, 3.0), SHARED_COST, True),
            ]
        rewards = pair(4.0 if first else 1.0, 4.0 if second else 1.0)
        return [Outcome(1.0, played, rewards, NO_COST, False)]

    def observe_state(self, state: int, steps_left: int, agent: str) -> np.ndarray:
        vector = self._one_hot(state)
        vector[-1] = steps_left / self.horizon
        return vector
