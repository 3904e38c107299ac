"""The base of our own PettingZoo environments."""

from gymnasium import spaces
from pettingzoo import ParallelEnv


class FixedSpacesEnv(ParallelEnv):
    """PettingZoo's own accessors read the same dictionaries, but warn at every call."""

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]
