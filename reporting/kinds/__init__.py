"""How each kind of study is reported. A kind that is not listed here gets the defaults."""

from . import cmr, custom, rl, safety, temporal
from .reporter import Reporter

REPORTERS: dict[str, Reporter] = {
    "temporal": temporal.REPORTER,
    "safety": safety.REPORTER,
    "rl": rl.REPORTER,
    "cmr": cmr.REPORTER,
    "custom": custom.REPORTER,
}
