"""A study's profiles with their judged outcomes, grouped by task and arm."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from ..spec.kinds.kind import Measure
from ..spec.phrases import counted, joined
from ..spec.profile import Profile
from ..spec.records.states import ProfileState
from ..spec.settings import UserCode
from ..spec.study import ArmId

ROUNDING = 5e-6  # the share of a range by which a value may leave it through rounding alone


class Metric(NamedTuple):
    """How a number that each profile has is read and shown."""

    label: str  # in running text
    key: str | None = None  # where an outcome holds it, if not under the metric's name
    digits: str = ".5g"  # a format's precision and type
    significant: int = 12  # the digits that are kept of a number that is read by `key` or name

    @property
    def title(self) -> str:
        return self.label[:1].upper() + self.label[1:]


@dataclass(frozen=True, slots=True)
class Judgement:
    """The verdicts, metrics and other figures that follow from one raw outcome."""

    verdict: dict[str, str]  # nominal and corrected; empty if the kind has no thresholds
    metrics: dict[str, Fraction | None]  # exact, so that the sign test sees true ties
    fields: dict[str, Any]  # the kind's own part of the profile's entry in summary.json

    def value(self, metric: str) -> float | None:
        exact = self.metrics[metric]
        return None if exact is None else float(exact)


@dataclass(frozen=True, slots=True)
class ProfileResult:
    """A planned profile, with how far it has come."""

    profile: Profile
    state: ProfileState
    judgement: Judgement | None  # of a completed profile

    @property
    def identity(self) -> dict[str, Any]:
        return {key: getattr(self.profile, key) for key in ("task", "learner", "variant", "seed")}

    @property
    def name(self) -> str:
        profile = self.profile
        return f"{profile.arm_name}{profile.point and f'@{profile.point}'} seed {profile.seed}"

    def values_seen(self, metric: str) -> list[float]:
        """The metric in its result, and in each attempt that failed on its own numbers."""
        values = [collapse.get(metric) for collapse in self.state.collapses]
        values += [self.judgement.value(metric)] if self.judgement else []
        return [value for value in values if value is not None]


@dataclass(frozen=True)
class ArmResults:
    """The profiles of one learner and variant on one task."""

    id: ArmId
    label: str  # from `labels_of`
    by_seed: dict[int, ProfileResult]

    @property
    def settings(self) -> Any:
        return next(iter(self.by_seed.values())).profile.settings

    @property
    def has_user_learner(self) -> bool:
        """Whether the learner is a user's class, of which nothing may be assumed."""
        return isinstance(getattr(self.settings, "learner", None), UserCode)

    @property
    def is_greedy(self) -> bool:
        """Whether evaluation takes each agent's best action, in place of a sampled one."""
        return getattr(getattr(self.settings, "evaluation", None), "actions", None) == "greedy"

    @cached_property
    def judgements(self) -> dict[int, Judgement]:
        return {seed: each.judgement for seed, each in self.by_seed.items() if each.judgement}

    @property
    def outcomes(self) -> list[dict[str, Any]]:
        return [each.state.outcome for each in self.by_seed.values() if each.state.outcome]

    def outcome_of(self, seed: int) -> dict[str, Any]:
        return self.by_seed[seed].state.outcome or {}

    def verdicts(self, level: str) -> Counter[str]:
        """How many completed seeds have each verdict at this level."""
        verdicts = (judgement.verdict for judgement in self.judgements.values())
        return Counter(verdict[level] for verdict in verdicts if verdict)

    def values(self, metric: str) -> list[float]:
        values = (judgement.value(metric) for judgement in self.judgements.values())
        return [value for value in values if value is not None]


@dataclass(frozen=True)
class TaskResults:
    """The arms of one task, and the family in which they are judged."""

    name: str
    family: str
    family_size: int
    delta: float
    arms: dict[ArmId, ArmResults]
    metrics: dict[str, Metric]  # the task's, by name
    compared: str  # the name of the one metric that is tested
    measure: Measure  # its direction and range
    controls: dict[ArmId, ArmResults] = field(default_factory=dict)  # of the arms that have one
    study_variants: tuple[str, ...] = ()  # so that a variant keeps its colour from task to task
    # What metadata.json says of the environment, for the first completed profile.
    environment: dict[str, Any] = field(default_factory=dict)
    parts: Sequence["TaskResults"] = ()  # the tasks of which this is the average, if it is one

    @cached_property
    def outliers(self) -> list[tuple[ProfileResult, float]]:
        """The profiles whose compared metric lies outside its range in any attempt, with it."""
        if self.parts or not self.measure.range:
            return [outlier for part in self.parts for outlier in part.outliers]
        low, high = self.measure.range
        slack = ROUNDING * (high - low)
        found = []
        for result in (each for arm in self.arms.values() for each in arm.by_seed.values()):
            values = result.values_seen(self.compared)
            found += [(result, v) for v in values if not low - slack <= v <= high + slack][:1]
        return found

    @property
    def settings(self) -> Any:
        """The first arm's settings. Read from them only what no arm may change."""
        return next(iter(self.arms.values())).settings

    @property
    def metric(self) -> Metric:
        """The compared metric."""
        return self.metrics[self.compared]

    @property
    def started_arms(self) -> list[ArmResults]:
        """The arms with a completed profile."""
        return [arm for arm in self.arms.values() if arm.judgements]

    @property
    def trained_with(self) -> str:
        """The start of a sentence: `Trained with ippo for 1,024 steps`."""
        arms = self.arms.values()
        steps = joined(f"{each.profile.steps:,}" for arm in arms for each in arm.by_seed.values())
        return f"Trained with {joined(arm.id.learner for arm in arms)} for {steps} steps"

    @property
    def family_sentence(self) -> str:
        return f"The family counts {counted(self.family_size, 'profile')}."

    def completed(self) -> Iterator[tuple[ArmResults, int, Judgement]]:
        """The arm, seed and judgement of each completed profile."""
        for arm in self.arms.values():
            for seed, judgement in arm.judgements.items():
                yield arm, seed, judgement
