"""MAPPO (Yu et al., 2022): PPO in which the critic sees more than the actor does."""

from ...spec.settings import Mappo
from .ppo import PPO
from .protocol import Agent


class MAPPO(PPO):
    """The critic reads the agent's own input and then its `context`. The actor reads no context."""

    Settings = Mappo
    centralised = True
    takes_features = False

    def __init__(self, settings: Mappo, agent: Agent) -> None:
        super().__init__(settings, agent)
        # As in the paper, where a large error of the critic does not shorten the actor's step.
        self.networks.clips_jointly = False
