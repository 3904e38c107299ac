"""Whether an outcome has the shape that its profile should give, and whether two are the same."""

from typing import Any

from ..digests import digest, flatten
from ..kinds import KINDS
from ..profile import Profile

# These follow from the machine, or from settings that only judge or describe a result. A
# custom profile's curves may hold anything, such as its speed.
_INCIDENTAL = ("diagnostics", "curves.", "device", "exact.limit", "exact.optimum", "exact.reason")


def is_outcome_of(profile: Profile, outcome: dict[str, Any]) -> bool:
    try:
        return KINDS[profile.kind].is_outcome(profile.settings, outcome)
    except (AttributeError, LookupError, TypeError):
        return False


def measurements(outcome: dict[str, Any]) -> dict[str, Any]:
    """By dotted key, what a run of the same profile should give again, to six digits."""
    return {
        key: _rounded(value)
        for key, value in flatten(outcome).items()
        if not key.startswith(_INCIDENTAL) and not (key.endswith("_seconds") and "." not in key)
    }


def outcome_digest(outcome: dict[str, Any]) -> str:
    return digest(measurements(outcome))[:16]


def differing(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """The measurements of `old` that `new` does not repeat. A later release may add others."""
    again = measurements(new)
    return [key for key, value in measurements(old).items() if again.get(key, ...) != value]


def _rounded(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_rounded(entry) for entry in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value
