"""One step of every shield.

All arguments are either scalars, for one environment, or arrays with one leading axis over
environments. Action pairs, equal margins and learned budgets follow sacktock/MASA-Safe-RL.
"""

from math import log
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from .bundle import Bundle

TOLERANCE = 1e-12
CLIP = 3.0  # of the logarithm of a successor's weight


class Position(NamedTuple):
    state: Any
    steps_left: Any  # 0 throughout, if episodes have no cap
    budget: Any
    floor: Any


class Plan(NamedTuple):
    second_share: Any  # the probability of playing the second action
    margin: Any  # the spare budget that a successor gets for each unit of its weight
    weights: np.ndarray  # [..., slot]


def admissible(bundle: Bundle, at: Position) -> np.ndarray:
    """bool[..., action]"""
    return (at.budget + TOLERANCE >= bundle.action_risk[at.floor, at.steps_left, :, at.state].T).T


def replacement(bundle: Bundle, at: Position, mask: np.ndarray) -> Any:
    """The action in `mask` of the highest optimal value; then of the least risk and index."""
    values = np.zeros(mask.shape)
    for floor in np.unique(at.floor):
        own = bundle.action_values(floor)[at.steps_left, at.state]
        values = np.where(np.expand_dims(at.floor == floor, -1), own, values)
    values = np.where(mask, values, -np.inf)
    best = mask & (values >= values.max(-1, keepdims=True) - TOLERANCE)
    risks = bundle.action_risk[at.floor, at.steps_left, :, at.state]
    return np.where(best, risks, np.inf).argmin(-1)


def plan(
    bundle: Bundle,
    at: Position,
    first: Any,
    second: Any = None,
    mixing: Any = None,
    log_weights: np.ndarray | None = None,
) -> Plan:
    """Project a policy's output. `first` is admissible, and `second` allowed by the environment.

    With no `second` the action is pure, and with no `log_weights` the budgets are egalitarian.
    """
    weights = bundle.graph.slots.safe[at.state]
    if log_weights is not None:
        weights = weights.copy()
        clipped = np.minimum(np.maximum(log_weights, -CLIP, dtype=np.float64), CLIP)
        weights[..., : clipped.shape[-1]] *= np.exp(clipped)
    risk = bundle.action_risk[at.floor, at.steps_left, first, at.state]
    mass, share = _mass(bundle, at, first, weights), 0.0
    if second is not None:
        other = bundle.action_risk[at.floor, at.steps_left, second, at.state]
        # Booleans as factors select as np.where does, but stay fast on scalars.
        fits, spare = other <= at.budget + TOLERANCE, _positive(at.budget - risk)
        cap = fits + ~fits * spare / (fits + abs(other - risk))
        share = np.minimum(expit(np.float64(mixing)), cap)
        risk = risk + share * (other - risk)
        mass = (1 - share) * mass + share * _mass(bundle, at, second, weights)
    return Plan(share, (mass > 0) * _positive(at.budget - risk) / (mass + (mass <= 0)), weights)


def advance(
    bundle: Bundle, at: Position, planned: Plan, action: Any, others: Any, reached: Any
) -> tuple[Position, Any]:
    """The position in the state reached, at the old floor, and whether the graph missed it."""
    graph = bundle.graph
    steps_left = at.steps_left - (graph.horizon is not None)
    triple = at.state, action, others
    outcome = (reached == graph.successor[triple].T).argmax(0)
    listed = (graph.successor[(*triple, outcome)] == reached) & (reached != graph.sink)
    weight = _pick(planned.weights, graph.slots.of_outcome[(*triple, outcome)])
    risk = bundle.risk[at.floor, steps_left, reached]
    budget = np.minimum(1.0, risk + planned.margin * weight * listed)
    return Position(reached, steps_left, budget, at.floor), ~listed


def weigh(
    bundle: Bundle, at: Position, others: Any, evidence: np.ndarray, floor_error: float
) -> tuple[Any, np.ndarray]:
    """The floor and the levels' log-likelihoods [..., level] after the opponents' allowed move."""
    likelihoods = [policy[at.steps_left, at.state, others] for policy in bundle.levels]
    evidence = evidence + np.log(likelihoods).T
    floor, top = at.floor, len(likelihoods) - 1
    logs = evidence.T
    above = np.logaddexp.accumulate(logs[::-1])  # above[i] sums the highest i + 1 levels
    for level in range(top):
        passed = above[top - level - 1] - logs[level] >= log((top - level) / floor_error)
        floor = floor + (passed & (floor == level))
    return floor, evidence


def _mass(bundle: Bundle, at: Position, action: Any, weights: np.ndarray) -> Any:
    """The most that the successor's weight can average."""
    graph, where = bundle.graph, (at.state, action)
    values = _pick(weights, graph.slots.of_outcome[where])
    if graph.is_exact:
        means = np.vecdot(values, graph.weight[where])
    else:
        means = graph.intervals.upper_mean(where, values)
    return bundle.expectation(means, at.floor, (at.steps_left, at.state))


def _pick(weights: np.ndarray, slots: np.ndarray) -> Any:
    if weights.ndim == 1:
        return weights.take(slots)
    return np.take_along_axis(weights, slots.reshape(len(slots), -1), 1).reshape(slots.shape)


def _positive(value: Any) -> Any:
    return value * (value > 0)
