"""A compact form of observations, which lets the first network layer skip needless work."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Features(NamedTuple):
    """One observation as dense features, and sparse ones given as (slot, value) pairs.

    Values of equal slots add up, so an unused pair has value 0 and any valid slot.
    """

    dense: jax.Array  # float32[dense_size]
    slot: jax.Array  # int32[slots], each below sparse_size
    value: jax.Array  # float32[slots]
    id: jax.Array | None = None  # int32 below Layout.distinct; equal ids mean equal observations

    @classmethod
    def plain(cls, vector: jax.Array) -> "Features":
        """Observations with no structure, along the last axis of `vector`."""
        empty = vector[..., :0]
        return cls(vector, empty.astype(jnp.int32), empty)


@dataclass(frozen=True, eq=False)
class Layout:
    """Maps Features to the observation vector, whose entry i shows feature `source[i]`.

    The dense features are numbered first, then the sparse ones. Entries that always hold the same
    value may share a feature, and an entry that is always zero has the source -1.
    """

    source: np.ndarray
    dense_size: int
    sparse_size: int = 0
    distinct: int | None = None  # a bound on Features.id, if the game gives one

    @classmethod
    def plain(cls, size: int) -> "Layout":
        return cls(np.arange(size), size)

    def expand(self, features: Features) -> jax.Array:
        """The observation vectors that features stand for, [..., entry]."""

        def vector(dense: jax.Array, slot: jax.Array, value: jax.Array) -> jax.Array:
            # The extra last entry stays zero; it is the one that source -1 reads.
            sparse = jnp.zeros(self.sparse_size + 1).at[slot].add(value)
            return jnp.concatenate([dense, sparse])[self.source]

        return jnp.vectorize(vector, signature="(d),(s),(s)->(n)")(*features[:3])
