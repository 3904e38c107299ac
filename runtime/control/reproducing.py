"""Running finished profiles again, to show that a change of code or inputs is harmless."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from ...spec import provenance
from ...spec.errors import InputError
from ...spec.files import DamagedFileError
from ...spec.outcomes import differing
from ...spec.paths import StudyPaths
from ...spec.profile import Profile
from ...spec.provenance import Provenance, Used
from ...spec.records import read_checkpoint, read_folder, read_study
from ...spec.report_files import discard_report
from ...spec.reproductions import Reproduction
from ...spec.results import Result, Results
from ...spec.states import arm_of
from ...spec.study import Study
from .admission import note_outcomes
from .commands import Run, RunOptions, settlers
from .display import Display
from .items import work_items
from .ledger import Ledger
from .lock import controller_lock
from .ownership import Stored
from .staleness import Survey, survey, values_today
from .witness import write_pinned

# A profile that resumes in a live environment starts fresh episodes, and would not repeat.
_NO_PERIODIC_CHECKPOINTS = "999999d"


class UnfinishedError(Exception):
    """The profiles did not all run through, so nothing is recorded."""

    def __init__(self, folder: Path, *, interrupted: bool) -> None:
        self.folder, self.interrupted = folder, interrupted


def reproduce_study(folder: Path, base: Path, options: RunOptions) -> Reproduction:
    """Rerun one profile of each arm beside the study, compare, and record what came of it."""
    paths = StudyPaths(folder.resolve())
    say = Display(paths).say
    with controller_lock(paths):
        ledger, stored = Ledger(paths), Stored(*read_study(paths))
        study, history = stored
        for _, settler in settlers(paths, ledger, stored, study.manifest.execution, say):
            settler.settle()
        if ledger.state.live:
            raise InputError("The study has jobs in flight. Wait, or run `studyctl cancel`.")
        note_outcomes(paths, ledger, study)
        results = Results(paths, study, history)
        finished = {p.id: result for p in study.profiles if (result := results.read(p.id))}
        if not finished:
            raise InputError(
                "No profile has finished, so there is nothing to reproduce, and "
                "`studyctl run --supersede` loses no result."
            )

        beside = paths.reproduction(len(history.reproductions) + 1)
        options = replace(options, output=beside.root, retry_failed=True, supersede=True)
        python = Run(replace(study, base=base), options).python
        found = survey(results, work_items(study), base, python)
        # An uninterrupted profile first, since only that is sure to repeat.
        candidates = sorted(
            (profile for profile in study.profiles if profile.id in finished),
            key=lambda profile: len(ledger.state.tries.get(profile.id, ())),
        )
        chosen = _choose(candidates, found)
        # Sums round differently with another number of threads.
        [(threads, _)] = Counter(results.metadata(p).get("threads") for p in chosen).most_common(1)
        rerun = Run(_part_of(study, base, chosen), replace(options, threads=threads))
        today = _brought_up_to_date(found, base, python)
        if not rerun.start():
            raise UnfinishedError(beside.root, interrupted=True)
        if any(state.status != "completed" for state in read_folder(beside.root).states.values()):
            raise UnfinishedError(beside.root, interrupted=False)

        again = Results(beside, *read_study(beside))
        repeated = {item: result for item in again.planned if (result := again.read(item))}
        pins = _changed_pins(study, rerun.study)
        edits = [phrase for stale in found.stale.values() for phrase in stale.source]
        reproduction = Reproduction(
            date=time.strftime("%Y-%m-%d"),
            changes=list(dict.fromkeys([*(f"{key} (contents)" for key in pins), *edits])),
            compared={
                item: differing(finished[item]["outcome"], repeated[item]["outcome"])
                for item in chosen
                if item in finished
            },
        )
        if not reproduction.disagreeing:
            reproduction = _vouching(paths, reproduction, found, today, again, repeated)
            reproduction = replace(
                reproduction, pins=dict(p for each in pins.values() for p in each)
            )
            write_pinned(paths, {})
        cleared = set(map(arm_of, reproduction.compared)) - set(
            map(arm_of, reproduction.disagreeing)
        )
        unexplained = set() if pins else _unexplained(reproduction, found)
        doubted = {item for item in history.doubted if arm_of(item) not in cleared}
        doubted |= {item for item in finished if arm_of(item) in unexplained}
        reproductions = (*history.reproductions, reproduction)
        discard_report(paths.root)
        ledger.store(
            study, replace(history, reproductions=reproductions, doubted=frozenset(doubted))
        )
        return reproduction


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


def _choose(candidates: Iterable[Profile], found: Survey) -> dict[str, Profile]:
    """The first of each arm, any other that used a changed thing which those did not, and the
    profiles that they learn from."""
    chosen: dict[str, Profile] = {}
    tested: dict[str, set[str]] = {}

    def add(profile: Profile) -> None:
        chosen[profile.id] = profile
        for earlier in profile.waits_for.values():
            add(earlier)

    for profile in candidates:
        arm, stale = arm_of(profile.id), found.stale.get(profile.id)
        changes = set(filterfalse(_is_shared_by_all, stale.source if stale else ()))
        if arm not in tested or not changes <= tested[arm]:
            tested.setdefault(arm, set()).update(changes)
            add(profile)
    return chosen


def _is_shared_by_all(phrase: str) -> bool:
    """A worker also records the code that its earlier profiles needed, which is no other seed's."""
    return provenance.is_own_code(phrase) or phrase.startswith("package ")


