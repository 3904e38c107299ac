"""From a profile's state to its judged result, in any kind of study."""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from ..spec.errors import InputError
from ..spec.kinds import KINDS
from ..spec.phrases import listed
from ..spec.profile import Profile
from ..spec.records.paths import StudyPaths
from ..spec.records.states import ProfileState
from ..spec.study import Study
from .kinds import REPORTERS
from .kinds.reporter import Reporter
from .results import Judgement, Metric, ProfileResult
from .statistics.estimates import as_metric


class Judge:
    """Reads the outcomes of one study."""

    def __init__(self, study: Study) -> None:
        self._manifest, self._kind = study.manifest, KINDS[study.kind]
        self.reporter = REPORTERS.get(study.kind, Reporter())
        self.metrics = {
            task: {
                name: self.reporter.metrics.get(name, Metric(name))
                for name in self._kind.measures(study.manifest, task)
            }
            for task in study.manifest.tasks
        }

    def result(
        self, profile: Profile, state: ProfileState, family_size: int, folder: Path
    ) -> ProfileResult:
        """The profile with its judgement. An outcome that cannot be judged counts as a failure."""
        if state.outcome is None:
            return ProfileResult(profile, state, None)
        try:
            return ProfileResult(profile, state, self._judge(profile, state.outcome, family_size))
        except InputError as error:
            reason = f"{StudyPaths(folder).item(profile.id).result} {error}"
        failed = replace(state, status="failed", outcome=None, reason=reason)
        return ProfileResult(profile, failed, None)

    def score(self, profile: Profile, outcome: dict[str, Any]) -> Fraction | None:
        """The compared metric, or None if it is undefined or the outcome cannot be judged."""
        try:
            metrics = self._judge(profile, outcome, family_size=1).metrics
        except InputError:
            return None
        return metrics[self._kind.compared(self._manifest, profile.task)]

    def _judge(self, profile: Profile, outcome: dict[str, Any], family_size: int) -> Judgement:
        try:
            if judge := self.reporter.judge:
                judgement = judge(profile, outcome, self._manifest.families, family_size)
            else:
                judgement = _unjudged(outcome, self.metrics[profile.task])
            judgement.fields.update(self.reporter.profile_fields(outcome))
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, ZeroDivisionError) as error:
            problem = f"does not hold this profile's outcome ({error!r}). Delete it, then run."
            raise InputError(problem) from None
        return judgement


def _unjudged(outcome: dict[str, Any], metrics: dict[str, Metric]) -> Judgement:
    """The metrics alone, from the outcome's mapping `metrics` or else from its top level."""
    holder = outcome["metrics"] if isinstance(outcome.get("metrics"), dict) else outcome
    values = {
        name: _number(holder, metric.key or name, metric.significant)
        for name, metric in metrics.items()
    }
    return Judgement({}, values, {})


def _number(outcome: dict[str, Any], key: str, digits: int) -> Fraction | None:
    numbers = [name for name, value in outcome.items() if isinstance(value, int | float | None)]
    if key not in numbers:
        raise InputError(f"has no number named {key!r} to compare. It has: {listed(numbers, 12)}.")
    return as_metric(outcome[key], digits)
