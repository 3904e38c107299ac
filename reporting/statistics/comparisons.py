"""Paired comparisons between arms, each with a statement on wins and one on the mean.

The unit is the seed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import takewhile
from typing import Literal, NamedTuple

from ...spec.planning.betting import (
    Shown,
    betting_interval,
    betting_p_value,
    settled_at,
    shown_by_count,
)
from ...spec.planning.bounds import SMALLEST_P, Interval, clopper_pearson, sign_test
from ...spec.planning.designs import Design, corrected_p_values
from ...spec.study import Contrast
from ..results import ArmResults, TaskResults
from .estimates import mean_of_known, t_interval

Untested = Literal["failed_seed", "undefined", "partial"]
ComparisonFinding = Literal["better", "worse", "no_claim", "too_few_seeds"] | Untested
MeanFinding = Literal["better", "worse", "equivalent", "undecided"]
IsExploratory = Callable[[Design, bool], bool]  # of the statement on the mean if true, or on wins


class Wins(NamedTuple):
    """The seeds on which an arm did better than the other, worse, and the same."""

    won: int
    lost: int
    tied: int


@dataclass(frozen=True)
class PairedComparison:
    """A planned contrast with its differences, its two tests and what they show."""

    design: Design
    task: TaskResults
    # Arm minus against, on the seeds that both completed. If the contrast is sequential, on the
    # first seeds only: up to the one that settles it, or the first that is missing.
    differences: dict[int, Fraction]
    settled_at: int | None  # the number of seeds that settled a sequential contrast
    wins: Wins
    t_interval: Interval | None  # description only
    exploratory: bool  # of the statement on wins
    mean_exploratory: bool
    finding: ComparisonFinding  # on wins
    # The rest are known only once the contrast has all the differences that it needs.
    p_value: float | None = None
    adjusted_p: float | None = None
    win_interval: Interval | None = None  # for the arm's share of the untied seeds
    mean_interval: Interval | None = None  # needs a range that holds, too
    mean_finding: MeanFinding = "undecided"

    @property
    def contrast(self) -> Contrast:
        return self.design.contrast

    @property
    def arm(self) -> ArmResults:
        return self.task.arms[self.contrast.arm]

    @property
    def against(self) -> ArmResults:
        return self.task.arms[self.contrast.against]

    @property
    def metric(self) -> str:
        """The declared one, which alone is tested."""
        return self.task.compared

    @property
    def mean(self) -> float | None:
        return self.mean_in(self.metric)

    @property
    def p_value_exact(self) -> bool:
        """False if the p-value is an upper bound."""
        return not self.contrast.sequential and self.p_value != SMALLEST_P

    @property
    def mean_obstacle(self) -> str | None:
        """Why the mean is not tested, if it is not."""
        if self.design.width is None:
            return "no_range"
        if self.task.outliers:
            return "out_of_range"
        return self.finding if self.finding in ("failed_seed", "undefined", "partial") else None

    @property
    def mean_bounds(self) -> tuple[float, ...]:
        """The values against which the mean's interval is read."""
        return (0, margin, -margin) if (margin := self.design.margin) else (0,)

    @property
    def ranking(self) -> tuple[ArmResults, ArmResults] | None:
        """The arm that wins on most seeds and the other, if that is shown."""
        return self._ranked(self.finding)

    @property
    def mean_ranking(self) -> tuple[ArmResults, ArmResults] | None:
        """The arm with the better mean and the other, if that is shown."""
        return self._ranked(self.mean_finding)

    def differences_in(self, metric: str) -> dict[int, Fraction]:
        if metric == self.metric:
            return self.differences
        seeds = self.contrast.seeds[: self.settled_at]
        return _differences(self.arm, self.against, seeds, metric)

    def mean_in(self, metric: str) -> float | None:
        return mean_of_known(map(float, self.differences_in(metric).values()))

    def worst(self, side: ArmResults) -> float | None:
        """An arm's worst value on the contrast's seeds, including any after it was settled."""
        judged = filter(None, map(side.judgements.get, self.contrast.seeds))
        values = [value for each in judged if (value := each.value(self.metric)) is not None]
        return (max if self.design.measure.lower_is_better else min)(values, default=None)

    def _ranked(self, finding: str) -> tuple[ArmResults, ArmResults] | None:
        return {"better": (self.arm, self.against), "worse": (self.against, self.arm)}.get(finding)


