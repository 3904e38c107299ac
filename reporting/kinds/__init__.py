"""One module per kind of study, each with a `KIND` that says how its outcomes are reported."""

from . import temporal
from .kind import Kind

KINDS: dict[str, Kind] = {"temporal": temporal.KIND}
