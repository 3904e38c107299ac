"""Translation between the weights of plain MLPs and the folded form that trains.

Observation entries that always agree get the same gradient, so their weight rows move together.
Training keeps only each group's sum, and no row at all for an entry that is always zero.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from ...envs.features import Layout
from ..modules import DenseWeights
from .module import FIRST

Folded = dict[str, Any]  # the parameters of a FoldedMlp

_SPARSE = (FIRST, "sparse")


def fold(weights: Mapping[str, DenseWeights], layout: Layout) -> Folded:
    """The networks' first layers take their columns in the order of `weights`."""
    firsts = (each["Dense_0"] for each in weights.values())
    first = np.hstack([np.vstack([layer["kernel"], layer["bias"]]) for layer in firsts])
    rows, monitor = np.split(first, [len(layout.source)])
    # The extra last row collects the entries that are always zero.
    sums = np.zeros((layout.dense_size + layout.sparse_size + 1, first.shape[1]))
    np.add.at(sums, layout.source, rows)
    dense, sparse = np.split(sums[:-1].astype(np.float32), [layout.dense_size])
    folded: Folded = {FIRST: {"dense": dense, "sparse": sparse, "monitor": monitor}}
    for name, each in weights.items():
        layers = (each[f"Dense_{i}"] for i in range(1, len(each)))
        folded[name] = _numbered([{k: layer[k] for k in ("kernel", "bias")} for layer in layers])
    return folded


def spread(folded: Folded, layout: Layout) -> dict[str, DenseWeights]:
    """Give every observation entry its feature's row, and zeros if it has none."""
    first, names = folded[FIRST], [name for name in folded if name != FIRST]
    rows = np.vstack([first["dense"], first["sparse"], np.zeros_like(first["monitor"][0])])
    blocks = np.hsplit(np.vstack([rows[layout.source], first["monitor"]]), len(names))
    return {
        name: _numbered([{"kernel": block[:-1], "bias": block[-1]}, *folded[name].values()])
        for name, block in zip(names, blocks, strict=True)
    }


def multiplicity(like: Folded, layout: Layout) -> Folded:
    """How many plain weights each parameter stands for."""
    size = layout.dense_size + layout.sparse_size
    counts = np.bincount(layout.source[layout.source >= 0], minlength=size).clip(1)
    dense, sparse = np.split(counts[:, None].astype(np.float32), [layout.dense_size])
    ones = jax.tree.map(lambda leaf: np.ones(leaf.shape, np.float32), like)
    ones[FIRST] |= {"dense": ones[FIRST]["dense"] * dense, "sparse": sparse}
    return ones


class Packed(NamedTuple):
    """Folded weights as the optimiser holds them: each of its steps is two kernels, not dozens."""

    sparse: Any
    rest: Any  # all others in one vector


class Packing:
    """Packs weights of the shapes of `like`, and unpacks them in its order."""

    def __init__(self, like: Folded) -> None:
        flat: Any = flatten_dict(like)
        self.shapes = {path: leaf.shape for path, leaf in flat.items() if path != _SPARSE}

    def pack(self, folded: Folded, concatenate: Callable[..., Any] = np.concatenate) -> Packed:
        flat: Any = flatten_dict(folded)
        return Packed(flat[_SPARSE], concatenate([flat[path].ravel() for path in self.shapes]))

    def unpack(self, packed: Packed) -> Folded:
        flat, start = {}, 0
        for path, shape in self.shapes.items():
            end = start + int(np.prod(shape))
            flat[path], start = packed.rest[start:end].reshape(shape), end
        return unflatten_dict(flat | {_SPARSE: packed.sparse})


def _numbered(layers: list[dict[str, Any]]) -> DenseWeights:
    return {f"Dense_{number}": layer for number, layer in enumerate(layers)}
