"""Whether a result is the one that a study planned: its digests, and its outcome's shape."""

from typing import Any

from .fingerprints import Fingerprint, digest
from .profile import Profile
from .settings import TemporalSettings

# The source digest is left out, since a folder can be read without the code that made it.
_PARTS = ("training", "evaluation")
_COMMON_KEYS = {
    *("steps", "episodes", "train_seconds", "eval_seconds", "mean_length"),
    *("agents", "curve", "diagnostics"),
}
_KEYS = {
    "temporal": _COMMON_KEYS | {"patterns", "unseen_propositions", "flat_potential"},
    "safety": _COMMON_KEYS | {"focal", "training", "collection", "shield", "exact"},
}
_COUNTED = {"temporal": "successes", "safety": "violations"}


def is_outcome_of(profile: Profile, outcome: dict[str, Any]) -> bool:
    if not outcome.keys() >= _KEYS[profile.kind]:
        return False
    settings, agents, episodes = profile.settings, outcome["agents"], outcome["episodes"]
    try:
        counts = [entry[_COUNTED[profile.kind]] for entry in agents.values()]
        if episodes < 1 or not all(0 <= count <= episodes for count in counts):
            return False
    except (AttributeError, LookupError, TypeError):
        return False
    if isinstance(settings, TemporalSettings):
        return agents.keys() == settings.objectives.keys()
    return outcome["focal"] == settings.focal and settings.focal in agents


def has_other_digests(planned: Fingerprint, digests: dict[str, str]) -> bool:
    return any(digests.get(part) != digest(planned.chosen[part]) for part in _PARTS)


def has_same_values(planned: Fingerprint, digests: dict[str, str], stored: dict[str, Any]) -> bool:
    """Digests leave out defaults, so one that a later release moved alters them but no value."""
    return stored.get("digests") == digests and all(
        stored["values"][part].items() <= planned.values[part].items() for part in _PARTS
    )
