"""Python's and NumPy's global generators, from which users' code often draws."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_APART = 0x9E3779B9  # from the streams that an environment makes of the same seed


def seed_globals(seed: int) -> None:
    random.seed(seed ^ _APART)
    np.random.seed((seed ^ _APART) % 2**32)


def global_states() -> tuple[tuple, dict]:
    return random.getstate(), np.random.get_state(legacy=False)


@contextmanager
def seeded_globals(seed: int = 0) -> Iterator[None]:
    """Seed the global generators for a while, and then give the caller's states back."""
    python, numpy = global_states()
    seed_globals(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
