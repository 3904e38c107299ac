"""The linear algebra of CMR: each family's direction u, the gradient of its common margin."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

CPU_PIECE = 1 << 16
GPU_PIECE = 1 << 22

Piece = tuple[Tensor, Tensor]  # a slice [families, n] of the vectors, and [n] of a parameter
# Below this share, what seems independent in a direction is the rounding of its fp32 entries.
LEAST_RESIDUAL = 1e-4


class Directions:
    """The directions as `vectors`, float32[families, trained parameters].

    Dot products and weights are float64[families] on the CPU. The work goes piece by piece, so
    that float64 copies fit in the cache and never have the size of the model.
    """

    def __init__(self, parameters: Sequence[Tensor], count: int) -> None:
        self.parameters = list(parameters)
        sizes = [parameter.numel() for parameter in parameters]
        device = parameters[0].device
        self.vectors = torch.zeros(count, sum(sizes), dtype=torch.float32, device=device)
        self._blocks = self.vectors.split(sizes, dim=1)
        self._width = min(CPU_PIECE if device.type == "cpu" else GPU_PIECE, max(sizes))

    @contextmanager
    def collecting(self, row: int) -> Iterator[None]:
        """Within this, backward passes accumulate in `vectors[row]`, from zero, not in `.grad`.

        `torch.autograd.grad` would hold a whole second gradient in memory.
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

    def gram_and_products(self) -> tuple[Tensor, Tensor]:
        """The Gram matrix [families, families] and `dot_parameters()`, in one pass."""
        count = len(self.vectors)
        sums = self.vectors.new_zeros(count + 1, count, dtype=torch.float64)
        for vectors, values in self._widened(self._pieces(self.parameters)):
            for total, other in zip(sums, (*vectors, values), strict=True):
                total.addmv_(vectors, other)
        return sums[:count].cpu(), sums[count].cpu()

    def dot_parameters(self) -> Tensor:
        return self._products(self._pieces(self.parameters))

    def dot_gradient(self) -> Tensor:
        return self._products(self._pieces([parameter.grad for parameter in self.parameters]))

    def move_parameters(self, weights: Tensor) -> Tensor:
        """Add `weights @ vectors` to the parameters, and return the new `dot_parameters()`."""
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
        """Each piece in float64, in one reused buffer. fp32 sums would lose a small update."""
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


class Span:
    """Solves the Gram system for the shortest move that changes each margin by a given amount.

    In family order, a direction is left out if it is zero or if less than `min_residual` of its
    length lies outside the span of those kept before it.
    """

    def __init__(self, gram: Tensor, min_residual: float) -> None:
        self.gram = gram
        self.norms = gram.diagonal().sqrt()
        self.inverse_norms = torch.where(self.norms > 0, 1 / self.norms, 0.0)
        self._cosines = gram * self.inverse_norms.outer(self.inverse_norms)
        self.kept: list[int] = []
        self.left_out: list[int] = []
        least = max(min_residual, LEAST_RESIDUAL)
        for row, cosines in enumerate(self._cosines):
            outside = cosines[row] - cosines @ self._solve(cosines)
            (self.kept if outside >= least**2 else self.left_out).append(row)

    def weights(self, changes: Tensor) -> Tensor:
        """The w for which u_f · Σ w_g u_g = changes[f], for every kept family f."""
        return self._solve(changes * self.inverse_norms) * self.inverse_norms

    def _solve(self, right: Tensor) -> Tensor:
        solution, kept = torch.zeros_like(right), self.kept
        if kept:
            solution[kept] = torch.linalg.solve(self._cosines[kept][:, kept], right[kept])
        return solution
