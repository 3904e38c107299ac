"""Plain dense weights, and their translation to and from the form that trains.

Observation entries that always agree get the same gradient, so their weight rows move together.
Training keeps only each group's sum, and no row at all for an entry that is always zero.
"""

from collections.abc import Sequence
from itertools import pairwise

import jax
import numpy as np

from ...envs.features import Layout
from .network import Layer, Networks

# {"Dense_0": {"kernel": ..., "bias": ...}, ...}, as for a stack of flax.linen.Dense layers.
DenseWeights = dict[str, dict[str, np.ndarray]]


def orthogonal(
    random: np.random.Generator, sizes: Sequence[int], output_gain: float
) -> DenseWeights:
    """Orthogonal kernels (Saxe et al., 2014) and zero biases, for layers of these sizes."""
    gains = [np.sqrt(2)] * (len(sizes) - 2) + [output_gain]
    layers = []
    for shape, gain in zip(pairwise(sizes), gains, strict=True):
        q, r = np.linalg.qr(random.standard_normal((max(shape), min(shape))))
        q = (gain * q * np.sign(np.diag(r))).astype(np.float32)
        layers.append(Layer(q if q.shape == shape else q.T, np.zeros(shape[1], np.float32)))
    return _named(layers)


def fold(weights: Sequence[DenseWeights], layout: Layout) -> Networks:
    stacks = [[Layer(**each[f"Dense_{i}"]) for i in range(len(each))] for each in weights]
    first = np.hstack([np.vstack(layers[0]) for layers in stacks])
    rows, monitor = np.split(first, [len(layout.source)])
    # The extra last row collects the entries that are always zero.
    sums = np.zeros((layout.dense_size + layout.sparse_size + 1, first.shape[1]))
    np.add.at(sums, layout.source, rows)
    dense, sparse = np.split(sums[:-1].astype(np.float32), [layout.dense_size])
    return Networks(dense, sparse, monitor, tuple(tuple(layers[1:]) for layers in stacks))


def spread(networks: Networks, layout: Layout) -> list[DenseWeights]:
    """Give every observation entry its feature's row, and zeros if it has none."""
    rows = np.vstack([networks.dense, networks.sparse, np.zeros_like(networks.monitor[0])])
    first = np.vstack([rows[layout.source], networks.monitor])
    blocks = zip(np.hsplit(first, len(networks.later)), networks.later, strict=True)
    return [_named([Layer(block[:-1], block[-1]), *layers]) for block, layers in blocks]


def unfold(
    networks: Networks, initial: Sequence[DenseWeights], layout: Layout
) -> list[DenseWeights]:
    """The weights that dense training would have reached from `initial`."""
    start, count = fold(initial, layout), multiplicity(networks, layout)
    moved = jax.tree.map(lambda now, then, k: (now - then) / k, networks, start, count)
    return jax.tree.map(np.add, list(initial), spread(moved, layout))


def multiplicity(like: Networks, layout: Layout) -> Networks:
    """How many dense weights each parameter stands for."""
    size = layout.dense_size + layout.sparse_size
    counts = np.bincount(layout.source[layout.source >= 0], minlength=size).clip(1)
    dense, sparse = np.split(counts[:, None].astype(np.float32), [layout.dense_size])
    ones = jax.tree.map(lambda leaf: np.ones(leaf.shape, np.float32), like)
    return ones._replace(dense=ones.dense * dense, sparse=sparse)


def _named(layers: Sequence[Layer]) -> DenseWeights:
    return {f"Dense_{number}": layer._asdict() for number, layer in enumerate(layers)}
