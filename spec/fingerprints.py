"""The three digests of a profile (training, evaluation, source) and the values behind them."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

from .kinds import KINDS
from .profile import Profile
from .shared import SharedStage
from .sources import own_files, source_digest, user_files

PARTS = ("training", "evaluation", "source")
Parts = dict[str, dict[str, Any]]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`."""
    flat = {}
    for key, value in values.items():
        if isinstance(value, dict) and (value or not prefix):  # a nested {} is a value
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def describe_changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """A phrase for each key on which two flat mappings differ."""

    def shown(values: dict[str, Any], key: str) -> str:
        return json.dumps(values[key], ensure_ascii=False) if key in values else "unset"

    pairs = ((key, shown(old, key), shown(new, key)) for key in old | new)
    return [f"{key} from {before} to {after}" for key, before, after in pairs if before != after]


def contents(pins: Mapping[str, str]) -> dict[str, str]:
    """Pins as values beside the settings that they belong to."""
    return {f"{key} (contents)": pin for key, pin in pins.items()}


def unfingerprinted(profile: Profile) -> dict[str, Any]:
    """The settings that only judge or describe a result, such as thresholds."""
    neither = KINDS[profile.kind].roles.neither(profile.settings)
    return flatten(profile.settings.model_dump(mode="json", include=neither))


@dataclass(frozen=True)
class Fingerprint:
    """Digests leave out defaults, so a key that a later release adds does not change them."""

    # Told whether to leave out the defaults. Most readers never need them, and they are many.
    parts: Callable[[bool], Parts]

    @cached_property
    def values(self) -> Parts:
        return self.parts(False)

    @cached_property
    def chosen(self) -> Parts:
        """The values that are not defaults."""
        return self.parts(True)

    @property
    def digests(self) -> dict[str, str]:
        return {part: digest(self.chosen[part]) for part in PARTS}

    def to_record(self) -> dict[str, Any]:
        return {"digests": self.digests, "values": self.values}

    def changes_from(self, digests: dict[str, str], values: dict[str, Any]) -> list[str]:
        """What has changed since a stored fingerprint; nothing if the two are compatible."""
        changes = []
        for part, current in self.digests.items():
            if digests.get(part) == current:
                continue
            old, new = values.get(part, {}), self.values[part]
            if part == "source":
                named = [name for name in old | new if old.get(name) != new.get(name)]
                named = [f"source file {name}" for name in named]
            else:
                known = {key: new[key] for key in new if key in old or key in self.chosen[part]}
                named = describe_changes(old, known)
            changes += named if old and named else [f"the {part} digest"]
        return changes


class Fingerprinter:
    """Fingerprints of a study's profiles. Each source file and each arm is read once."""

    def __init__(self, base: Path | None) -> None:
        """With no `base` it reads no source, so the source digests mean nothing."""
        self._base = base
        self._arms: dict[tuple[str, ...], Fingerprint] = {}
        self._sources: dict[tuple[str, ...], dict[str, str]] = {}
        self.files: dict[Path, str] = {}  # the digest of each source file read so far

    def __call__(self, item: Profile | SharedStage) -> Fingerprint:
        return self._of_stage(item) if isinstance(item, SharedStage) else self._of_profile(item)

    def _of_stage(self, stage: SharedStage) -> Fingerprint:
        source = self._of_profile(stage.profile).values["source"]

        def parts(exclude_defaults: bool) -> Parts:
            inputs = flatten(stage.inputs(exclude_defaults=exclude_defaults))
            training = inputs | contents(stage.pins) | {"seed": stage.seed}
            return {"training": training, "evaluation": {}, "source": source}

        return Fingerprint(parts)

    def _of_profile(self, profile: Profile) -> Fingerprint:
        key = (profile.stage, profile.block, profile.task, profile.learner, profile.variant)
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
        references = (getattr(settings, name) or "" for name in roles.code)
        source = self._source(tuple(text.partition(":")[0] for text in references if ":" in text))

        def parts(exclude_defaults: bool) -> Parts:
            dumped = settings.model_dump(
                mode="json", exclude=roles.neither(settings), exclude_defaults=exclude_defaults
            )
            found: Parts = {"training": {}, "evaluation": {}, "source": source}
            for key, value in (flatten(dumped) | contents(profile.pins)).items():
                setting = re.split(r"[. ]", key, maxsplit=1)[0]
                found["evaluation" if setting in roles.evaluation else "training"][key] = value
            orders = {f"the order of {k}": list(attrgetter(k)(settings)) for k in roles.ordered}
            found["training"] |= {key: order for key, order in orders.items() if len(order) > 1}
            return found

        return Fingerprint(parts)

    def _source(self, modules: tuple[str, ...]) -> dict[str, str]:
        if modules not in self._sources:
            files = own_files() | user_files(modules, self._base) if self._base else {}
            for path in set(files.values()) - self.files.keys():
                self.files[path] = source_digest(path)
            self._sources[modules] = {name: self.files[path] for name, path in files.items()}
        return self._sources[modules]
