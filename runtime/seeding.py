"""Python's, NumPy's and torch's global generators, from which users' code often draws."""

import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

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


@contextmanager
def kept_globals() -> Iterator[None]:
    """Whatever this block draws from the global generators, later draws are as without it."""
    torch = sys.modules.get("torch")
    with seeded_globals(), torch.random.fork_rng(devices=[]) if torch else nullcontext():
        yield


class _SeedingFinder:
    """An import finder that seeds torch as soon as it has been imported."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def find_spec(self, fullname: str, path: Any, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname) if fullname == "torch" else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_seed(module: Any) -> None:
                execute(module)
                module.manual_seed(self._seed)

            spec.loader.exec_module = execute_and_seed
        return spec


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """Seed torch's generators, now or else when the block imports it. This never imports it."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed ^ _APART)
    sys.meta_path.insert(0, finder := _SeedingFinder(seed ^ _APART))
    try:
        yield
    finally:
        with suppress(ValueError):
            sys.meta_path.remove(finder)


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
