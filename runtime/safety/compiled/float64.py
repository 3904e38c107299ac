"""Float64 inside a program that is otherwise traced in float32.

JAX rounds every float64 that it meets outside `in_float64`. So between such functions, in
arguments and in an episode's state, each one travels as its two 32-bit words.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...jax_options import X64, under


def in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, traced with 64-bit types. It must take and return 32-bit ones."""
    return under({X64: True}, function)


def host_words(values: Any) -> np.ndarray:
    """A NumPy array of float64[...] as uint32[..., 2]."""
    return np.ascontiguousarray(values, np.float64)[..., None].view(np.uint32)


def to_words(values: Any) -> jax.Array:
    """Traced float64[...] as uint32[..., 2]."""
    return jax.lax.bitcast_convert_type(jnp.asarray(values, jnp.float64), jnp.uint32)


def from_words(words: Any) -> jax.Array:
    """The inverse of `to_words` and of `host_words`."""
    return jax.lax.bitcast_convert_type(words, jnp.float64)


def random_words(key: jax.Array) -> jax.Array:
    """The randomness of one `uniform` draw."""
    return jax.random.bits(key, (2,), jnp.uint32)


def uniform(words: jax.Array) -> jax.Array:
    """A draw from [0, 1) with 53 random bits, as many as Python's own."""
    high, low = words[0].astype(jnp.float64), (words[1] >> 11).astype(jnp.float64)
    return high * 2.0**-32 + low * 2.0**-53
