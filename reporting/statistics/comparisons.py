"""Paired comparisons between arms. The unit is the seed."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

from ...spec.manifest import Families
from ...spec.planning.bounds import Interval, seeds_for_claim
from ...spec.study import Contrast
from ..results import ArmResults, TaskResults
from .estimates import adjust, mean_of_known, t_interval
from .sign_flip import PValue, sign_flip_test

ComparisonFinding = Literal[
    "better", "worse", "no_claim", "too_few_seeds", "failed_seed", "undefined", "partial"
]


@dataclass(frozen=True)
class PairedComparison:
    """A planned contrast with its differences, its test and what that shows."""

    contrast: Contrast
    arm: ArmResults
    against: ArmResults
    metric: str  # the declared one, which alone is tested
    differences: dict[int, Fraction]  # arm minus against, on the seeds that both completed
    t_interval: Interval | None  # description only
    p_value: PValue | None  # only once every planned seed has a difference
    family_contrasts: int
    seeds_needed: int
    exploratory: bool
    adjusted_p: float | None = None
    finding: ComparisonFinding = "partial"

    @property
    def mean(self) -> float | None:
        return self.mean_in(self.metric)

    def differences_in(self, metric: str) -> dict[int, Fraction]:
        if metric == self.metric:
            return self.differences
        return _differences(self.arm, self.against, self.contrast.seeds, metric)

    def mean_in(self, metric: str) -> float | None:
        return mean_of_known(map(float, self.differences_in(metric).values()))

    @property
    def ranking(self) -> tuple[ArmResults, ArmResults] | None:
        """The winner and the loser, if one may be named."""
        rankings = {"better": (self.arm, self.against), "worse": (self.against, self.arm)}
        return rankings.get(self.finding)


def compare(
    contrasts: Sequence[Contrast],
    tasks: Mapping[str, TaskResults],
    families: Families,
    *,
    family_contrasts: Mapping[str, int],
    is_exploratory: Callable[[Contrast], bool],
    partial: bool,
) -> list[PairedComparison]:
    """Test each contrast, and correct over all those planned in its family, tested or not."""
    comparisons = [
        _measure(c, tasks[c.task], families, family_contrasts[c.family], is_exploratory(c))
        for c in contrasts
    ]
    tested: dict[str, dict[int, float]] = defaultdict(dict)
    for index, comparison in enumerate(comparisons):
        if comparison.p_value:
            tested[comparison.contrast.family][index] = comparison.p_value.value
    for family, p_values in tested.items():
        adjusted = adjust(list(p_values.values()), family_contrasts[family], families.correction)
        for index, p in zip(p_values, adjusted, strict=True):
            comparisons[index] = replace(comparisons[index], adjusted_p=p)
    signs = {name: -1 if task.measure.lower_is_better else 1 for name, task in tasks.items()}
    return [
        replace(c, finding=_finding(c, families.delta, partial, signs[c.contrast.task]))
        for c in comparisons
    ]


def _differences(
    arm: ArmResults, against: ArmResults, seeds: Sequence[int], metric: str
) -> dict[int, Fraction]:
    ours, theirs = (
        {seed: judgement.metrics[metric] for seed, judgement in side.judgements.items()}
        for side in (arm, against)
    )
    return {
        seed: ours_value - theirs_value
        for seed in seeds
        if (ours_value := ours.get(seed)) is not None
        and (theirs_value := theirs.get(seed)) is not None
    }


def _measure(
    contrast: Contrast, task: TaskResults, families: Families, planned: int, exploratory: bool
) -> PairedComparison:
    arm, against = task.arms[contrast.arm], task.arms[contrast.against]
    differences = _differences(arm, against, contrast.seeds, task.compared)
    values = list(differences.values())
    return PairedComparison(
        contrast=contrast,
        arm=arm,
        against=against,
        metric=task.compared,
        differences=differences,
        t_interval=t_interval([float(value) for value in values], families.delta / planned),
        p_value=sign_flip_test(values) if len(values) == len(contrast.seeds) else None,
        family_contrasts=planned,
        seeds_needed=seeds_for_claim(planned, families.delta),
        exploratory=exploratory,
    )


def _finding(
    comparison: PairedComparison, delta: float, partial: bool, sign: int
) -> ComparisonFinding:
    seeds = comparison.contrast.seeds
    sides = (comparison.arm, comparison.against)
    if any(side.by_seed[seed].state.status == "failed" for side in sides for seed in seeds):
        return "failed_seed"
    if partial:
        return "partial"
    if comparison.adjusted_p is None:
        return "undefined"
    if comparison.adjusted_p <= delta:
        return "better" if sign * sum(comparison.differences.values()) > 0 else "worse"
    return "too_few_seeds" if len(seeds) < comparison.seeds_needed else "no_claim"
