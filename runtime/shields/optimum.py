"""The best return that any focal policy can have within a limit on its risk."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...spec.errors import InputError
from ..heartbeat import beat
from .bundle import TOLERANCE
from .graphs.graph import Graph
from .scalars import average
from .stack import action_values, stationary

# From the steps left, and the return and risk of [action, state], to probabilities of that shape.
TabularPolicy = Callable[[int, np.ndarray, np.ndarray], np.ndarray]


class Value(NamedTuple):
    """The focal agent's undiscounted return and its risk, over one episode."""

    expected_return: float
    risk: float  # the probability of a violation
    exact: bool = True  # False if Gaussians were averaged, or budgets rounded to a grid


def constrained_optimum(
    graph: Graph, limit: float, opponents: np.ndarray | None = None
) -> Value | None:
    """The value of the occupancy linear program, or None if no policy keeps the limit.

    `opponents` comes from `opponent_table`, and is uniform by default. With one constraint the
    optimum mixes two deterministic policies that are both best at one price of risk. Each price
    takes a backward induction, and the search ends at a vertex, so the result is exact.
    """
    opponents = opponents_or_uniform(graph, opponents)
    after_violation = action_values(graph, opponents).max(-1)
    barred = np.where(graph.allowed.T, 0, -np.inf)

    def best(reward_weight: float, price: float) -> Value:
        def choose(_: int, returns: np.ndarray, risks: np.ndarray) -> np.ndarray:
            scores = reward_weight * returns - price * risks + barred
            return np.arange(len(scores))[:, None] == scores.argmax(0)

        return backward_value(graph, opponents, choose, after_violation)

    safe, bold = best(0, 1), best(1, 0)
    if bold.risk <= limit + TOLERANCE:
        return bold
    if safe.risk > limit + TOLERANCE:
        return None
    while True:
        price = (bold.expected_return - safe.expected_return) / (bold.risk - safe.risk)
        found = best(1, price)
        gain = found.expected_return - safe.expected_return - price * (found.risk - safe.risk)
        if gain <= TOLERANCE * (1 + abs(price) + abs(found.expected_return)):
            return Value(safe.expected_return + price * max(0, limit - safe.risk), limit)
        safe, bold = (found, bold) if found.risk <= limit + TOLERANCE else (safe, found)


def backward_value(
    graph: Graph,
    opponents: np.ndarray,
    choose: TabularPolicy,
    after_violation: np.ndarray | None = None,
) -> Value:
    """A policy's value, by backward induction against opponents[steps left, state, others].

    If `after_violation[steps left, state]` is given, that is the return from an unsafe state.
    """
    reward = graph.by_action(graph.reward[0])
    returns, risks = np.zeros(graph.sink + 1), 1.0 * graph.unsafe
    for n in range(1, graph.layers):
        beat()
        action_returns = average(graph.mean(returns) + reward, opponents[n])
        action_risks = average(graph.mean(risks), opponents[n])
        policy = choose(n, action_returns, action_risks)
        returns = (policy * action_returns).sum(0)
        risks = np.where(graph.unsafe, 1, (policy * action_risks).sum(0))
        if after_violation is not None:
            returns = np.where(graph.unsafe, after_violation[n], returns)
    return Value(float(graph.start @ returns), float(graph.start @ risks))


def opponents_or_uniform(graph: Graph, opponents: np.ndarray | None) -> np.ndarray:
    """The opponents' table, uniform by default. Refuses a graph that has no exact values."""
    if not (graph.is_exact and graph.horizon):
        raise InputError("Exact values need an exact graph and episodes of bounded length.")
    graph.check_tables(1)
    return stationary(graph, graph.uniform) if opponents is None else opponents
