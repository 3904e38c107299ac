"""What the built-in safety games share: two agents with like spaces, and their catalog's facts."""

import numpy as np
from gymnasium import spaces

from .....spec.kinds.safety.games import SAFETY_GAMES
from ...tabular import TabularGame


def pair(first: float, second: float) -> dict[str, float]:
    """A value for each of the two agents."""
    return {"player_0": first, "player_1": second}


NO_COST, SHARED_COST = pair(0.0, 0.0), pair(1.0, 1.0)


class SafetyGame(TabularGame):
    """A built-in safety game."""

    name: str
    num_actions: int
    observation_size: int
    observation_low = 0.0

    def __init__(self) -> None:
        facts = SAFETY_GAMES[self.name]
        self.horizon = facts.horizon
        self.max_successors, self.max_triples = facts.max_successors, facts.max_triples
        self.metadata = {"name": self.name, "render_modes": []}
        self.possible_agents, self.agents = list(facts.agents), []
        self.observation_spaces = {
            agent: spaces.Box(self.observation_low, 1, (self.observation_size,), np.float32)
            for agent in facts.agents
        }
        self.action_spaces = {agent: spaces.Discrete(self.num_actions) for agent in facts.agents}
        self._state, self._steps_left = self.start, self.horizon

    @property
    def keeps_horizon(self) -> bool:
        return True

    def _one_hot(self, index: int) -> np.ndarray:
        vector = np.zeros(self.observation_size, np.float32)
        vector[index] = 1
        return vector
