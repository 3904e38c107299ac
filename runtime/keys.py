"""Random streams. Each derives from the seed, a purpose and counters, never from another's use."""

from enum import IntEnum
from typing import Any

import jax
import numpy as np

_SEED_BITS = 53  # of the 64 in a key; the others hold an agent's index


class Purpose(IntEnum):
    WEIGHTS = 0
    FIRST_RESET = 1
    TRAINING_ENV = 2
    TRAINING_ACTIONS = 3
    UPDATE = 4
    EVALUATION_ENV = 5
    EVALUATION_ACTIONS = 6
    VERIFICATION = 7
    WRAPPER_STATES = 8
    WRAPPER_STEPS = 9
    WRAPPER_REWRITES = 10
    CHECKUPS = 11


def root_key(seed: int) -> np.ndarray:
    """The key data of a seed. Unlike `jax.random.key`, this tells seeds above 2**32 apart."""
    return np.random.SeedSequence(seed).generate_state(2)


def as_key(data: Any) -> jax.Array:
    """The key with these two 32-bit words."""
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def derive(root: jax.Array | np.ndarray, purpose: Purpose, *counters: int | jax.Array) -> jax.Array:
    key = as_key(root)
    for number in (int(purpose), *counters):
        key = jax.random.fold_in(key, number)
    return key


def host_generator(seed: int, purpose: Purpose, *counters: int) -> np.random.Generator:
    """The same scheme for draws made outside compiled code."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *counters)))


def apart_seed(seed: int, purpose: Purpose, *counters: int) -> int:
    """A derived seed: above every study's seeds, and below what JSON's readers would round."""
    return int(host_generator(seed, purpose, *counters).integers(2**32, 2**_SEED_BITS))


def initial_key(seed: int, agent: int) -> jax.Array:
    """The key of an agent's first state. It holds both numbers, for `weights_generator`."""
    words = divmod(agent << _SEED_BITS | seed % 2**_SEED_BITS, 2**32)
    return as_key(np.array(words, np.uint32))


def weights_generator(key: jax.Array, *counters: int) -> np.random.Generator:
    """A NumPy generator for first weights, which follows from a key that is not traced."""
    high, low = np.asarray(jax.random.key_data(key)).tolist()
    agent, seed = divmod(high << 32 | low, 2**_SEED_BITS)
    return host_generator(seed, Purpose.WEIGHTS, agent, *counters)
