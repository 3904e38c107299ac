"""Python's and NumPy's global generators, from which users' code often draws."""

import pickle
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


class Constructors:
    """The global generators' seed in every constructor, so that all copies are alike."""

    seed = 0
    draws = 0  # how many constructors have used those generators

    @classmethod
    @contextmanager
    def seeded(cls) -> Iterator[None]:
        with seeded_globals(cls.seed):
            before = pickle.dumps(global_states())
            yield
            cls.draws += pickle.dumps(global_states()) != before

    @classmethod
    @contextmanager
    def reseeded(cls, seed: int) -> Iterator[None]:
        """To find out whether what they draw matters."""
        usual, cls.seed = cls.seed, seed
        try:
            yield
        finally:
            cls.seed = usual