def compare(
    planned: Sequence[tuple[Design, TaskResults]],
    correction: str,
    *,
    is_exploratory: IsExploratory,
    partial: bool,
) -> list[PairedComparison]:
    """Test each contrast, and correct over all those planned in its family, tested or not.

    `partial` says that a profile is still due, and withholds every statement.
    """
    comparisons = [_measure(design, task, is_exploratory, partial) for design, task in planned]
    p_values = [each.p_value or 1.0 for each in comparisons]
    corrected = corrected_p_values([design for design, _ in planned], p_values, correction)
    return [_with_wins(each, p) for each, p in zip(comparisons, corrected, strict=True)]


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
    design: Design, task: TaskResults, is_exploratory: IsExploratory, partial: bool
) -> PairedComparison:
    contrast, level = design.contrast, design.level
    sides = task.arms[contrast.arm], task.arms[contrast.against]
    width = None if task.outliers else design.width
    differences = _differences(*sides, contrast.seeds, task.compared)
    missing, settled = [seed for seed in contrast.seeds if seed not in differences], None
    if contrast.sequential:
        seeds = list(takewhile(differences.__contains__, contrast.seeds))
        # By the declared range even if it does not hold, as that is where the run stopped.
        in_order = [float(differences[seed]) for seed in seeds]
        settled = settled_at(in_order, level, design.width, design.margin)
        differences = {seed: differences[seed] for seed in seeds[:settled]}
        missing = [] if settled else missing[:1]
    values = [float(each) for each in differences.values()]
    sign = -1 if design.measure.lower_is_better else 1
    won, lost = (sum(side * value > 0 for value in values) for side in (sign, -sign))
    gap = _gap(sides, missing, contrast.sequential and bool(values))
    untested = gap if gap == "failed_seed" else "partial" if partial else gap
    comparison = PairedComparison(
        *(design, task, differences, settled, Wins(won, lost, len(values) - won - lost)),
        t_interval=t_interval(values, level),
        exploratory=is_exploratory(design, False),
        mean_exploratory=is_exploratory(design, True),
        finding=untested or "no_claim",
    )
    if gap:
        return comparison
    if contrast.sequential:
        p_value, share = (
            betting_p_value(won, lost),
            betting_interval([1] * won + [0] * lost, 0, 1, level),
        )
    else:
        p_value, share = sign_test(won, lost), clopper_pearson(won, won + lost, level)
    comparison = replace(comparison, p_value=p_value, win_interval=share)
    if width is None:
        return comparison
    shown = Shown(shown_by_count([sign * v for v in values], level, width, design.margin)[-1])
    return replace(
        comparison,
        mean_interval=betting_interval(values, -width, width, level),
        mean_finding="undecided" if untested else _MEAN_FINDINGS[shown],
    )


_MEAN_FINDINGS: dict[Shown, MeanFinding] = {
    Shown.NOTHING: "undecided",
    Shown.HIGHER: "better",
    Shown.LOWER: "worse",
    Shown.EQUIVALENT: "equivalent",
}


def _gap(sides: Sequence[ArmResults], missing: Sequence[int], may_stop: bool) -> Untested | None:
    """Why the seeds without a difference keep a contrast from being tested, if they do."""
    found = (side.by_seed.get(seed) for side in sides for seed in missing)
    statuses = {each.state.status if each else "not_needed" for each in found}
    if "failed" in statuses:
        return "failed_seed"
    if statuses - {"completed"}:
        return None if may_stop else "partial"
    return "undefined" if missing else None


def _with_wins(comparison: PairedComparison, adjusted_p: float) -> PairedComparison:
    if comparison.p_value is None:
        return comparison
    finding, design, wins = comparison.finding, comparison.design, comparison.wins
    if finding == "no_claim" and adjusted_p <= design.delta:
        finding = "better" if wins.won > wins.lost else "worse"
    elif finding == "no_claim" and not design.can_win:
        finding = "too_few_seeds"
    return replace(comparison, adjusted_p=adjusted_p, finding=finding)
