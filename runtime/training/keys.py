"""Random streams. Each derives from the seed, a purpose and counters, never from another's use."""

from enum import IntEnum

import jax
import numpy as np


class Purpose(IntEnum):
    WEIGHTS = 0
    FIRST_RESET = 1
    TRAINING_ENV = 2
    TRAINING_ACTIONS = 3
    SHUFFLE = 4
    EVALUATION_ENV = 5
    EVALUATION_ACTIONS = 6
    VERIFICATION = 7


def root_key(seed: int) -> np.ndarray:
    """The key data of a seed. Unlike `jax.random.key`, this tells seeds above 2**32 apart."""
    return np.random.SeedSequence(seed).generate_state(2)


def derive(root: jax.Array | np.ndarray, purpose: Purpose, *counters: int | jax.Array) -> jax.Array:
    key = jax.random.wrap_key_data(jax.numpy.asarray(root), impl="threefry2x32")
    for number in (int(purpose), *counters):
        key = jax.random.fold_in(key, number)
    return key


def host_generator(seed: int, purpose: Purpose, *counters: int) -> np.random.Generator:
    """The same scheme for draws made outside compiled code."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *counters)))
