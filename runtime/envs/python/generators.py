"""Finds the random generators that a user's environment holds, by a shallow walk."""

import gc
import pickle
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import cache
from importlib.util import module_from_spec
from itertools import islice
from random import Random, SystemRandom
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ...seeding import global_states, seeded_globals

_DEPTH, _WIDTH, _OBJECTS = 6, 64, 4000  # levels, items of one container, and all that is looked at
_PLAIN = (int, float, str, bytes, type(None), np.ndarray, np.generic)
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class Place(NamedTuple):
    module: str  # that holds it for all copies, or "" if the environment does
    path: str

    def __str__(self) -> str:
        return (self.module or "env") + self.path


def generator_states(env: Any) -> dict[Place, bytes]:
    """The states of the environment's generators, and of the global ones."""
    places = Place("random", ""), Place("numpy.random", "")
    states = dict(zip(places, map(pickle.dumps, global_states()), strict=True))
    return states | {place: _state(each) for place, each in _generators(env).items()}


def rewinder(env: Any) -> Callable[[], None]:
    """A function that gives the generators which all copies share their present states back."""
    kinds = (Random, np.random.RandomState, np.random.Generator)
    shared = [each for place, each in _generators(env).items() if place.module]
    saved: list[Any] = [(each, deepcopy(each)) for each in shared if isinstance(each, kinds)]

    def rewind() -> None:
        for generator, then in saved:
            if isinstance(generator, Random):
                generator.setstate(then.getstate())
            elif isinstance(generator, np.random.RandomState):
                generator.set_state(then.get_state(legacy=False))
            else:
                generator.bit_generator.state = then.bit_generator.state

    return rewind


def is_constant_on_import(place: Place) -> bool:
    """Whether every process starts a module's generator alike. Only running the module tells."""

    def on_import() -> bytes:
        spec: Any = sys.modules[place.module].__spec__
        with seeded_globals():
            spec.loader.exec_module(module := module_from_spec(spec))
        return _state(_held_by(module, set())[place])

    with suppress(Exception):  # a module that cannot run twice gets the benefit of the doubt
        return on_import() == on_import()
    return False


def _generators(env: Any) -> dict[Place, Any]:
    names: set[str] = set()
    own = {Place("", path): each for path, each in _walk([("", env)], "", names)}
    package, shared = type(env.unwrapped).__module__.partition(".")[0], {}
    done: set[str] = set()
    for _ in range(3):  # the modules of its classes, and those that they use
        for name in sorted(names - done):
            done.add(name)
            if _is_users(name, package):
                shared |= _held_by(sys.modules[name], names)
    taken = set(map(id, shared.values()))
    return shared | {place: each for place, each in own.items() if id(each) not in taken}


def _held_by(module: ModuleType, names: set[str]) -> dict[Place, Any]:
    found = _walk(_attributes(module), module.__name__, names)
    return {Place(module.__name__, path): each for path, each in found}


@cache
def _is_users(name: str, package: str) -> bool:
    file, top = getattr(sys.modules.get(name), "__file__", None), name.partition(".")[0]
    if not file or top == __name__.partition(".")[0]:
        return False
    return top == package or not file.startswith(_LIBRARIES)


def _walk(
    roots: Iterable[tuple[str, Any]], module: str, names: set[str]
) -> Iterator[tuple[str, Any]]:
    """Generators with their paths. `names` gains the modules whose code is met on the way."""
    queue, seen = deque((path, each, 0) for path, each in roots), {}
    while queue and len(seen) < _OBJECTS:
        path, value, depth = queue.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if _is_generator(value, path):
            yield path, value
        elif depth < _DEPTH:
            parts = (part for part in _parts(value, module, names) if not _is_plain(part[1]))
            queue.extend((path + key, each, depth + 1) for key, each in parts)


def _parts(value: Any, module: str, names: set[str]) -> Iterable[tuple[str, Any]]:
    kind = type(value)  # not isinstance, which a proxy would answer by running code
    if issubclass(kind, ModuleType):
        names.add(value.__name__)
        return ()
    if issubclass(kind, type):
        names.update(str(each.__module__) for each in value.__mro__)
        return _attributes(value) if value.__module__ == module else ()
    if kind is FunctionType:
        names.add(str(value.__module__))
        return _numbered((*(value.__closure__ or ()), *(value.__defaults__ or ())))
    if issubclass(kind, dict):
        return ((f"[{key!r:.40}]", each) for key, each in islice(value.items(), _WIDTH))
    if issubclass(kind, list | tuple | deque):
        return _numbered(value)
    return [(".__class__", kind), *(_attributes(value) or _numbered(gc.get_referents(value)))]


def _attributes(owner: Any) -> list[tuple[str, Any]]:
    if not type(owner).__dictoffset__:
        return []
    held = getattr(owner, "__dict__", {}).items()
    return [(f".{name}", each) for name, each in held if not str(name).startswith("__")]


def _numbered(items: Iterable[Any]) -> list[tuple[str, Any]]:
    return [(f"[{index}]", each) for index, each in enumerate(islice(items, _WIDTH))]


def _is_plain(value: Any) -> bool:
    return issubclass(type(value), _PLAIN)


def _is_generator(value: Any, path: str) -> bool:
    kind = type(value)
    if issubclass(kind, Random | np.random.Generator | np.random.RandomState):
        return not issubclass(kind, SystemRandom)
    if kind.__name__ == "ArrayImpl":  # only its name tells an old-style JAX key from other arrays
        is_named = any(word in path.rpartition(".")[2].lower() for word in ("key", "rng"))
        return is_named and (value.dtype, value.shape) == (np.uint32, (2,))
    return kind.__name__ == "PRNGKeyArray" or _is_torchs(value)


def _is_torchs(value: Any) -> bool:
    return type(value).__name__ == "Generator" and type(value).__module__.startswith("torch")


def _state(generator: Any) -> bytes:
    if isinstance(generator, Random):
        return pickle.dumps(generator.getstate())
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    if isinstance(generator, np.random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    if _is_torchs(generator):
        return generator.get_state().numpy().tobytes()
    return repr(generator).encode()
