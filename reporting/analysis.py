"""Everything that the report says, worked out once from a study's folder."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..spec.files import read_if_whole
from ..spec.manifest import Families, Selector
from ..spec.planning.contrasts import select
from ..spec.profile import Profile
from ..spec.records import StudyFolder
from ..spec.records.location import manifest_notice
from ..spec.records.paths import StudyPaths
from ..spec.records.states import ProfileState
from ..spec.study import ArmId
from .kinds import KINDS, Kind, Verified
from .results import ArmResults, Result, TaskResults
from .statistics.comparisons import Comparison, compare


@dataclass(frozen=True)
class Analysis:
    folder: StudyFolder
    kind: Kind
    results: list[Result]  # in the plan's order
    pilots: list[Result]
    tasks: dict[str, TaskResults]
    counts: dict[str, int]
    comparisons: list[Comparison]
    manifest_notice: str | None = None  # says that the manifest has changed since the run

    @property
    def families(self) -> Families:
        return self.folder.study.manifest.families

    @property
    def metric_name(self) -> str:
        return self.kind.metrics[self.families.metric]

    @property
    def beside(self) -> list[str]:
        """The metrics that stand beside the declared one in every comparison."""
        together = self.kind.metrics if self.kind.metrics_go_together else ()
        return [metric for metric in together if metric != self.families.metric]

    @property
    def shown_metrics(self) -> list[str]:
        return [self.families.metric, *self.beside]

    @property
    def shared(self) -> dict[str, ProfileState]:
        return {item: self.folder.states[item] for item in self.folder.study.shared}

    @cached_property
    def started_tasks(self) -> list[TaskResults]:
        return [task for task in self.tasks.values() if task.started_arms]

    @cached_property
    def comparisons_of(self) -> dict[str, list[Comparison]]:
        by_task: dict[str, list[Comparison]] = {name: [] for name in self.tasks}
        for comparison in self.comparisons:
            by_task[comparison.contrast.task].append(comparison)
        return by_task

    @cached_property
    def warnings(self) -> list[str]:
        return [warning for task in self.started_tasks for warning in self.kind.warnings(task)]

    @cached_property
    def caveats(self) -> list[str]:
        return self.kind.caveats(list(self.tasks.values()))

    @cached_property
    def verification(self) -> Verified:
        return self.kind.verification(self.folder, list(self.tasks.values()))


def analyse(folder: StudyFolder, manifest: Path | None = None) -> Analysis:
    study, sizes = folder.study, folder.family_sizes
    kind = KINDS[study.kind]
    results = [
        _judge(folder, kind, profile, sizes[study.family_of(profile)]) for profile in study.profiles
    ]
    by_task: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        by_task[result.profile.task].append(result)
    variants = tuple(dict.fromkeys(profile.variant for profile in study.profiles))
    tasks = {}
    for name, members in by_task.items():
        family, arms = study.family_of(members[0].profile), _arms(members)
        controls, delta = _controls(arms, study.manifest.control), study.manifest.families.delta
        tasks[name] = TaskResults(
            *(name, family, sizes[family], delta, arms, controls, variants),
            environment=_environment(folder, members),
        )

    statuses = Counter(result.state.status for result in results)
    counts = {
        "planned": len(results),
        "completed": statuses["completed"],
        "failed": statuses["failed"],
        "pending": statuses["pending"] + statuses["running"],
    }
    comparisons = compare(
        study.contrasts,
        tasks,
        study.manifest.families,
        family_contrasts=Counter(contrast.family for contrast in study.contrasts),
        is_exploratory=folder.is_exploratory,
        partial=counts["pending"] > 0,
        lower_is_better=study.manifest.families.metric in kind.lower_is_better,
    )
    pilots = [Result(pilot, folder.states[pilot.id], None) for pilot in study.pilots]
    notice = manifest_notice(study, folder.path, manifest)
    return Analysis(folder, kind, results, pilots, tasks, counts, comparisons, notice)


def _judge(folder: StudyFolder, kind: Kind, profile: Profile, family_size: int) -> Result:
    state = folder.states[profile.id]
    if state.outcome is None:
        return Result(profile, state, None)
    try:
        judgement = kind.judge(profile, state.outcome, folder.study.manifest.families, family_size)
    except (LookupError, TypeError, ValueError, ZeroDivisionError) as error:
        path = StudyPaths(folder.path).item(profile.id).result
        reason = f"{path} does not hold this profile's outcome ({error!r}). Delete it, then run."
        return Result(profile, replace(state, status="failed", outcome=None, reason=reason), None)
    return Result(profile, state, judgement)


def _environment(folder: StudyFolder, results: list[Result]) -> dict[str, Any]:
    paths = StudyPaths(folder.path)
    stored = (read_if_whole(paths.item(r.profile.id).metadata) for r in results if r.judgement)
    return next(filter(None, stored), {}).get("environment", {})


def _arms(results: list[Result]) -> dict[ArmId, ArmResults]:
    one_learner = len({result.profile.learner for result in results}) == 1
    by_arm: dict[ArmId, dict[int, Result]] = defaultdict(dict)
    for result in results:
        by_arm[ArmId(result.profile.learner, result.profile.variant)][result.profile.seed] = result
    return {
        arm: ArmResults(arm, arm.variant if one_learner else "/".join(arm), by_seed)
        for arm, by_seed in by_arm.items()
    }


def _controls(arms: dict[ArmId, ArmResults], control: Selector | None) -> dict[ArmId, ArmResults]:
    chosen = {arm: select(control, arm) for arm in arms} if control else {}
    return {arm: arms[other] for arm, other in chosen.items() if other != arm}
