"""The samples that an on-policy update draws its minibatches from."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

_LEAST_INDEX_BITS, _MOST_INDEX_BITS = 12, 16


class Samples(NamedTuple):
    """One entry per step, stream and environment. All stay fixed throughout the update."""

    row: jax.Array  # of the InputTable
    action: jax.Array
    mask: jax.Array | None
    old_log_prob: jax.Array
    log_ratio: jax.Array  # of the action's probability here to that under which it was taken
    weight: jax.Array  # of the clipped surrogate
    advantage: jax.Array
    targets: Any
    valid: jax.Array  # trains the critic; False for padding
    actor: jax.Array  # trains the actor
    factual: jax.Array  # really happened, and was not replayed by CER


def shuffle(key: jax.Array, size: int, epochs: int, parts: int) -> jax.Array:
    """Sample numbers for every optimiser step: each epoch is a fresh permutation, cut evenly."""
    if (bits := max((size - 1).bit_length(), _LEAST_INDEX_BITS)) <= _MOST_INDEX_BITS:
        # Sorting random bits with the index packed below them is four to seven times as fast.
        # Samples that tie lie side by side, so their order seldom decides a minibatch.
        index = jnp.arange(size, dtype=jnp.uint32)
        packed = jax.random.bits(key, (epochs, size), jnp.uint32) * 2**bits + index
        order = (jax.lax.sort(packed, is_stable=False) % 2**bits).astype(jnp.int32)
    else:
        order = jax.vmap(lambda k: jax.random.permutation(k, size))(jax.random.split(key, epochs))
    return order.reshape(epochs * parts, -1)
