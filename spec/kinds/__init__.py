"""The kinds of study that a manifest may declare."""

from .cmr import CMR
from .kind import Kind
from .safety import SAFETY
from .temporal import TEMPORAL

KINDS: dict[str, Kind] = {"temporal": TEMPORAL, "safety": SAFETY, "cmr": CMR}
DEFAULT_KIND = "temporal"
