"""Tanh MLPs that read the same input, arranged so that they share the first layer's work."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ...envs.features import Features
from ...envs.wrappers.monitor import lookup

_VECTORISED_TERMS = 20


class Layer(NamedTuple):
    kernel: Any
    bias: Any


class Networks(NamedTuple):
    """The first layers lie side by side, in equal blocks of columns. The actor comes first."""

    dense: Any  # the first layers' rows for the dense features,
    sparse: Any  # for the sparse features,
    monitor: Any  # and for the monitor input, followed by the bias
    later: tuple[tuple[Layer, ...], ...]  # per network

    def actor(self) -> "Networks":
        width = self.monitor.shape[1] // len(self.later)
        dense, sparse, monitor = (rows[:, :width] for rows in self[:3])
        return Networks(dense, sparse, monitor, self.later[:1])


class Packed(NamedTuple):
    """Networks as the optimiser holds them: each of its steps is two kernels, not dozens."""

    sparse: Any
    rest: Any


def pack(networks: Networks, concatenate: Any) -> Packed:
    leaves = jax.tree.leaves(networks._replace(sparse=None))
    return Packed(networks.sparse, concatenate([leaf.ravel() for leaf in leaves]))


def unpack(packed: Packed, like: Networks) -> Networks:
    shapes, structure = jax.tree.flatten(like._replace(sparse=None))
    ends = list(accumulate(shape.size for shape in shapes))
    leaves = [
        packed.rest[end - s.size : end].reshape(s.shape)
        for s, end in zip(shapes, ends, strict=True)
    ]
    return jax.tree.unflatten(structure, leaves)._replace(sparse=packed.sparse)


def apply(networks: Networks, observation: Features, monitor: jax.Array) -> list[jax.Array]:
    """Leading axes broadcast, so one observation can meet several monitor inputs cheaply."""
    hidden = _project(observation.dense, networks.dense)
    if observation.slot.shape[-1]:
        hidden += _sum_rows(networks.sparse, observation.slot, observation.value)
    with_bias = jnp.concatenate([monitor, jnp.ones((*monitor.shape[:-1], 1))], -1)
    hidden += _project(with_bias, networks.monitor)
    blocks = jnp.split(hidden, len(networks.later), -1)
    return [_finish(block, layers) for block, layers in zip(blocks, networks.later, strict=True)]


def _weighted_rows(table: jax.Array, slot: jax.Array, value: jax.Array) -> jax.Array:
    return (lookup(table, slot) * value[..., None]).sum(-2)


@jax.custom_jvp
def _sum_rows(table: jax.Array, slot: jax.Array, value: jax.Array) -> jax.Array:
    """`_weighted_rows` in short sums, which XLA vectorises; its gradient stays one scatter."""
    spans = [slice(i, i + _VECTORISED_TERMS) for i in range(0, slot.shape[-1], _VECTORISED_TERMS)]
    parts = [_weighted_rows(table, slot[..., span], value[..., span]) for span in spans]
    return sum(parts[1:], parts[0])


_sum_rows.defjvps(
    lambda change, _, __, slot, value: _weighted_rows(change, slot, value), None, None
)


def _finish(hidden: jax.Array, layers: Sequence[Layer]) -> jax.Array:
    for kernel, bias in layers:
        hidden = _project(jnp.tanh(hidden), kernel) + bias
    return hidden


def _project(inputs: jax.Array, kernel: jax.Array) -> jax.Array:
    # Without this precision a GPU would round the inputs to 10 bits.
    return jnp.matmul(inputs, kernel, precision="highest")
