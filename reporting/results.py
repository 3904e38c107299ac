"""A study's profiles with their judged outcomes, grouped by task and arm."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from ..spec.profile import Profile
from ..spec.records import ProfileState
from ..spec.study import ArmId
from .statistics import VERDICTS


@dataclass(frozen=True, slots=True)
class Judgement:
    """What a kind of study makes of one raw outcome."""

    verdict: dict[str, str]  # nominal and corrected
    metrics: dict[str, Fraction | None]  # exact, so that the sign-flip test sees true ties
    fields: dict[str, Any]  # the kind's own part of the profile's entry in summary.json


@dataclass(frozen=True, slots=True)
class Result:
    profile: Profile
    state: ProfileState
    judgement: Judgement | None  # of a completed profile

    @property
    def name(self) -> str:
        profile = self.profile
        return f"{profile.task}/{profile.learner}/{profile.variant} seed {profile.seed}"


@dataclass(frozen=True)
class ArmResults:
    id: ArmId
    label: str  # the variant, with the learner where the task has several
    by_seed: dict[int, Result] = field(default_factory=dict)

    @property
    def settings(self) -> Any:
        return next(iter(self.by_seed.values())).profile.settings

    @property
    def judgements(self) -> dict[int, Judgement]:
        return {seed: each.judgement for seed, each in self.by_seed.items() if each.judgement}

    @property
    def outcomes(self) -> list[dict[str, Any]]:
        return [each.state.outcome for each in self.by_seed.values() if each.state.outcome]

    def verdicts(self, level: str) -> Counter[str]:
        return Counter(judgement.verdict[level] for judgement in self.judgements.values())

    @property
    def tally(self) -> str:
        """The corrected verdicts, as in `3 certified, 2 inconclusive`."""
        verdicts = self.verdicts("corrected")
        return ", ".join(f"{verdicts[name]} {name}" for name in VERDICTS if verdicts[name])

    def values(self, metric: str) -> list[float]:
        values = (judgement.metrics[metric] for judgement in self.judgements.values())
        return [float(value) for value in values if value is not None]


@dataclass(frozen=True)
class TaskResults:
    name: str
    family: str
    family_size: int
    arms: dict[ArmId, ArmResults]
    study_variants: tuple[str, ...]  # so that a variant keeps its colour from task to task

    @property
    def started_arms(self) -> list[ArmResults]:
        """The arms with a completed profile."""
        return [arm for arm in self.arms.values() if arm.outcomes]

    def completed(self) -> Iterator[tuple[ArmResults, int, Judgement]]:
        for arm in self.arms.values():
            for seed, judgement in arm.judgements.items():
                yield arm, seed, judgement
