"""The kinds of study that a manifest may declare."""

from .kind import Kind
from .safety import SAFETY
from .temporal import TEMPORAL

KINDS: dict[str, Kind] = {"temporal": TEMPORAL, "safety": SAFETY}
DEFAULT_KIND = "temporal"
