"""Tanh MLPs that read the same input, arranged so that they share the first layer's work."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..envs.features import Features
from .monitor import lookup

_FUSED_SLOTS = 32  # XLA fuses a gather into a sum of at most this many terms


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
    leaves = [packed.rest[end - s.size : end].reshape(s.shape) for s, end in zip(shapes, ends, strict=True)]
    return jax.tree.unflatten(structure, leaves)._replace(sparse=packed.sparse)


def apply(networks: Networks, observation: Features, monitor: jax.Array) -> list[jax.Array]:
    """Leading axes broadcast, so one observation can meet several monitor inputs cheaply."""
    hidden = _project(observation.dense, networks.dense)
    for start in range(0, observation.index.shape[-1], _FUSED_SLOTS):
        index, value = (x[..., start : start + _FUSED_SLOTS] for x in observation[1:3])
        hidden += (lookup(networks.sparse, index) * value[..., None]).sum(-2)
    with_bias = jnp.concatenate([monitor, jnp.ones_like(monitor[..., :1])], -1)
    hidden += _project(with_bias, networks.monitor)
    blocks = jnp.split(hidden, len(networks.later), -1)
    return [_finish(block, layers) for block, layers in zip(blocks, networks.later, strict=True)]


def _finish(hidden: jax.Array, layers: Sequence[Layer]) -> jax.Array:
    for kernel, bias in layers:
        hidden = _project(jnp.tanh(hidden), kernel) + bias
    return hidden


def _project(inputs: jax.Array, kernel: jax.Array) -> jax.Array:
    # Without this precision a GPU would round the inputs to 10 bits.
    return jnp.matmul(inputs, kernel, precision="highest")
