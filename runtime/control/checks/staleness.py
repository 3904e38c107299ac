"""Which of a folder's results and checkpoints were made with other settings, code or inputs."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ....spec.errors import InputError
from ....spec.records import provenance
from ....spec.records.fingerprints import PARTS
from ....spec.records.provenance import Provenance
from ....spec.records.results import Results, read_result
from ..items import WorkItem
from ..workers.witness import read_conflicts


@dataclass(frozen=True)
class Stale:
    """What has changed for one item, in phrases."""

    training: list[str]
    evaluation: list[str]
    source: list[str]
    in_training: tuple[str, ...] = ()  # the settings of the evaluation that act during training

    @property
    def phrases(self) -> list[str]:
        return [*self.training, *self.evaluation, *self.source]

    @property
    def keeps_checkpoints(self) -> bool:
        settings = (phrase.partition(" ")[0] for phrase in self.evaluation)
        return not (self.training or self.source or set(self.in_training).intersection(settings))

    @property
    def may_be_harmless(self) -> bool:
        """Whether only code and the contents of files have changed, and no setting."""
        settings = (*self.training, *self.evaluation)
        return all(" (contents) from " in each or "'s training from " in each for each in settings)


@dataclass(frozen=True)
class Survey:
    stale: dict[str, Stale]
    # Of each item with a result or a checkpoint: its source digest, and what it used.
    sources: dict[str, tuple[str | None, Provenance]]


def survey(results: Results, items: Sequence[WorkItem], base: Path, python: str) -> Survey:
    """Compare with the items as planned, and with what the workers' `python` would load today."""
    settings, sources = {}, {}
    for item in items:
        result = read_result(results.paths, item.id)
        is_planned = result and item.fingerprint.digests.items() <= result["digests"].items()
        stored = {} if is_planned else results.metadata(item.id).get("fingerprint", {})
        if digests := result["digests"] if result else stored.get("digests"):
            settings[item.id] = item.fingerprint.changes_from(digests, stored)
            if not result:
                settings[item.id].pop("evaluation", None)
            if result or results.paths.item(item.id).has_checkpoint():
                source = digests.get("source")
                sources[item.id] = source, results.provenance(item.id, source)
    distinct = {id(used): used for _, used in sources.values()}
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
            training, evaluation = (parts.get(part, []) for part in PARTS)
            stale[item] = Stale(training, evaluation, source, results.roles.in_training)
    return Survey(stale, sources)


def values_today(
    provenances: Sequence[Provenance], base: Path, python: str
) -> list[dict[str, str]]:
    """As that interpreter sees them, which has its own packages."""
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
