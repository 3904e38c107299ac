"""Satisfaction probabilities and best responses, by backward induction in float64.

With the others' policies fixed, one agent faces a finite-horizon Markov decision process on the
product. No policy, whatever it remembers, beats the best one that knows the node and the time.
"""

import math

import numpy as np
from scipy.sparse import csr_array

from .product import Product, joint


def satisfaction(product: Product) -> np.ndarray:
    """Each agent's probability of being satisfied when all follow their policies."""
    decisions = product.decisions
    played = [each.move_weights(each.probability) for each in decisions.policies]
    step = _matrix(product, joint(played)[..., None] * decisions.chance, decisions.target)
    value = product.accepting.astype(np.float64)
    for _ in range(product.horizon):
        value[decisions.node] = step @ value
    return value[0].clip(0, 1)


def best_response(product: Product, agent: int) -> float:
    """The most that this agent's probability can be while the others follow their policies."""
    decisions = product.decisions
    own = decisions.policies[agent]
    played = [each.move_weights(each.probability) for each in decisions.policies]
    played[agent] = np.ones_like(played[agent])
    earlier = math.prod(part.shape[1] for part in played[:agent])
    count, moves = played[agent].shape

    def by_own_move(branches: np.ndarray) -> np.ndarray:
        return branches.reshape(count, earlier, moves, -1).swapaxes(1, 2).reshape(count * moves, -1)

    weight = by_own_move(joint(played)[..., None] * decisions.chance)
    step = _matrix(product, weight, by_own_move(decisions.target))
    value = product.accepting[:, agent].astype(np.float64)
    for _ in range(product.horizon):
        per_action = own.action_values((step @ value).reshape(count, moves))
        value[decisions.node] = (per_action * own.allowed).max(1)  # no value is below 0
    return min(1.0, float(value[0]))


def _matrix(product: Product, weight: np.ndarray, target: np.ndarray) -> csr_array:
    """A sparse matrix [row, node], from weights [row, ...] and the nodes that they lead to."""
    starts = np.arange(0, weight.size + 1, weight.size // len(weight), dtype=np.int32)
    shape = (len(weight), len(product.accepting))
    return csr_array((weight.ravel(), target.ravel(), starts), shape=shape)
