"""Whether a result is the one that a study planned: its digests, and its outcome's shape."""

from typing import Any

from .fingerprints import Fingerprint, digest
from .kinds import KINDS
from .profile import Profile

# The source digest is left out, since a folder can be read without the code that made it.
_PARTS = ("training", "evaluation")


def is_outcome_of(profile: Profile, outcome: dict[str, Any]) -> bool:
    try:
        return KINDS[profile.kind].is_outcome(profile.settings, outcome)
    except (AttributeError, LookupError, TypeError):
        return False


def has_other_digests(planned: Fingerprint, digests: dict[str, str]) -> bool:
    return any(digests.get(part) != digest(planned.chosen[part]) for part in _PARTS)


def has_same_values(planned: Fingerprint, digests: dict[str, str], stored: dict[str, Any]) -> bool:
    """Digests leave out defaults, so one that a later release moved alters them but no value."""
    return stored.get("digests") == digests and all(
        stored["values"][part].items() <= planned.values[part].items() for part in _PARTS
    )
