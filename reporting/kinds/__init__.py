"""One module per kind of study, each with a `KIND` that says how its outcomes are reported."""

from . import cmr, safety, temporal
from .kind import Kind, Verified

KINDS: dict[str, Kind] = {"temporal": temporal.KIND, "safety": safety.KIND, "cmr": cmr.KIND}

__all__ = ["KINDS", "Kind", "Verified"]
