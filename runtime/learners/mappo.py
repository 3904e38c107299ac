"""MAPPO (Yu et al., 2022): PPO in which the critic sees more than the actor does."""

from ...spec.settings import Mappo
from .ppo import PPO


class MAPPO(PPO):
    """The critic reads the agent's own input and then its `context`. The actor reads no context."""

    Settings = Mappo
    centralised = True
    takes_features = False
