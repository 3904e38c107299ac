"""The point of its grid that each arm's tuning runs favour."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

from ...kinds import KINDS
from ...phrases import joined, one_line, shortened
from ...profile import Arm, point_name
from ...study import Study

# By a run's id, its compared metric, or None if that is undefined.
Scores = Mapping[str, Fraction | None]


@dataclass(frozen=True)
class Trial:
    """One point of an arm's grid, with the scores of those of its runs that have completed."""

    arm: Arm
    scores: dict[int, Fraction | None]  # by seed

    @property
    def values(self) -> dict[str, Any]:
        return self.arm.point or {}

    @property
    def name(self) -> str:
        return point_name(self.arm.point)

    @property
    def is_complete(self) -> bool:
        return len(self.scores) == len(self.arm.seeds)

    @cached_property
    def mean(self) -> Fraction | None:
        """None unless every seed has a score."""
        known = [score for score in self.scores.values() if score is not None]
        return sum(known, Fraction()) / len(known) if len(known) == len(self.arm.seeds) else None


@dataclass(frozen=True)
class Search:
    """An arm's trials, in the grid's order."""

    trials: list[Trial]
    lower_is_better: bool

    @property
    def arm(self) -> Arm:
        return self.trials[0].arm

    @cached_property
    def leaders(self) -> list[Trial]:
        """The points with the best mean, or none while a run is missing. No mean ranks last."""
        if not all(trial.is_complete for trial in self.trials):
            return []
        means = (trial.mean for trial in self.trials if trial.mean is not None)
        best = (min if self.lower_is_better else max)(means, default=None)
        return [trial for trial in self.trials if trial.mean == best]

    @property
    def best(self) -> Trial | None:
        return self.leaders[0] if self.leaders else None

    @property
    def edges(self) -> dict[str, str]:
        """By key, `lowest` or `highest` if the best point has that end of the grid's numbers."""
        found = {}
        for key, value in (self.best.values if self.best else {}).items():
            tried = [trial.values.get(key) for trial in self.trials]
            numbers: list[Any] = [each for each in tried if type(each) in (int, float)]
            if type(value) in (int, float) and min(numbers) < max(numbers):
                ends = {min(numbers): "lowest", max(numbers): "highest"}
                found |= {key: ends[value]} if value in ends else {}
        return found


def searches(study: Study, scores: Scores) -> dict[str, Search]:
    """The search of each tuned arm, by the arm's name."""
    found: dict[str, Search] = {}
    for arm in (arm for arm in study.arms if arm.stage == "tuning"):
        if arm.name not in found:
            measure = KINDS[study.kind].measure(study.manifest, arm.task)
            found[arm.name] = Search([], measure.lower_is_better)
        ids = {seed: arm.id_of(seed) for seed in arm.seeds}
        own = {seed: scores[item] for seed, item in ids.items() if item in scores}
        found[arm.name].trials.append(Trial(arm, own))
    return found


def value_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return one_line(shortened(text, 70))


def point_text(values: Mapping[str, Any]) -> str:
    """`training.lr = 0.001 and training.epochs = 4`."""
    return joined(f"{key} = {value_text(value)}" for key, value in values.items())
