"""The part of a wide first layer that one rollout exercises.

Dense features that stay the same through a rollout act as a bias. Sparse features that never occur
in it get no gradient, so Adam's steps on their rows can be taken all at once.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ...envs.features import Layout
from ...trees import lookup
from ..plain import InputTable
from .module import FIRST
from .weights import Folded

_WIDE = 384  # features of either block; for fewer, this gains nothing
_MAX_STEPS = 64  # Adam's skipped steps are unrolled
_VARYING_SHARE, _OCCURRING_SHARE = 0.25, 0.2


def pays_off(layout: Layout, optimiser_steps: int) -> bool:
    return min(layout.dense_size, layout.sparse_size) >= _WIDE and optimiser_steps <= _MAX_STEPS


class ActiveFeatures(NamedTuple):
    table: InputTable  # changes from the first observation, and slots that count among `rows`
    first: jax.Array  # that observation's dense block
    columns: jax.Array  # of the dense block
    rows: jax.Array  # of the sparse block, padded with an index past its end
    fits: jax.Array  # whether those two have room for all that they must hold

    @classmethod
    def of(cls, table: InputTable, layout: Layout) -> "ActiveFeatures":
        dense, slot, value, _ = table.observations
        change, size = dense - dense[0], layout.sparse_size
        varies = (change != 0).any(0)
        columns = jnp.argsort(~varies)[: int(_VARYING_SHARE * len(varies))]
        occurs = jnp.zeros(size, int).at[slot].max(jnp.where(value != 0, 1, 0))
        rows = jnp.flatnonzero(occurs, size=int(_OCCURRING_SHARE * size), fill_value=size)
        rank = (jnp.cumsum(occurs) - 1).clip(0, len(rows) - 1)
        narrow = table.observations._replace(dense=change[:, columns], slot=lookup(rank, slot))
        fits = (varies.sum() <= len(columns)) & (occurs.sum() <= len(rows))
        return cls(table._replace(observations=narrow), dense[0], columns, rows, fits)

    def narrow(self, folded: Folded) -> Folded:
        """Weights that give the same outputs from the narrow table."""
        first = folded[FIRST]
        constant = jnp.matmul(self.first, first["dense"], precision="highest")
        dense, monitor = lookup(first["dense"], self.columns), first["monitor"].at[-1].add(constant)
        return folded | {FIRST: first | {"dense": dense, "monitor": monitor}}

    def take(self, sparse: Any) -> jax.Array:
        return jnp.asarray(sparse).at[self.rows].get(mode="clip")

    def put(self, sparse: jax.Array, part: jax.Array) -> jax.Array:
        return sparse.at[self.rows].set(part, mode="drop")
