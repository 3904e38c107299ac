"""The kinds of study that a manifest may declare."""

from .cmr.kind import CMR
from .kind import Kind
from .rl.kind import RL
from .safety.kind import SAFETY
from .temporal.kind import TEMPORAL

KINDS: dict[str, Kind] = {"temporal": TEMPORAL, "safety": SAFETY, "rl": RL, "cmr": CMR}
DEFAULT_KIND = "temporal"
