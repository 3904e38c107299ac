"""Best responses by backward induction, and the stack of opponent levels made of them.

Recursive levels follow Yu et al., Model-Based Opponent Modeling, arXiv:2108.01843.
"""

from collections.abc import Callable

import numpy as np

from ..heartbeat import beat
from .graphs.graph import Graph
from .protocol import joint_product
from .scalars import average

TIE = 1e-9
RESPONSE_SHARE = 0.9  # the rest of a level is uniform
LOOKAHEAD = 100  # steps, where episodes have no cap

# A policy is float[steps left, state, choice]. The states run fastest in memory, here and in all
# tables of that shape: NumPy reduces a short last axis many times faster that way.


def new_table(graph: Graph, choices: int) -> np.ndarray:
    """Zeros [steps left, state, choice]."""
    return np.zeros((graph.layers, choices, graph.sink + 1)).swapaxes(1, 2)


def stationary(graph: Graph, policy: np.ndarray) -> np.ndarray:
    """policy[state, choice] as [steps left, state, choice], the same at every step."""
    return np.broadcast_to(np.asfortranarray(policy), (graph.layers, *policy.shape))


def fit_level_zero(graph: Graph, plays: np.ndarray) -> np.ndarray:
    """The opponents' frequencies in plays, rows of (state, others), with add-one smoothing."""
    counts = graph.others_allowed.astype(float)
    np.add.at(counts, tuple(plays.T), 1)
    counts *= graph.others_allowed
    return stationary(graph, counts / counts.sum(1, keepdims=True))


def action_values(graph: Graph, opponents: np.ndarray) -> np.ndarray:
    """[steps left, state, action]: the focal agent's unconstrained optimal return."""
    return _induce(graph, 0, graph.allowed, lambda means, n: average(means, opponents[n]).T)


def build_stack(graph: Graph, ground: np.ndarray, top_level: int) -> tuple[np.ndarray, ...]:
    """Levels 0 (`ground`) to `top_level`, each float[steps left, state, others].

    Each level mostly best responds to the focal agent's best response to the level below.
    """
    levels = [ground]
    for _ in range(top_level):
        focal = _greedy(action_values(graph, levels[-1]))
        others = range(1, len(graph.agents))
        response = joint_product([_respond(graph, agent, focal, levels[-1]) for agent in others])
        level = new_table(graph, graph.uniform.shape[1])
        np.multiply(response, RESPONSE_SHARE, out=level)
        level += (1 - RESPONSE_SHARE) * graph.uniform
        levels.append(level)
    return tuple(levels)


def _by_opponent(graph: Graph, table: np.ndarray, agent: int) -> np.ndarray:
    """[state, others] as [state, the later opponents, this one, the earlier ones]."""
    earlier = np.prod(graph.action_counts[1:agent], dtype=int)
    return table.reshape(len(table), -1, graph.action_counts[agent], earlier)


def opponent_mask(graph: Graph, agent: int) -> np.ndarray:
    """bool[state, action]: the actions that the opponent at this index may take."""
    return _by_opponent(graph, graph.others_allowed, agent).max((1, 3))


def _respond(graph: Graph, agent: int, focal: np.ndarray, below: np.ndarray) -> np.ndarray:
    def own_values(means: np.ndarray, n: int) -> np.ndarray:
        joint = np.einsum("aso,sa->so", means, focal[n])
        rest = _by_opponent(graph, below[n], agent).sum(2, keepdims=True)
        return (_by_opponent(graph, joint, agent) * rest).sum((1, 3))

    return _greedy(_induce(graph, agent, opponent_mask(graph, agent), own_values))


def _induce(
    graph: Graph,
    agent: int,
    allowed: np.ndarray,
    own_values: Callable[[np.ndarray, int], np.ndarray],
) -> np.ndarray:
    """An agent's optimal action values [steps left, state, action], by backward induction."""
    reward = graph.by_action(graph.reward[agent])
    barred = np.asfortranarray(np.where(allowed, 0, -np.inf))
    table = new_table(graph, allowed.shape[1])
    table[0] = barred
    value = np.zeros(graph.sink + 1)
    for n in range(1, graph.layers) if graph.horizon else [0] * LOOKAHEAD:
        beat()
        means = graph.mean(value)
        means += reward
        np.add(own_values(means, n), barred, out=table[n])
        value = table[n].max(1)
    return table


def _greedy(values: np.ndarray) -> np.ndarray:
    """Overwrite action values with the policy that splits their ties evenly."""
    for layer in values:
        best = layer >= layer.max(1, keepdims=True) - TIE
        np.divide(best, best.sum(1, keepdims=True), out=layer)
    return values
