"""Which form an agent's networks take."""

from collections.abc import Mapping

from ..learners.protocol import Agent
from .folded.networks import FoldedNetworks
from .loading import module_class
from .modules import is_recurrent
from .plain import Networks
from .recurrent import RecurrentNetworks


def make_networks(agent: Agent, sizes: Mapping[str, int]) -> Networks:
    """Recurrent ones if the module has a memory, folded ones for Features, and else plain ones."""
    if is_recurrent(module_class(agent.training, agent.base)):
        return RecurrentNetworks(agent, sizes)
    return (FoldedNetworks if agent.layout else Networks)(agent, sizes)
