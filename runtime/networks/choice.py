"""Which form an agent's networks take."""

from collections.abc import Mapping

from ..learners.protocol import Agent
from ..training.program import on_cpu
from .dense import DenseNetworks, suits_matrix_library
from .folded.networks import FoldedNetworks
from .loading import module_class
from .modules import is_recurrent
from .plain import Networks
from .recurrent import RecurrentNetworks


def make_networks(agent: Agent, sizes: Mapping[str, int]) -> Networks:
    """Recurrent ones for a module with a memory; else plain ones, unless a faster form fits."""
    if is_recurrent(module_class(agent.training, agent.base)):
        return RecurrentNetworks(agent, sizes)
    if agent.layout:
        return FoldedNetworks(agent, sizes)
    is_dense = agent.training.network == "mlp" and on_cpu() and suits_matrix_library(agent)
    return (DenseNetworks if is_dense else Networks)(agent, sizes)
