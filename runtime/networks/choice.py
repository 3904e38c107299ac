"""Which form an agent's networks take."""

from collections.abc import Mapping

from ..learners.protocol import Agent
from .folded.networks import FoldedNetworks
from .plain import Networks


def make_networks(agent: Agent, sizes: Mapping[str, int]) -> Networks:
    """The folded networks for an agent that gets Features, and otherwise the plain ones."""
    return (FoldedNetworks if agent.layout else Networks)(agent, sizes)
