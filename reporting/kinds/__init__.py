"""One module per kind of study, each with a `KIND` that says how its outcomes are reported."""

from . import safety, temporal
from .kind import Kind

KINDS: dict[str, Kind] = {"temporal": temporal.KIND, "safety": safety.KIND}
