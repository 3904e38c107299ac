"""One fp32 vector per family over the trained parameters, and the passes over them.

A pass works piece by piece, so that its float64 copies stay in the cache and never have the size
of the model.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

CPU_PIECE = 1 << 16
GPU_PIECE = 1 << 22

Piece = tuple[Tensor, Tensor]  # [families, n] of the vectors, and the matching [n] of a tensor


class Directions:
    """Products come back, and weights go in, as float64 tensors on the CPU, one entry a family."""

    def __init__(self, parameters: Sequence[Tensor], count: int) -> None:
        self.parameters = list(parameters)
        sizes = [parameter.numel() for parameter in parameters]
        device = parameters[0].device
        self.vectors = torch.zeros(count, sum(sizes), dtype=torch.float32, device=device)
        self._blocks = self.vectors.split(sizes, dim=1)
        self._width = min(CPU_PIECE if device.type == "cpu" else GPU_PIECE, max(sizes))

    @contextmanager
    def collecting(self, row: int) -> Iterator[None]:
        """Within this, backward passes add up in one vector, from zero, and not in `.grad`.

        `torch.autograd.grad` would hold a whole second gradient. This way autograd frees each
        parameter's share as soon as it has added it.
        """
        gradients = [parameter.grad for parameter in self.parameters]
        self.vectors[row].zero_()
        try:
            for parameter, block in zip(self.parameters, self._blocks, strict=True):
                parameter.grad = block[row].view_as(parameter)
            with torch.enable_grad():
                yield
        finally:
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                parameter.grad = gradient

    def survey(self) -> tuple[Tensor, Tensor]:
        """The Gram matrix of the vectors and their products with the parameters, in one pass."""
        count = len(self.vectors)
        sums = self.vectors.new_zeros(count + 1, count, dtype=torch.float64)
        for vectors, values in self._widened(self._pieces(self.parameters)):
            for total, other in zip(sums, (*vectors, values), strict=True):
                total.addmv_(vectors, other)
        return sums[:count].cpu(), sums[count].cpu()

    def along_parameters(self) -> Tensor:
        return self._products(self._pieces(self.parameters))

    def along_gradient(self) -> Tensor:
        return self._products(self._pieces([parameter.grad for parameter in self.parameters]))

    def move_parameters(self, weights: Tensor) -> Tensor:
        """Add the weighted vectors. The same pass gives the products with the moved parameters."""
        factors = weights.tolist()
        return self._products(_moved(piece, factors) for piece in self._pieces(self.parameters))

    def move_gradient(self, weights: Tensor) -> None:
        for parameter, block in zip(self.parameters, self._blocks, strict=True):
            if parameter.grad is None and block.any():
                parameter.grad = torch.zeros_like(parameter)
        factors = weights.tolist()
        for piece in self._pieces([parameter.grad for parameter in self.parameters]):
            _moved(piece, factors)

    def _pieces(self, tensors: Sequence[Tensor | None]) -> Iterator[Piece]:
        for block, tensor in zip(self._blocks, tensors, strict=True):
            if tensor is not None:
                values = tensor.detach().view(-1).split(self._width)
                yield from zip(block.split(self._width, dim=1), values, strict=True)

    def _widened(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """Each piece in float64, valid until the next. An update is too small for fp32 sums."""
        scratch = self.vectors.new_empty(len(self.vectors) + 1, self._width, dtype=torch.float64)
        wide_vectors, wide_values = scratch[:-1], scratch[-1]
        for vectors, values in pieces:
            size = len(values)
            yield wide_vectors[:, :size].copy_(vectors), wide_values[:size].copy_(values)

    def _products(self, pieces: Iterator[Piece]) -> Tensor:
        total = self.vectors.new_zeros(len(self.vectors), dtype=torch.float64)
        for vectors, values in self._widened(pieces):
            total.addmv_(vectors, values)
        return total.cpu()


def _moved(piece: Piece, factors: list[float]) -> Piece:
    vectors, values = piece
    for row, factor in enumerate(factors):
        if factor:
            values.add_(vectors[row], alpha=factor)
    return piece
