"""Tanh MLPs over Features, and their plain dense form.

Observation entries that always agree get the same gradient, so their weight rows move together.
Training keeps only each group's sum, and no row at all for an entry that is always zero.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..envs.features import Features, Layout
from .monitor import lookup

# {"Dense_0": {"kernel": ..., "bias": ...}, ...}, as for a stack of flax.linen.Dense layers.
DenseWeights = dict[str, dict[str, np.ndarray]]


class Mlp(NamedTuple):
    dense: Any  # the first layer's rows for the dense features,
    sparse: Any  # for the sparse features,
    monitor: Any  # and for the monitor input
    kernels: tuple[Any, ...]  # of the later layers
    biases: tuple[Any, ...]  # of all layers


def apply(mlp: Mlp, observation: Features, monitor: jax.Array) -> jax.Array:
    """Leading axes broadcast, so one observation can meet several monitor inputs cheaply."""
    hidden = mlp.biases[0] + _project(observation.dense, mlp.dense)
    if observation.index.shape[-1]:
        hidden += (lookup(mlp.sparse, observation.index) * observation.value[..., None]).sum(-2)
    hidden += _project(monitor, mlp.monitor)
    for kernel, bias in zip(mlp.kernels, mlp.biases[1:], strict=True):
        hidden = _project(jnp.tanh(hidden), kernel) + bias
    return hidden


def _project(inputs: jax.Array, kernel: jax.Array) -> jax.Array:
    # Without this precision a GPU would round the inputs to 10 bits.
    return jnp.matmul(inputs, kernel, precision="highest")


def initial_weights(
    random: np.random.Generator, sizes: Sequence[int], output_gain: float
) -> DenseWeights:
    """Orthogonal kernels (Saxe et al., 2014) and zero biases, for layers of these sizes."""
    gains = [np.sqrt(2)] * (len(sizes) - 2) + [output_gain]
    weights: DenseWeights = {}
    for layer, (shape, gain) in enumerate(zip(pairwise(sizes), gains, strict=True)):
        q, r = np.linalg.qr(random.standard_normal((max(shape), min(shape))))
        q = gain * q * np.sign(np.diag(r))
        weights[f"Dense_{layer}"] = {
            "kernel": (q if q.shape == shape else q.T).astype(np.float32),
            "bias": np.zeros(shape[1], np.float32),
        }
    return weights


def fold(weights: DenseWeights, layout: Layout) -> Mlp:
    layers = [weights[f"Dense_{layer}"] for layer in range(len(weights))]
    first, monitor = np.split(layers[0]["kernel"], [len(layout.source)])
    # The extra last row collects the entries that are always zero.
    sums = np.zeros((layout.dense_size + layout.sparse_size + 1, first.shape[1]))
    np.add.at(sums, layout.source, first)
    dense, sparse = np.split(sums[:-1].astype(np.float32), [layout.dense_size])
    kernels = tuple(layer["kernel"] for layer in layers[1:])
    return Mlp(dense, sparse, monitor, kernels, tuple(layer["bias"] for layer in layers))


def spread(mlp: Mlp, layout: Layout) -> DenseWeights:
    """Give every observation entry its feature's row, and zeros if it has none."""
    rows = np.concatenate([mlp.dense, mlp.sparse, np.zeros_like(mlp.biases[0])[None]])
    kernels = (np.concatenate([rows[layout.source], mlp.monitor]), *mlp.kernels)
    return {
        f"Dense_{layer}": {"kernel": np.asarray(kernel), "bias": np.asarray(bias)}
        for layer, (kernel, bias) in enumerate(zip(kernels, mlp.biases, strict=True))
    }


def unfold(mlp: Mlp, initial: DenseWeights, layout: Layout) -> DenseWeights:
    """The weights that dense training would have reached from `initial`."""
    start, count = fold(initial, layout), multiplicity(mlp, layout)
    moved = jax.tree.map(lambda now, then, k: (now - then) / np.maximum(k, 1), mlp, start, count)
    return jax.tree.map(np.add, initial, spread(moved, layout))


def multiplicity(mlp: Mlp, layout: Layout) -> Mlp:
    """How many dense weights each parameter stands for, in shapes that broadcast."""
    size = layout.dense_size + layout.sparse_size
    counts = np.bincount(layout.source[layout.source >= 0], minlength=size).astype(np.float32)
    dense, sparse = np.split(counts[:, None], [layout.dense_size])
    return jax.tree.map(lambda _: np.float32(1), mlp)._replace(dense=dense, sparse=sparse)
