"""Real-valued settings as arguments of the compiled update, so that arms can share its program.

Code that reads `traced(settings).lr` gets that argument. Code that reads `settings.lr` gets the
plain number, on which Python can branch, and which becomes a constant of the program.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import jax

Settings = TypeVar("Settings")
Hyperparameters = tuple[dict[str, Any], ...]  # for each of some settings objects, by name


class _Binding:
    """The traced numbers of settings objects, by the objects' ids. It is equal only to itself."""

    def __init__(self, numbers: dict[int, dict[str, Any]]) -> None:
        self.numbers = numbers


# JAX's caches tell its values apart, so no inner `jit` keeps the tracers of an earlier trace.
_binding = jax.make_user_context(None)


class _View:
    def __init__(self, settings: Any, numbers: dict[str, Any]) -> None:
        self._settings, self._numbers = settings, numbers

    def __getattr__(self, name: str) -> Any:
        plain = getattr(self._settings, name)  # which also notes that the setting is read
        return self._numbers.get(name, plain)


def traced(settings: Settings) -> Settings:
    """A view of these settings whose floats are JAX scalars while an update is being traced.

    It takes `agent.training`, `agent.cer`, an `agent`, or a learner's or wrapper's `settings`.
    At any other time, and for any other object, the floats are the plain ones.
    """
    numbers = _binding.value and _binding.value.numbers.get(id(settings))
    return cast(Settings, _View(settings, numbers)) if numbers else settings


def floats_of(settings: object) -> dict[str, float]:
    """The fields that hold a float. This does not count as reading them."""
    fields = object.__getattribute__(settings, "__dict__")
    return {name: value for name, value in fields.items() if type(value) is float}


@contextmanager
def bound(owners: Sequence[object], hyperparameters: Hyperparameters) -> Iterator[None]:
    """Within this, `traced` gives these values in place of their owners' own."""
    binding = _Binding(dict(zip(map(id, owners), hyperparameters, strict=True)))
    try:
        with _binding(binding):
            yield
    finally:
        binding.numbers = {}  # JAX's caches hold on to the binding
