"""The Gram system: the shortest move that changes each family's margin by a given amount."""

import torch
from torch import Tensor

# Below this share, what seems independent in a direction is the rounding of its fp32 entries.
LEAST_RESIDUAL = 1e-4


class Span:
    """The families' directions, known by their Gram matrix in float64.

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
