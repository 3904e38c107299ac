"""Gradient-norm clipping and Adam, on parameters that each stand for several dense weights."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

ADAM = optax.scale_by_adam(eps=1e-5)


def inner_product(left: Any, right: Any, multiplicity: Any) -> jax.Array:
    """Of two gradients, as the dense network would have it."""
    sums = jax.tree.map(lambda a, b, count: (a * b * count).sum(), left, right, multiplicity)
    return jnp.stack(jax.tree.leaves(sums)).sum()


def descend(
    params: Any, moments: Any, gradient: Any, multiplicity: Any, lr: jax.Array, max_norm: float
) -> tuple[Any, Any]:
    norm = jnp.sqrt(inner_product(gradient, gradient, multiplicity))
    scale = max_norm / jnp.maximum(norm, max_norm)
    direction, moments = ADAM.update(jax.tree.map(lambda g: g * scale, gradient), moments)
    params = jax.tree.map(lambda p, d, count: p - lr * count * d, params, direction, multiplicity)
    return params, moments
