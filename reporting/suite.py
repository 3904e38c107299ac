"""A study over its tasks: the two statements on scaled scores, and summaries as description."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ..spec.planning.designs import (
    SCALED,
    SUITE,
    Design,
    arm_labels,
    pairs_over_tasks,
    suite_designs,
)
from ..spec.records import StudyFolder
from ..spec.study import ArmId
from .results import ArmResults, Judgement, Metric, ProfileResult, TaskResults
from .statistics.aggregates import Bootstrap, Estimate
from .statistics.comparisons import PairedComparison, compare

SCORE = "scaled_score"
RESAMPLES = (200, 2000)  # the fewest and the most
DRAWS = 10_000_000  # over all profiles; decides the number of resamples within those limits


class Aggregate(NamedTuple):
    """An arm's scaled scores on all tasks that have a range."""

    seeds: int  # on each task
    iqm: Estimate
    profile: Estimate


class Improvement(NamedTuple):
    """The probability that a run of `arm` does better than one of `against`."""

    arm: ArmId
    against: ArmId
    tasks: list[str]
    probability: Estimate


@dataclass(frozen=True)
class Suite:
    """What is said over tasks. Empty for a study of one task."""

    labels: Mapping[ArmId, str] = field(default_factory=dict)
    scaled_tasks: list[str] = field(default_factory=list)  # those with a range
    unscaled_tasks: list[str] = field(default_factory=list)
    comparisons: list[PairedComparison] = field(default_factory=list)
    aggregates: dict[ArmId, Aggregate] = field(default_factory=dict)
    improvements: list[Improvement] = field(default_factory=list)
    resamples: int = 0


def over_tasks(
    folder: StudyFolder, tasks: Mapping[str, TaskResults], by_task: Sequence[Design], partial: bool
) -> Suite:
    if len(tasks) < 2:
        return Suite()
    study, labels = folder.study, arm_labels(folder.study)
    families, scaled = study.manifest.families, [t for t in tasks.values() if t.measure.range]
    pairs = pairs_over_tasks(by_task)

    def is_exploratory(design: Design, of_mean: bool) -> bool:
        arm, against = design.contrast.arm, design.contrast.against
        members = (each.contrast for each in pairs.get((arm, against)) or pairs[against, arm])
        sequential = design.contrast.sequential
        return folder.history.narrowed_suite or any(
            folder.is_exploratory(replace(each, sequential=sequential), of_mean=of_mean)
            for each in members
        )

    planned = [(each, _averaged(each, tasks, labels)) for each in suite_designs(study, by_task)]
    profiles = sum(len(arm.by_seed) for task in tasks.values() for arm in task.arms.values())
    bootstrap = Bootstrap(families.delta, int(np.clip(DRAWS // profiles, *RESAMPLES)))
    aggregates = {arm: _aggregate(arm, scaled, bootstrap) for arm in labels if len(scaled) > 1}
    improvements = (
        _improvement(*pair, [tasks[each.contrast.task] for each in members], bootstrap)
        for pair, members in pairs.items()
    )
    return Suite(
        labels,
        [task.name for task in scaled],
        [task.name for task in tasks.values() if not task.measure.range],
        compare(planned, families.correction, is_exploratory=is_exploratory, partial=partial),
        {arm: each for arm, each in aggregates.items() if each},
        list(filter(None, improvements)),
        bootstrap.resamples,
    )


def _scores(task: TaskResults, arm: ArmId) -> dict[int, Fraction]:
    """By seed, the compared metric scaled so that the range's worst end is 0 and its best is 1."""
    assert task.measure.range
    ends = [Fraction(str(end)) for end in task.measure.range]
    worst, best = ends[::-1] if task.measure.lower_is_better else ends
    judgements = task.arms[arm].judgements if arm in task.arms else {}
    return {
        seed: (value - worst) / (best - worst)
        for seed, judgement in judgements.items()
        if (value := judgement.metrics[task.compared]) is not None
    }


def _averaged(
    design: Design, tasks: Mapping[str, TaskResults], labels: Mapping[ArmId, str]
) -> TaskResults:
    """The design's tasks as one, on which a seed's result is the mean of its scaled scores."""
    members, contrast = [tasks[name] for name in design.tasks], design.contrast

    def averaged(arm: ArmId) -> ArmResults:
        scores, by_seed = [_scores(task, arm) for task in members], {}
        for seed in contrast.seeds:
            results = [found for task in members if (found := task.arms[arm].by_seed.get(seed))]
            if len(results) < len(members):  # a task has stopped early, and so does the average
                break
            by_seed[seed] = _mean_result(results, [each.get(seed) for each in scores])
        return ArmResults(arm, labels[arm], by_seed)

    return TaskResults(
        *(SUITE, SUITE, 0, design.delta),
        arms={arm: averaged(arm) for arm in (contrast.arm, contrast.against)},
        metrics={SCORE: Metric("scaled score", digits=".3f")},
        compared=SCORE,
        measure=SCALED,
        parts=members,
    )


def _mean_result(results: Sequence[ProfileResult], scores: list[Fraction | None]) -> ProfileResult:
    if unfinished := [each for each in results if not each.judgement]:
        return max(unfinished, key=lambda each: each.state.status == "failed")
    known = [score for score in scores if score is not None]
    mean = sum(known, Fraction()) / len(known) if len(known) == len(scores) else None
    return replace(results[0], judgement=Judgement({}, {SCORE: mean}, {}))


def _aggregate(arm: ArmId, tasks: Sequence[TaskResults], bootstrap: Bootstrap) -> Aggregate | None:
    by_task = [list(_scores(task, arm).values()) for task in tasks]
    if not (seeds := min(map(len, by_task))):
        return None
    scores = np.array([each[:seeds] for each in by_task], float)  # so that tasks weigh the same
    return Aggregate(
        seeds, bootstrap.interquartile_mean(scores), bootstrap.performance_profile(scores)
    )


def _improvement(
    arm: ArmId, against: ArmId, tasks: Sequence[TaskResults], bootstrap: Bootstrap
) -> Improvement | None:
    def oriented(task: TaskResults, side: ArmId) -> np.ndarray:
        values = np.array(task.arms[side].values(task.compared))
        return -values if task.measure.lower_is_better else values

    ours, theirs = ([oriented(task, side) for task in tasks] for side in (arm, against))
    if not all(map(len, (*ours, *theirs))):
        return None
    probability = bootstrap.probability_of_improvement(ours, theirs)
    return Improvement(arm, against, [task.name for task in tasks], probability)
