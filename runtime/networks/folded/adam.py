"""Gradient-norm clipping and Adam, on parameters that each stand for several plain weights."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ....spec.settings import Training
from ...learners.hyperparameters import traced


def lazy_adam(lr: Any, training: Training, copies: Any) -> optax.GradientTransformation:
    """Equals `chain(clip_by_global_norm, adam)` on the plain weights; `copies` counts those.

    Folding the clipping and the bias corrections into scalars halves the passes over memory.
    Rows that get no gradient may be left out for a while, and brought up to date by `catch_up`.
    """
    training = traced(training)
    beta1, beta2, max_norm = training.adam_beta1, training.adam_beta2, training.max_grad_norm

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, optax.ScaleByAdamState]:
        gradient = updates  # as optax names it
        norm = jnp.sqrt(inner_product(gradient, gradient, copies))
        scale, count = max_norm / jnp.maximum(norm, max_norm), state.count + 1
        first, second = (1 - beta1) * scale, (1 - beta2) * scale**2
        mu = jax.tree.map(lambda m, g: beta1 * m + first * g, state.mu, gradient)
        nu = jax.tree.map(lambda v, g: beta2 * v + second * g * g, state.nu, gradient)
        step, unbias = lr / (1 - beta1**count), 1 / (1 - beta2**count)

        def change(m: jax.Array, v: jax.Array, copies: jax.Array) -> jax.Array:
            return -(step * m * copies / (jnp.sqrt(v * unbias) + training.adam_epsilon))

        return jax.tree.map(change, mu, nu, copies), optax.ScaleByAdamState(count, mu, nu)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


def catch_up(
    weight: jax.Array, state: Any, copies: Any, lr: jax.Array, training: Training, steps: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """An array and its two moments after `steps` steps with no gradient, in one pass."""
    training = traced(training)
    beta1, beta2, later = training.adam_beta1, training.adam_beta2, np.arange(1, steps + 1)
    count = state.count + later
    first = lr * beta1**later / (1 - beta1**count)
    second, root = jnp.sqrt(beta2**later / (1 - beta2**count)), jnp.sqrt(state.nu)
    reach = sum(first[k] / (root * second[k] + training.adam_epsilon) for k in range(steps))
    return weight - state.mu * copies * reach, state.mu * beta1**steps, state.nu * beta2**steps


def inner_product(left: Any, right: Any, copies: Any) -> jax.Array:
    """The dot product that two gradients have as those of the plain weights."""
    products = jax.tree.map(lambda a, b, count: a * b * count, left, right, copies)
    return jnp.stack([_total(leaf) for leaf in jax.tree.leaves(products)]).sum()


def _total(values: jax.Array) -> jax.Array:
    if values.ndim == 1:
        return values.sum()
    # XLA vectorises sums along rows, but not their merger into one sum.
    return jax.lax.optimization_barrier(values.sum(-1)).sum()
