"""The digests of a profile's training and evaluation settings, and the values behind them."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

from ..digests import digest, flatten
from ..kinds import KINDS
from ..planning.shared import SharedStage
from ..profile import Profile
from ..settings import AgentSettings
from .migrations import is_same_setting

PARTS = ("training", "evaluation")
Parts = dict[str, dict[str, Any]]


def describe_changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """A phrase for each key on which two flat mappings differ."""

    def shown(values: dict[str, Any], key: str) -> str:
        return json.dumps(values[key], ensure_ascii=False) if key in values else "unset"

    keys = (key for key in old | new if not is_same_setting(key, old.get(key), new.get(key)))
    pairs = ((key, shown(old, key), shown(new, key)) for key in keys)
    return [f"{key} from {before} to {after}" for key, before, after in pairs if before != after]


def contents(pins: Mapping[str, str]) -> dict[str, str]:
    """The digests of input files, keyed so that each stands beside the setting that names it."""
    return {f"{key} (contents)": pin for key, pin in pins.items()}


def unfingerprinted(profile: Profile) -> dict[str, Any]:
    """The settings that only judge or describe a result, such as thresholds."""
    neither = KINDS[profile.kind].roles.neither(profile.settings)
    return flatten(profile.settings.model_dump(mode="json", include=neither))


@dataclass(frozen=True)
class Fingerprint:
    """A profile's training and evaluation settings, and a digest of each part.

    Digests leave out defaults, so a key that a later release adds does not change them.
    """

    # Gives the values, with or without the defaults. It is called only on demand, as that is slow.
    parts: Callable[[bool], Parts]

    @cached_property
    def values(self) -> Parts:
        return self.parts(False)

    @cached_property
    def chosen(self) -> Parts:
        """The values that are not defaults."""
        return self.parts(True)

    @cached_property
    def digests(self) -> dict[str, str]:
        return {part: digest(self.chosen[part]) for part in PARTS}

    def to_record(self) -> dict[str, Any]:
        return {"digests": self.digests, "values": self.values}

    def changes_from(self, digests: dict[str, str], stored: dict[str, Any]) -> dict[str, list[str]]:
        """By part, what has changed since these digests. `stored` may hold the values behind them.

        Values decide where digests differ, since a later release may move a default, or move a
        setting to the other part.
        """
        parts = [part for part, now in self.digests.items() if digests.get(part) != now]
        if not parts or any(stored.get("digests", {}).get(p) != digests.get(p) for p in PARTS):
            return {part: [f"the {part} digest"] for part in parts}
        old = {key: value for part in PARTS for key, value in stored["values"][part].items()}
        changes = {}
        for part in PARTS:
            new = {k: v for k, v in self.values[part].items() if k in old or k in self.chosen[part]}
            elsewhere = {key for other in PARTS if other != part for key in self.values[other]}
            keys = [key for key in (*stored["values"][part], *new) if key not in elsewhere]
            changes[part] = describe_changes({key: old[key] for key in keys if key in old}, new)
        return {part: phrases for part, phrases in changes.items() if phrases}


class Fingerprinter:
    """Fingerprints of a study's profiles and shared stages. Each arm is worked out once."""

    def __init__(self) -> None:
        self._arms: dict[tuple[str, ...], Fingerprint] = {}

    def __call__(self, item: Profile | SharedStage) -> Fingerprint:
        return self._of_stage(item) if isinstance(item, SharedStage) else self._of_profile(item)

    def _of_stage(self, stage: SharedStage) -> Fingerprint:
        def parts(exclude_defaults: bool) -> Parts:
            inputs = flatten(stage.inputs(exclude_defaults=exclude_defaults))
            return _by_part(stage.profile, inputs | contents(stage.pins) | {"seed": stage.seed})

        return Fingerprint(parts)

    def _of_profile(self, profile: Profile) -> Fingerprint:
        key = (profile.stage, profile.block, profile.arm_name, profile.point)
        if key not in self._arms:
            self._arms[key] = self._of_arm(profile)
        arm = self._arms[key]
        own = {"learner_name": profile.learner, "seed": profile.seed, "steps": profile.steps}
        for name, other in profile.waits_for.items():
            own[f"the {name}'s training"] = digest(self._of_profile(other).chosen["training"])[:16]

        def parts(exclude_defaults: bool) -> Parts:
            of_arm = arm.chosen if exclude_defaults else arm.values
            return of_arm | {"training": of_arm["training"] | own}

        return Fingerprint(parts)

    def _of_arm(self, profile: Profile) -> Fingerprint:
        roles, settings = KINDS[profile.kind].roles, profile.settings

        def parts(exclude_defaults: bool) -> Parts:
            dump = partial(settings.model_dump, mode="json", exclude=roles.neither(settings))
            values = flatten(dump(exclude_defaults=exclude_defaults))
            if roles.moved_defaults:
                values |= {k: v for k, v in flatten(dump()).items() if k in roles.moved_defaults}
            found = _by_part(profile, values | contents(profile.pins))
            orders = {f"the order of {k}": list(attrgetter(k)(settings)) for k in roles.ordered}
            found["training"] |= {key: order for key, order in orders.items() if len(order) > 1}
            return found

        return Fingerprint(parts)


def _by_part(profile: Profile, values: dict[str, Any]) -> Parts:
    evaluation = KINDS[profile.kind].roles.evaluation
    parts: Parts = {part: {} for part in PARTS}
    for key, value in values.items():
        setting = re.split(r"[. ]", key, maxsplit=1)[0]
        parts["evaluation" if setting in evaluation else "training"][key] = value
    return parts


def user_code(profile: Profile) -> tuple[str, ...]:
    """The `module:name` references in a profile's settings."""
    settings = profile.settings
    texts = (getattr(settings, name) for name in KINDS[profile.kind].roles.code)
    classes = settings.user_classes if isinstance(settings, AgentSettings) else ()
    return (*(text for text in texts if text and ":" in text), *(c.reference for c in classes))


def runs_user_code(profile: Profile) -> bool:
    return bool(user_code(profile) or getattr(profile.settings, "command", None))


def isolation_key(profile: Profile) -> tuple[str, ...]:
    """What profiles must agree in to share a process, since users' code has side effects."""
    references = user_code(profile)
    return (profile.task, *references) if runs_user_code(profile) else ()
