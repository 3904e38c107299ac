"""Tanh MLPs on one flat parameter vector, with their Jacobian products written out.

An update takes dozens of such products at a single point. On networks this small, autograd's
bookkeeping would cost more than the arithmetic. Callers see [sample, unit]; inside, samples lie
along the last axis, where products with a narrow layer run several times faster.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ...networks.folded.weights import DenseWeights

Layers = Sequence[tuple[Tensor, Tensor]]  # kernels as [output, input], and biases as columns

_ONE = torch.ones(())
_MINUS_ONE = -_ONE


class Distinct(NamedTuple):
    """Samples grouped by equal input. Games revisit states, and a network need see each once."""

    first: np.ndarray  # per group, one of its samples
    group: Tensor  # per sample
    share: Tensor  # [group, 1], of all samples

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        rows = np.ascontiguousarray(rows)
        as_bytes = rows.view(np.dtype((np.void, rows[0].nbytes)))[:, 0]
        _, first, group, counts = np.unique(
            as_bytes, return_index=True, return_inverse=True, return_counts=True
        )
        share = (counts[:, None] / len(rows)).astype(rows.dtype)
        return cls(first, torch.from_numpy(group), torch.from_numpy(share))

    def parts_of_mean(self, values: Tensor) -> Tensor:
        """What each group's rows contribute to the mean over all samples."""
        sums = values.new_zeros(len(self.first), values.shape[1])
        return sums.index_add_(0, self.group, values) / len(values)


class Mlp:
    def __init__(self, weights: DenseWeights) -> None:
        self.names = list(weights)
        self.shapes = [layer["kernel"].T.shape for layer in weights.values()]
        arrays = [
            layer[part].T.ravel() for layer in weights.values() for part in ("kernel", "bias")
        ]
        self.sizes = [array.size for array in arrays]
        self.parameters = torch.from_numpy(np.concatenate(arrays))  # only ever changed in place
        self.layers = self.split(self.parameters)

    def split(self, vector: Tensor) -> Layers:
        """Views of a vector that is laid out like the parameters."""
        parts = vector.split_with_sizes(self.sizes)
        return [
            (kernel.view(shape), bias.unsqueeze(1))
            for kernel, bias, shape in zip(parts[::2], parts[1::2], self.shapes, strict=True)
        ]

    def weights(self) -> DenseWeights:
        return {
            name: {"kernel": kernel.numpy().T.copy(), "bias": bias.numpy().flatten()}
            for name, (kernel, bias) in zip(self.names, self.layers, strict=True)
        }

    def __call__(self, inputs: Tensor, offset: Tensor | None = None) -> Tensor:
        """The outputs, at the parameters plus `offset` if one is given."""
        layers = self.layers if offset is None else self.split(self.parameters + offset)
        return _activations(layers, inputs)[-1].t()


class Linearisation:
    """A network's outputs and Jacobian, valid until its parameters change."""

    def __init__(self, network: Mlp, inputs: Tensor) -> None:
        self.network = network
        *self.layer_inputs, outputs = _activations(network.layers, inputs)
        self.outputs = outputs.t()

    @cached_property
    def _slopes(self) -> list[Tensor]:
        return [_ONE.addcmul(hidden, hidden, value=-1) for hidden in self.layer_inputs[1:]]

    def push(self, direction: Tensor) -> Tensor:
        """The outputs' derivative along a direction in parameter space."""
        (kernel, bias), *later = self.network.split(direction)
        change = bias.addmm(kernel, self.layer_inputs[0])
        for i, (kernel, bias) in enumerate(later, 1):
            carried = change.mul_(self._slopes[i - 1])
            change = bias.addmm(kernel, self.layer_inputs[i])
            change.addmm_(self.network.layers[i][0], carried)
        return change.t()

    def pull(self, gradient: Tensor) -> Tensor:
        """The parameters' gradient, given the outputs'."""
        parts, gradient = [], gradient.t()
        for i in reversed(range(len(self.layer_inputs))):
            parts += [gradient.sum(1), gradient.mm(self.layer_inputs[i].t()).view(-1)]
            if i:
                gradient = self.network.layers[i][0].t().mm(gradient).mul_(self._slopes[i - 1])
        return torch.cat(parts[::-1])


def _activations(layers: Layers, inputs: Tensor) -> list[Tensor]:
    values = [inputs.t()]
    for kernel, bias in layers[:-1]:
        # tanh(x) = 2 sigmoid(2x) - 1, which torch computes in a third of the time.
        sigmoid = bias.addmm(kernel, values[-1], beta=2, alpha=2).sigmoid_()
        values.append(torch.add(_MINUS_ONE, sigmoid, alpha=2, out=sigmoid))
    kernel, bias = layers[-1]
    return [*values, bias.addmm(kernel, values[-1])]
