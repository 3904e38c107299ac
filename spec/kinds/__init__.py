"""The kinds of study that a manifest may declare."""

from .kind import Kind
from .temporal import TEMPORAL

KINDS: dict[str, Kind] = {"temporal": TEMPORAL}
DEFAULT_KIND = "temporal"
