"""One module per kind of study, each with `run(profile, workspace)`, which returns raw outcomes."""

from importlib import import_module
from types import ModuleType

from ...spec.kinds import KINDS


def load_kind(name: str) -> ModuleType:
    """Import a kind's module, and with it JAX or torch."""
    return import_module(KINDS[name].runtime or f"{__name__}.{name}")
