"""Everything that the report says, worked out once from a study's folder."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..spec.files import read_if_whole
from ..spec.kinds import KINDS
from ..spec.manifest import Families, Manifest
from ..spec.planning.adaptive.choice import Search
from ..spec.planning.contrasts import select
from ..spec.planning.designs import designs, labels_of
from ..spec.records import StudyFolder
from ..spec.records.location import manifest_notice
from ..spec.records.paths import StudyPaths
from ..spec.records.states import ProfileState
from ..spec.study import ArmId
from .judging import Judge
from .kinds.reporter import Reporter, VerificationReport
from .results import ArmResults, ProfileResult, TaskResults
from .review import reviewed, tuning_of
from .sections.caveats import shared_caveats
from .statistics.comparisons import PairedComparison, compare
from .suite import Suite, over_tasks


@dataclass(frozen=True)
class Analysis:
    """A study's judged profiles and tested comparisons."""

    folder: StudyFolder
    reporter: Reporter
    results: list[ProfileResult]  # in the plan's order, without those that are not needed
    pilots: list[ProfileResult]
    tasks: dict[str, TaskResults]
    counts: dict[str, int]
    comparisons: list[PairedComparison]
    withdrawals: list[str]  # the sentences of the kind's `cross_check`
    manifest_notice: str | None = None  # says that the manifest has changed since the run

    @property
    def families(self) -> Families:
        return self.folder.study.manifest.families

    def beside(self, task: str) -> list[str]:
        """The metrics that stand beside the compared one in each of a task's comparisons."""
        shown = self.tasks[task].metrics if self.reporter.shows_all_metrics else ()
        return [metric for metric in shown if metric != self.tasks[task].compared]

    @property
    def adjusted(self) -> dict[str, list[str]]:
        """By task, the changes to what decides its verdicts that came after results."""
        return self.folder.adjusted if self.reporter.has_verdicts else {}

    def shown_metrics(self, task: str) -> list[str]:
        return [self.tasks[task].compared, *self.beside(task)]

    @property
    def shared(self) -> dict[str, ProfileState]:
        states = ((item, self.folder.states[item]) for item in self.folder.study.shared)
        return {item: state for item, state in states if state.status != "not_needed"}

    @cached_property
    def tuning(self) -> dict[str, Search]:
        """The search of each tuned arm, by the arm's name."""
        return tuning_of(self.folder)

    @property
    def tuning_runs(self) -> list[ProfileResult]:
        runs = self.folder.study.tuning_runs
        return [ProfileResult(run, self.folder.states[run.id], None) for run in runs]

    @cached_property
    def started_tasks(self) -> list[TaskResults]:
        return [task for task in self.tasks.values() if task.started_arms]

    @cached_property
    def comparisons_of(self) -> dict[str, list[PairedComparison]]:
        by_task: dict[str, list[PairedComparison]] = {name: [] for name in self.tasks}
        for comparison in self.comparisons:
            by_task[comparison.contrast.task].append(comparison)
        return by_task

    @cached_property
    def suite(self) -> Suite:
        planned = [comparison.design for comparison in self.comparisons]
        return over_tasks(self.folder, self.tasks, planned, self.counts["pending"] > 0)

    @cached_property
    def warnings(self) -> list[str]:
        own = (warning for task in self.started_tasks for warning in self.reporter.warnings(task))
        return [*self.withdrawals, *own]

    @cached_property
    def caveats(self) -> list[str]:
        tasks = list(self.tasks.values())
        return [*shared_caveats(tasks), *self.reporter.caveats(tasks)]

    @cached_property
    def verification(self) -> VerificationReport:
        return self.reporter.verification(self.folder, list(self.tasks.values()))


def analyse(folder: StudyFolder, manifest: Path | None = None) -> Analysis:
    folder = reviewed(folder)
    study, sizes = folder.study, folder.family_sizes
    families = study.manifest.families
    kind, judge = KINDS[study.kind], Judge(study)
    reporter, metrics = judge.reporter, judge.metrics
    results = [
        judge.result(profile, state, sizes[study.family_of(profile)], folder.path)
        for profile in study.profiles
        if (state := folder.states[profile.id]).status != "not_needed"
    ]
    by_task: dict[str, list[ProfileResult]] = defaultdict(list)
    for result in results:
        by_task[result.profile.task].append(result)
    variants = tuple(dict.fromkeys(profile.variant for profile in study.profiles))
    tasks = {}
    for name, members in by_task.items():
        family, arms = study.family_of(members[0].profile), _arms(members)
        tasks[name] = TaskResults(
            *(name, family, sizes[family], families.delta, arms, metrics[name]),
            compared=kind.compared(study.manifest, name),
            measure=kind.measure(study.manifest, name),
            controls=_controls(arms, study.manifest),
            study_variants=variants,
            environment=_environment(folder, members),
        )
    withdrawals = [sentence for task in tasks.values() for sentence in reporter.cross_check(task)]

    statuses = Counter(result.state.status for result in results)
    counts = {
        "planned": len(study.profiles),
        "completed": statuses["completed"],
        "failed": statuses["failed"],
        "pending": statuses["pending"] + statuses["running"],
        **({"not_needed": len(study.profiles) - len(results)} if study.stops_early else {}),
    }
    comparisons = compare(
        [(design, tasks[design.contrast.task]) for design in designs(study)],
        families.correction,
        is_exploratory=lambda design, mean: folder.is_exploratory(design.contrast, of_mean=mean),
        partial=counts["pending"] > 0,
    )
    pilots = [ProfileResult(pilot, folder.states[pilot.id], None) for pilot in study.pilots]
    notice = manifest_notice(study, folder.path, manifest)
    return Analysis(
        folder, reporter, results, pilots, tasks, counts, comparisons, withdrawals, notice
    )


def paired_differences(folder: StudyFolder) -> dict[tuple[str, str, ArmId, ArmId], list[float]]:
    """Each comparison's differences, by its task, metric, arm and the arm that it is against."""
    return {
        (c.task.name, c.metric, c.arm.id, c.against.id): list(map(float, c.differences.values()))
        for c in analyse(folder).comparisons
    }


def _environment(folder: StudyFolder, results: list[ProfileResult]) -> dict[str, Any]:
    """What metadata.json says of the environment, for the first completed profile."""
    paths = StudyPaths(folder.path)
    stored = (read_if_whole(paths.item(r.profile.id).metadata) for r in results if r.judgement)
    return next(filter(None, stored), {}).get("environment", {})


def _arms(results: list[ProfileResult]) -> dict[ArmId, ArmResults]:
    by_arm: dict[ArmId, dict[int, ProfileResult]] = defaultdict(dict)
    for result in results:
        by_arm[ArmId(result.profile.learner, result.profile.variant)][result.profile.seed] = result
    return {arm: ArmResults(arm, label, by_arm[arm]) for arm, label in labels_of(by_arm).items()}


def _controls(arms: dict[ArmId, ArmResults], manifest: Manifest) -> dict[ArmId, ArmResults]:
    """The control of each arm that has one."""
    control = manifest.control
    chosen = {arm: select(control, arm) for arm in arms} if control else {}
    return {arm: arms[other] for arm, other in chosen.items() if other != arm}
