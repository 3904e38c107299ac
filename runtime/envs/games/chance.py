"""Uniform choices from raw 32-bit words, so that a game makes one call to the generator.

A choice among n is a remainder, which is uniform to within n / 2**32.
"""

import jax
import jax.numpy as jnp
import numpy as np


def below(words: jax.Array, bound: int | np.ndarray) -> jax.Array:
    """An integer from 0 to bound - 1 for each word."""
    return (words % np.uint32(bound)).astype(jnp.int32)


def distinct(words: jax.Array, bound: int) -> jax.Array:
    """A different integer from 0 to bound - 1 for each word, in random order."""
    order = np.arange(len(words))
    picks = below(words, bound - order)
    for earlier in reversed(order[:-1]):  # later picks step over the earlier ones
        picks += (order > earlier) & (picks >= picks[earlier])
    return picks


def happens(words: jax.Array, probability: float) -> jax.Array:
    """True with `probability` for each word. A word that is true stays so at any higher one."""
    return words < np.uint32(round(probability * 2**32))
