"""Gradient-norm clipping and Adam, on parameters that each stand for several dense weights.

This equals optax's `chain(clip_by_global_norm, adam)` on the dense network. It is spelled out
because folding the clipping and the bias corrections into scalars halves its passes over memory.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-5


class Moments(NamedTuple):
    count: Any
    mu: Any
    nu: Any


def inner_product(left: Any, right: Any, multiplicity: Any) -> jax.Array:
    """Of two gradients, as the dense network would have it."""
    products = jax.tree.map(lambda a, b, count: a * b * count, left, right, multiplicity)
    return jnp.stack([_total(leaf) for leaf in jax.tree.leaves(products)]).sum()


def _total(values: jax.Array) -> jax.Array:
    if values.ndim == 1:
        return values.sum()
    # XLA vectorises sums along rows, but not their merger into one sum.
    return jax.lax.optimization_barrier(values.sum(-1)).sum()


def descend(
    params: Any, moments: Moments, gradient: Any, multiplicity: Any, lr: jax.Array, max_norm: float
) -> tuple[Any, Moments]:
    norm = jnp.sqrt(inner_product(gradient, gradient, multiplicity))
    scale, count = max_norm / jnp.maximum(norm, max_norm), moments.count + 1
    first, second = (1 - BETA1) * scale, (1 - BETA2) * scale**2
    mu = jax.tree.map(lambda m, g: BETA1 * m + first * g, moments.mu, gradient)
    nu = jax.tree.map(lambda v, g: BETA2 * v + second * g * g, moments.nu, gradient)
    step, unbias = lr / (1 - BETA1**count), 1 / (1 - BETA2**count)

    def move(weight: jax.Array, m: jax.Array, v: jax.Array, copies: jax.Array) -> jax.Array:
        return weight - step * m * copies / (jnp.sqrt(v * unbias) + EPSILON)

    return jax.tree.map(move, params, mu, nu, multiplicity), Moments(count, mu, nu)


def coast(
    weight: jax.Array, moments: Moments, copies: Any, lr: jax.Array, steps: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """An array and its two moments after `steps` steps with no gradient, in one pass."""
    later = np.arange(1, steps + 1)
    count = moments.count + later
    first = lr * BETA1**later / (1 - BETA1**count)
    second, root = jnp.sqrt(BETA2**later / (1 - BETA2**count)), jnp.sqrt(moments.nu)
    reach = sum(first[k] / (root * second[k] + EPSILON) for k in range(steps))
    return (
        weight - moments.mu * copies * reach,
        moments.mu * BETA1**steps,
        moments.nu * BETA2**steps,
    )
