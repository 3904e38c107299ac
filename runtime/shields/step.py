"""One step of every shield.

All arguments are either scalars, for one environment, or arrays with one leading axis over
environments. One environment's may be traced: the compiled path calls these same functions.
Action pairs, equal margins and learned budgets follow sacktock/MASA-Safe-RL.
"""

from collections.abc import Sequence
from functools import reduce
from math import log
from typing import Any, NamedTuple

import numpy as np

from .bundle import TOLERANCE, Bundle
from .scalars import (
    average,
    first_true,
    larger,
    library,
    locate,
    may_hold,
    pick,
    plain,
    sigmoid,
    smaller,
)

CLIP = 3.0  # of the logarithm of a successor's weight


class ShieldState(NamedTuple):
    """Where a shielded episode stands."""

    state: Any  # its number in the graph
    steps_left: Any  # 0 throughout, if episodes have no cap
    budget: Any  # the probability of a violation that the rest of the episode may have
    floor: Any  # the lowest opponent level that is still guarded against


class BudgetPlan(NamedTuple):
    """How one step spends the budget, decided before its outcome is known."""

    second_share: Any  # the probability of playing the second action
    margin: Any  # the spare budget that a successor gets for each unit of its weight
    weights: np.ndarray  # [..., slot]


def admissible(bundle: Bundle, at: ShieldState) -> np.ndarray:
    """bool[..., action]: whether the least risk after an action fits the budget."""
    risks = bundle.action_risk[at.floor, at.steps_left, :, at.state]
    return (at.budget + TOLERANCE >= risks.T).T


def replacement(bundle: Bundle, at: ShieldState, mask: np.ndarray) -> Any:
    """The action in `mask` with the best optimal return; ties go to the least risk."""
    xp, values = library(mask), np.zeros(mask.shape)
    for floor in range(len(bundle.levels)):
        if may_hold(at.floor == floor):
            own = bundle.action_values(floor)[at.steps_left, at.state]
            values = xp.where(xp.expand_dims(at.floor == floor, -1), own, values)
    values = xp.where(mask, values, -np.inf)
    best = mask & (values >= values.max(-1, keepdims=True) - TOLERANCE)
    risks = bundle.action_risk[at.floor, at.steps_left, :, at.state]
    risks = xp.where(best, risks, np.inf)
    return first_true(risks == risks.min(-1, keepdims=True))


def plan(
    bundle: Bundle,
    at: ShieldState,
    first: Any,
    second: Any = None,
    mixing: Any = None,
    log_weights: np.ndarray | None = None,
) -> BudgetPlan:
    """Fits a policy's output to the budget, by capping the second action's probability.

    `first` must be admissible, and `second` allowed by the environment. With no `second` the action
    is pure, and with no `log_weights` every safe successor gets the same share of the spare budget.
    """
    weights = bundle.graph.slots.safe[at.state]
    if log_weights is not None:
        xp, used = library(weights), log_weights.shape[-1]
        scales = xp.exp(xp.minimum(xp.maximum(log_weights, -CLIP), CLIP))
        weights = xp.concatenate([weights[..., :used] * scales, weights[..., used:]], -1)
    risk = plain(bundle.action_risk[at.floor, at.steps_left, first, at.state])
    mass, share = _mass(bundle, at, first, weights), 0.0
    if second is not None:
        other = plain(bundle.action_risk[at.floor, at.steps_left, second, at.state])
        # The cap is 1 or more if the second action is admissible too.
        fits = other <= at.budget + TOLERANCE
        cap = fits + larger(at.budget - risk, 0.0) / (fits + abs(other - risk))
        share = smaller(sigmoid(mixing), cap)
        risk = risk + share * (other - risk)
        mass = (1 - share) * mass + share * _mass(bundle, at, second, weights)
    margin = (mass > 0) * larger(at.budget - risk, 0.0) / (mass + (mass <= 0))
    return BudgetPlan(share, margin, weights)


def advance(
    bundle: Bundle, at: ShieldState, planned: BudgetPlan, action: Any, others: Any, reached: Any
) -> tuple[ShieldState, Any]:
    """The shield's state after a step, at the old floor, and whether the graph lists that step."""
    graph = bundle.graph
    steps_left = at.steps_left - (graph.horizon is not None)
    outcome, listed = locate(graph.successor[at.state, action, others], reached)
    listed = listed & (reached != graph.sink)
    weight = pick(planned.weights, graph.slots.of_outcome[at.state, action, others, outcome])
    risk = plain(bundle.risk[at.floor, steps_left, reached])
    budget = smaller(risk + planned.margin * weight * listed, 1.0)
    return ShieldState(reached, steps_left, budget, at.floor), listed


def update_floor(
    bundle: Bundle, at: ShieldState, others: Any, evidence: Sequence[Any], floor_error: float
) -> tuple[Any, list[Any]]:
    """The floor, and each level's log-likelihood, after an allowed move of the opponents."""
    xp = library(at.state)
    logs = [
        before + plain(xp.log(policy[at.steps_left, at.state, others]))
        for before, policy in zip(evidence, bundle.levels, strict=True)
    ]
    floor = at.floor
    for level, own in enumerate(logs[:-1]):
        above = logs[level + 1 :]
        passed = plain(reduce(xp.logaddexp, above)) - own >= log(len(above) / floor_error)
        floor = floor + (passed & (floor == level))
    return floor, logs


def _mass(bundle: Bundle, at: ShieldState, action: Any, weights: np.ndarray) -> Any:
    """An upper bound on the expected weight of the successor that `action` leads to."""
    graph, where = bundle.graph, (at.state, action)
    values = pick(weights, graph.slots.of_outcome[where])
    if graph.is_exact:
        means = average(values, graph.weight[where])
    else:
        means = graph.intervals.at(where).upper_mean(values)
    return bundle.expectation(means, at.floor, (at.steps_left, at.state))
