"""CPO's step (Achiam et al., 2017), in the paper's letters.

Maximise g·d subject to c + b·d <= 0 and d·Fd / 2 <= max_kl, then shorten d until it does as the
approximations promised. g and b are the gradients of the reward's and the cost's surrogate, c is
the excess of cost over the limit per step, and F is the damped Fisher matrix.
"""

from collections.abc import Callable
from enum import IntEnum
from math import isfinite, sqrt
from typing import NamedTuple

import torch
from torch import Tensor

from ....spec.kinds.safety.learners import Cpo
from ...heartbeat import beat

NEGLIGIBLE = 1e-12


class StepCase(IntEnum):
    RECOVERY = 0  # no step in the trust region meets the constraint, so only lower the cost
    VIOLATED = 1  # the constraint crosses the trust region, and the policy is on or past it
    SATISFIED = 2  # it crosses the trust region, and the policy meets it
    SLACK = 3  # the whole trust region meets it
    FLAT = 4  # the policy meets it, and the cost has no gradient


class Change(NamedTuple):
    """How a candidate policy differs from the one that acted."""

    kl: float  # mean KL(old || new)
    reward: float  # the rise in the surrogate, mean(ratio * advantage)
    cost: float


def conjugate_gradient(product: Callable[[Tensor], Tensor], target: Tensor, steps: int) -> Tensor:
    """Approach the x with product(x) = target, for a positive definite product."""
    solution, residual, direction = torch.zeros_like(target), target.clone(), target
    error = float(residual.dot(residual))
    rounding = error * torch.finfo(target.dtype).eps ** 2
    for _ in range(steps):
        if error <= rounding:
            break
        beat()
        image = product(direction)
        curvature = float(direction.dot(image))
        if curvature <= 0:  # only by underflow or rounding
            break
        solution.add_(direction, alpha=error / curvature)
        residual.sub_(image, alpha=error / curvature)
        previous, error = error, float(residual.dot(residual))
        direction = residual.add(direction, alpha=error / previous)
    return solution


def constrained_step(
    g: Tensor, b: Tensor, c: float, solve: Callable[[Tensor], Tensor], max_kl: float
) -> tuple[StepCase, Tensor]:
    """Which case holds, and the best step d. `solve` multiplies by the inverse of F."""
    x = solve(g)
    q = _dot(g, x)
    free = _root(2 * max_kl, q) * x
    if _dot(b, b) <= NEGLIGIBLE:
        return (StepCase.FLAT, free) if c <= 0 else (StepCase.RECOVERY, torch.zeros_like(g))
    y = solve(b)
    r, s = _dot(g, y), _dot(b, y)
    room = 2 * max_kl - c * c / s  # the paper's B
    if room < 0:
        return (StepCase.SLACK, free) if c < 0 else (StepCase.RECOVERY, -sqrt(2 * max_kl / s) * y)
    case = StepCase.SATISFIED if c < 0 else StepCase.VIOLATED
    if c + _dot(b, free) <= 0:
        return case, free
    return case, -c / s * y + _root(room, q - r * r / s) * (x - r / s * y)


def line_search(
    change_at: Callable[[float], Change], case: StepCase, c: float, max_kl: float, settings: Cpo
) -> tuple[float, Change]:
    """The longest acceptable fraction of the step, or 0, with the change that it makes."""
    for tries in range(settings.backtrack_steps):
        beat()
        fraction = settings.backtrack_ratio**tries
        change = change_at(fraction)
        if (
            all(map(isfinite, change))
            and change.kl <= max_kl
            and (change.reward >= 0 or case <= StepCase.VIOLATED)
            and (change.cost < 0 if c > 0 else c + change.cost <= 0)
        ):
            return fraction, change
    return 0.0, Change(0.0, 0.0, 0.0)


def _dot(left: Tensor, right: Tensor) -> float:
    return float(left.double().dot(right.double()))


def _root(numerator: float, denominator: float) -> float:
    return sqrt(numerator / denominator) if denominator >= NEGLIGIBLE else 0.0
