"""What the outcomes of a reproduction show about the results that a study already has."""

import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....spec.files import DamagedFileError
from ....spec.records import Stored, provenance, read_checkpoint, read_study
from ....spec.records.amendments import History
from ....spec.records.outcomes import differing
from ....spec.records.paths import StudyPaths
from ....spec.records.provenance import Provenance, Used
from ....spec.records.reproductions import Reproduction
from ....spec.records.results import Result, Results
from ....spec.records.states import arm_of
from ....spec.study import Study
from .staleness import Survey, values_today


def add_reproduction(
    results: Results,
    stored: Stored,
    beside: StudyPaths,
    found: Survey,
    today: Mapping[int, Provenance],
) -> History:
    """The study's history with the reproduction that has finished in `beside`."""
    (study, history), rerun = stored, read_study(beside)
    again = Results(beside, *rerun)
    repeated = {item: result for item in again.planned if (result := again.read(item))}
    finished = {p.id: result for p in study.profiles if (result := results.read(p.id))}
    pins = _changed_pins(study, rerun.study)
    edits = [phrase for stale in found.stale.values() for phrase in stale.source]
    reproduction = Reproduction(
        date=time.strftime("%Y-%m-%d"),
        changes=list(dict.fromkeys([*(f"{key} (contents)" for key in pins), *edits])),
        compared={
            item: differing(finished[item]["outcome"], result["outcome"])
            for item, result in repeated.items()
            if item in finished
        },
    )
    if not reproduction.disagreeing:
        covers, provenances = _covers(results.paths, found, today, again, repeated)
        same = dict(pair for pairs in pins.values() for pair in pairs)
        reproduction = replace(reproduction, covers=covers, provenances=provenances, pins=same)

    tried, differed = (
        set(map(arm_of, x)) for x in (reproduction.compared, reproduction.disagreeing)
    )
    unexplained = set() if pins else _unexplained(reproduction, found)
    doubted = {item for item in history.doubted if arm_of(item) not in tried - differed}
    doubted |= {item for item in finished if arm_of(item) in unexplained}
    reproductions = (*history.reproductions, reproduction)
    return replace(history, reproductions=reproductions, doubted=frozenset(doubted))


def provenances_today(found: Survey, base: Path, python: str) -> dict[int, Provenance]:
    """By its id(), each provenance with today's values, and without the code that is gone."""
    distinct = {id(used): used for _, used in found.sources.values()}
    blank = [{k: Used("", e.places) for k, e in used.items()} for used in distinct.values()]
    return {
        number: {
            key: Used(value, used[key].places)
            for key, value in values.items()
            if value != provenance.MISSING or key.startswith("file ")
        }
        for number, used, values in zip(
            distinct, blank, values_today(blank, base, python), strict=True
        )
    }


def _unexplained(reproduction: Reproduction, found: Survey) -> set[str]:
    """The arms that gave another outcome although nothing that they are known to use has changed.

    Release 0.1.0 recorded no data files. There, an upgrade does not explain why one arm of a task
    differs while another agrees.
    """

    def task_of(item: str) -> str:
        return item.split("/")[1]

    agreeing = {task_of(item) for item, keys in reproduction.compared.items() if not keys}
    return {
        arm_of(item)
        for item in reproduction.disagreeing
        if item not in found.stale
        or (found.stale[item].source == [provenance.UPGRADE] and task_of(item) in agreeing)
    }


def _changed_pins(old: Study, new: Study) -> dict[str, set[tuple[str, str]]]:
    """By the setting that names an input, its digest today with the one in the study."""
    before = {(arm.task, arm.learner, arm.variant): arm.pins for arm in old.arms}
    changed = defaultdict(set)
    for arm in new.arms:
        for key, pin in before[arm.task, arm.learner, arm.variant].items():
            if arm.pins[key] != pin:
                changed[key].add((arm.pins[key], pin))
    return changed


def _checkpoint_sources(paths: StudyPaths, item: str) -> set[str]:
    """The source digests of an item's checkpoints, which may be older than its result's."""
    sources = set()
    for final in (True, False):
        with suppress(FileNotFoundError, DamagedFileError, KeyError):
            sources.add(
                read_checkpoint(paths.item(item).checkpoint(final=final))["fingerprint"]["source"]
            )
    return sources


def _covers(
    paths: StudyPaths,
    found: Survey,
    today: Mapping[int, Provenance],
    again: Results,
    repeated: Mapping[str, Result],
) -> tuple[dict[str, Any], list[Any]]:
    """`Reproduction.covers` and `.provenances`, for pilots, tuning runs and all that ran again."""
    used_again: dict[str, dict[str, Used]] = defaultdict(dict)
    for item, result in repeated.items():
        used_again[arm_of(item)] |= again.provenance(item, result["digests"]["source"])
    covers, records, numbers = {}, [], {}
    for item, (source, used) in found.sources.items():
        if (arm := arm_of(item)) in used_again or item.startswith(("pilot/", "tuning/")):
            if (arm, id(used)) not in numbers:
                record = provenance.to_record({**today[id(used)], **used_again.get(arm, {})})
                if record not in records:
                    records.append(record)
                numbers[arm, id(used)] = records.index(record)
            covers[item] = (
                [source, *_checkpoint_sources(paths, item) - {source}],
                numbers[arm, id(used)],
            )
    return covers, records
