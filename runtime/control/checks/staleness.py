"""Which of a folder's results and checkpoints were made with other settings, code or inputs."""

import json
import subprocess
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....spec.errors import InputError
from ....spec.records import provenance
from ....spec.records.fingerprints import PARTS, Fingerprint, describe_changes
from ....spec.records.provenance import Provenance
from ....spec.records.results import Results, read_result
from ..items import WorkItem
from ..workers.provenance_guard import read_conflicts

# How a fingerprint's keys end where the value is a digest of a file or of a teacher's training.
_DIGEST_KEYS = (" (contents)", "'s training")


@dataclass(frozen=True)
class Stale:
    """What has changed since one item's result or checkpoint was made."""

    settings: list[str]  # a phrase for each changed setting or input
    source: list[str]  # and for each changed module, package or file
    keeps_checkpoints: bool = False  # whether training would give the same again
    may_be_harmless: bool = True  # whether only code and the contents of files have changed

    @property
    def phrases(self) -> list[str]:
        return [*self.settings, *self.source]


@dataclass(frozen=True)
class Survey:
    """The stale items of a folder, and the provenance of all its stored work."""

    stale: dict[str, Stale]
    # Of each item with a result or a checkpoint: its source digest, and what it used.
    sources: dict[str, tuple[str | None, Provenance]]
    mended: frozenset[str] = frozenset()  # items that left no work, and whose code has changed


def survey(results: Results, items: Sequence[WorkItem], base: Path, python: str) -> Survey:
    """Compare stored work with the plan, and with what the workers' `python` would load today."""
    settings, keys, acting, sources, tried = {}, {}, {}, {}, {}
    for item in items:
        result = read_result(results.paths, item.id)
        is_planned = result and item.fingerprint.digests.items() <= result["digests"].items()
        stored = {} if is_planned else results.metadata(item.id).get("fingerprint", {})
        if digests := result["digests"] if result else stored.get("digests"):
            settings[item.id] = item.fingerprint.changes_from(digests, stored)
            if not result:
                settings[item.id].pop("evaluation", None)
            keys[item.id] = _changed_keys(item.fingerprint, digests, stored, settings[item.id])
            if keys[item.id]:
                acting[item.id] = results.roles.in_training(item.fingerprint.values["evaluation"])
            source = digests.get("source")
            if result or results.paths.item(item.id).has_checkpoint():
                sources[item.id] = source, results.provenance(item.id, source)
            elif source:
                tried[item.id] = results.provenance(item.id, source)
    distinct = {id(used): used for _, used in (*sources.values(), *tried.items())}
    conflicts = read_conflicts(results.paths)
    still, *now = values_today([conflicts, *distinct.values()], base, python)
    # Workers would find these again, as when a new module hides one that has not changed.
    found = {key: value for key, value in still.items() if value == conflicts[key].value}
    now = [values | found for values in now]
    changed = dict(zip(distinct, map(provenance.differences, distinct.values(), now), strict=True))
    stale = {}
    for item, parts in settings.items():
        source = changed[id(sources[item][1])] if item in sources else []
        if parts or source:
            retrains = "training" in parts or keys[item].intersection(acting.get(item, ()))
            stale[item] = Stale(
                [phrase for part in PARTS for phrase in parts.get(part, ())],
                source,
                keeps_checkpoints=not (retrains or source),
                may_be_harmless=all(key.endswith(_DIGEST_KEYS) for key in keys[item]),
            )
    return Survey(stale, sources, frozenset(i for i, used in tried.items() if changed[id(used)]))


def _changed_keys(
    now: Fingerprint, digests: dict[str, str], stored: dict[str, Any], parts: Collection[str]
) -> set[str]:
    """The keys whose values differ in these parts, or the parts' names if the old are unknown."""
    if not parts or any(stored.get("digests", {}).get(p) != digests.get(p) for p in PARTS):
        return set(parts)
    old = {key: value for part in PARTS for key, value in stored["values"][part].items()}
    new = {key: value for part in PARTS for key, value in now.values[part].items()}
    keys = {key for part in parts for key in (*stored["values"][part], *now.chosen[part])}
    return {key for key in keys if describe_changes({key: old.get(key)}, {key: new.get(key)})}


def values_today(
    provenances: Sequence[Provenance], base: Path, python: str
) -> list[dict[str, str]]:
    """Today's values of each provenance's entries, as the interpreter `python` finds them."""
    if python == sys.executable or not any(provenances):
        return [provenance.today(each, base) for each in provenances]
    done = subprocess.run(
        [python, "-B", "-P", "-m", __name__, base],
        input=json.dumps([provenance.to_record(each) for each in provenances]),
        capture_output=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        why = done.stderr.strip().rpartition("\n")[2]
        raise InputError(f"{python} could not list the code that jobs would load: {why}")
    return json.loads(done.stdout.splitlines()[-1])


if __name__ == "__main__":
    records = map(provenance.from_record, json.load(sys.stdin))
    print(json.dumps([provenance.today(each, Path(sys.argv[1])) for each in records]))
