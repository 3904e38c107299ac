"""The samples that an on-policy update draws its minibatches from."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

_MAX_PACKED_SHUFFLE = 4096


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
    if size <= _MAX_PACKED_SHUFFLE:
        # Sorting 20 random bits with the index packed below them is four times as fast.
        index = jnp.arange(size, dtype=jnp.uint32)
        packed = jax.random.bits(key, (epochs, size), jnp.uint32) * _MAX_PACKED_SHUFFLE + index
        order = (jax.lax.sort(packed, is_stable=False) % _MAX_PACKED_SHUFFLE).astype(jnp.int32)
    else:
        cpu, default = (partial(each, size, epochs) for each in (_by_swaps, _by_sorting))
        order = jax.lax.platform_dependent(key, cpu=cpu, default=default)
    return order.reshape(epochs * parts, -1)


def _by_sorting(size: int, epochs: int, key: jax.Array) -> jax.Array:
    return jax.vmap(lambda k: jax.random.permutation(k, size))(jax.random.split(key, epochs))


def _by_swaps(size: int, epochs: int, key: jax.Array) -> jax.Array:
    """Fisher and Yates's shuffle, inside out. XLA makes so small a loop one function on the CPU."""
    place = jnp.arange(size, dtype=jnp.uint32)
    first = size * jnp.arange(epochs, dtype=jnp.uint32)[:, None]  # the epochs lie end to end
    partners = (first + jax.random.bits(key, (epochs, size), jnp.uint32) % (place + 1)).ravel()

    def swap(i: jax.Array, order: jax.Array) -> jax.Array:
        i, j = jnp.uint32(i), partners[i]
        order = jax.lax.dynamic_update_slice(order, jax.lax.dynamic_slice(order, (j,), (1,)), (i,))
        return jax.lax.dynamic_update_slice(order, i[None], (j,))

    order = jax.lax.fori_loop(0, len(partners), swap, jnp.zeros_like(partners))
    return (order.reshape(epochs, size) - first).astype(jnp.int32)
