"""Running finished profiles again, to show that a change of code or inputs is harmless."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from ....spec.errors import InputError
from ....spec.profile import Profile
from ....spec.records import provenance, read_folder, read_study
from ....spec.records.paths import StudyPaths
from ....spec.records.report_files import discard_report
from ....spec.records.reproductions import Reproduction
from ....spec.records.results import Results
from ....spec.records.states import arm_of
from ....spec.study import Study
from ..backend import Backend, choose_executor, executors_in_use
from ..commands import Run, RunOptions
from ..display import Display
from ..items import work_items
from ..ledger import Ledger
from ..lock import controller_lock
from ..reconciler import Reconciler
from ..workers.provenance_guard import write_pinned
from .admission import note_outcomes
from .staleness import Survey, survey
from .vouching import add_reproduction, provenances_today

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
        ledger, stored = Ledger(paths), read_study(paths)
        study, history = stored
        results, execution = Results(paths, study, history), study.manifest.execution
        for executor in executors_in_use(paths, ledger.state, execution, say):
            Reconciler(ledger, results.read, executor).settle()
        if ledger.state.live:
            raise InputError("The study has jobs in flight. Wait, or run `studyctl cancel`.")
        note_outcomes(paths, ledger, study)
        finished = [profile for profile in study.profiles if results.read(profile.id)]
        if not finished:
            raise InputError(
                "No profile has finished, so there is nothing to reproduce, and "
                "`studyctl run --supersede` loses no result."
            )

        beside = paths.reproduction(len(history.reproductions) + 1)
        options = replace(options, output=beside.root, retry_failed=True, supersede=True)
        name = choose_executor(execution, options.executor, options.jobs)
        python = Backend(name, execution, beside, base, paths.root).python
        found = survey(results, work_items(study), base, python)
        # An uninterrupted profile first, since only that is sure to repeat.
        finished.sort(key=lambda profile: len(ledger.state.tries.get(profile.id, ())))
        chosen = _choose(finished, found)
        # Sums round differently with another number of threads.
        [(threads, _)] = Counter(results.metadata(p).get("threads") for p in chosen).most_common(1)
        rerun = Run(_part_of(study, base, chosen), replace(options, threads=threads))
        today = provenances_today(found, base, python)
        if not rerun.start():
            raise UnfinishedError(beside.root, interrupted=True)
        if any(state.status != "completed" for state in read_folder(beside.root).states.values()):
            raise UnfinishedError(beside.root, interrupted=False)

        history = add_reproduction(results, stored, beside, found, today)
        discard_report(paths.root)
        ledger.store(study, history)
        if not history.reproductions[-1].disagreeing:
            write_pinned(paths, {})  # with it go the conflicts that workers have reported
        return history.reproductions[-1]


def _choose(candidates: Iterable[Profile], found: Survey) -> dict[str, Profile]:
    """The profiles to run again, by id.

    These are the first of each arm, any other that alone used something that has changed, and the
    profiles that they learn from.
    """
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
    """Whether the change is to studyctl or a package, which no seed is taken to use alone.

    A worker also records the code that its earlier profiles loaded, so seeds differ by chance.
    """
    return provenance.is_own_code(phrase) or phrase.startswith("package ")


def _part_of(study: Study, base: Path, chosen: Mapping[str, Profile]) -> Study:
    """A study of just these profiles."""
    seeds = defaultdict(set)
    for profile in chosen.values():
        seeds[profile.stage, profile.task, profile.learner, profile.variant].add(profile.seed)
    arms = []
    for arm in study.tuned_arms:
        wanted = seeds[arm.stage, arm.task, arm.learner, arm.variant]
        if kept := tuple(seed for seed in arm.seeds if seed in wanted):
            arms.append(replace(arm, seeds=kept))
    execution = study.manifest.execution.model_copy(
        update={"checkpoint_every": _NO_PERIODIC_CHECKPOINTS, "tensorboard": False}
    )
    manifest = study.manifest.model_copy(update={"execution": execution})
    return replace(
        study.as_declared,
        base=base,
        manifest=manifest,
        arms=tuple(arms),
        contrasts=(),
        file_name=None,
    )
