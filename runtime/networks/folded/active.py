"""The part of a wide first layer that one rollout exercises.

Dense features that stay the same through a rollout act as a bias. Sparse features that never occur
in it get no gradient, so Adam's steps on their rows can be taken all at once.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ...envs.wrappers.monitor import lookup
from ...learners.agent import Agent
from .inputs import Inputs
from .network import Networks

_WIDE = 384  # features of either block; for fewer, this gains nothing
_MAX_STEPS = 64  # Adam's skipped steps are unrolled
_VARYING_SHARE, _OCCURRING_SHARE = 0.25, 0.2


def pays_off(agent: Agent) -> bool:
    steps = agent.training.epochs * agent.training.minibatches
    return min(agent.layout.dense_size, agent.layout.sparse_size) >= _WIDE and steps <= _MAX_STEPS


class Focus(NamedTuple):
    inputs: Inputs  # changes from the first observation, and slots that count among `rows`
    first: jax.Array  # that observation's dense block
    columns: jax.Array  # of the dense block
    rows: jax.Array  # of the sparse block, padded with an index past its end
    fits: jax.Array  # whether those two have room for all that they must hold

    @classmethod
    def on(cls, agent: Agent, inputs: Inputs) -> "Focus":
        dense, slot, value, _ = inputs.observations
        change, size = dense - dense[0], agent.layout.sparse_size
        varies = (change != 0).any(0)
        columns = jnp.argsort(~varies)[: int(_VARYING_SHARE * len(varies))]
        occurs = jnp.zeros(size, int).at[slot].max(jnp.where(value != 0, 1, 0))
        rows = jnp.flatnonzero(occurs, size=int(_OCCURRING_SHARE * size), fill_value=size)
        rank = (jnp.cumsum(occurs) - 1).clip(0, len(rows) - 1)
        narrow = inputs.observations._replace(dense=change[:, columns], slot=lookup(rank, slot))
        fits = (varies.sum() <= len(columns)) & (occurs.sum() <= len(rows))
        return cls(inputs._replace(observations=narrow), dense[0], columns, rows, fits)

    def narrow(self, networks: Networks) -> Networks:
        constant = jnp.matmul(self.first, networks.dense, precision="highest")
        dense, monitor = lookup(networks.dense, self.columns), networks.monitor.at[-1].add(constant)
        return networks._replace(dense=dense, monitor=monitor)

    def take(self, table: Any) -> jax.Array:
        return jnp.asarray(table).at[self.rows].get(mode="clip")

    def put(self, table: jax.Array, part: jax.Array) -> jax.Array:
        return table.at[self.rows].set(part, mode="drop")