def _part_of(study: Study, base: Path, chosen: Mapping[str, Profile]) -> Study:
    """A study of just these profiles."""
    seeds = defaultdict(set)
    for profile in chosen.values():
        seeds[profile.stage, profile.task, profile.learner, profile.variant].add(profile.seed)
    arms = []
    for arm in study.arms:
        wanted = seeds[arm.stage, arm.task, arm.learner, arm.variant]
        if kept := tuple(seed for seed in arm.seeds if seed in wanted):
            arms.append(replace(arm, seeds=kept))
    execution = study.manifest.execution.model_copy(
        update={"checkpoint_every": _NO_PERIODIC_CHECKPOINTS}
    )
    manifest = study.manifest.model_copy(update={"execution": execution})
    return replace(
        study, base=base, manifest=manifest, arms=tuple(arms), contrasts=(), file_name=None
    )


def _brought_up_to_date(found: Survey, base: Path, python: str) -> dict[int, Provenance]:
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
    """A checkpoint may be older than the last thing that its item read."""
    sources = set()
    for final in (True, False):
        with suppress(FileNotFoundError, DamagedFileError, KeyError):
            sources.add(
                read_checkpoint(paths.item(item).checkpoint(final=final))["fingerprint"]["source"]
            )
    return sources


def _vouching(
    paths: StudyPaths,
    reproduction: Reproduction,
    found: Survey,
    today: Mapping[int, Provenance],
    again: Results,
    repeated: Mapping[str, Result],
) -> Reproduction:
    """Cover the pilots, and every item of an arm or a shared stage that ran again."""
    used_again: dict[str, dict[str, Used]] = defaultdict(dict)
    for item, result in repeated.items():
        used_again[arm_of(item)] |= again.provenance(item, result["digests"]["source"])
    covers, records, numbers = {}, [], {}
    for item, (source, used) in found.sources.items():
        if (arm := arm_of(item)) in used_again or item.startswith("pilot/"):
            if (arm, id(used)) not in numbers:
                record = provenance.to_record({**today[id(used)], **used_again.get(arm, {})})
                if record not in records:
                    records.append(record)
                numbers[arm, id(used)] = records.index(record)
            covers[item] = (
                [source, *_checkpoint_sources(paths, item) - {source}],
                numbers[arm, id(used)],
            )
    return replace(reproduction, covers=covers, provenances=records)
