"""Letting results decide what runs next: the choices of tuning, and the waves of seeds."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from ...spec.planning.adaptive.choice import Search, searches
from ...spec.planning.adaptive.waves import Waves
from ...spec.profile import Profile
from ...spec.records.amendments import History
from ...spec.records.ledger import LedgerState
from ...spec.records.paths import StudyPaths
from ...spec.records.results import Results
from ...spec.records.states import read_state
from ...spec.study import Study
from .items import WorkItem

# An outcome's compared metric, or None if it has none. Only `reporting` can say, so `cli` gives it.
Score = Callable[[Profile, dict[str, Any]], Fraction | None]


class Tuned(NamedTuple):
    """A study with the choices that its folder's tuning results support."""

    study: Study
    searches: dict[str, Search]

    @property
    def unfinished(self) -> set[str]:
        """The arms that lack a tuning result."""
        return {name for name, search in self.searches.items() if search.best is None}

    @property
    def waiting(self) -> set[str]:
        """The runs that may not start until more of the tuning is done."""
        if not (unfinished := self.unfinished):
            return set()
        return {profile.id for profile in self.study.profiles} | self._reading(unfinished)

    @property
    def unsettled(self) -> set[str]:
        """The runs whose settings, or whose teacher's, have never been chosen."""
        arms = self.searches.keys() - self.study.choices.keys()
        found = self._reading(arms)
        for profile in self.study.profiles if arms else ():
            if profile.arm_name in arms or any(p.id in found for p in profile.waits_for.values()):
                found.add(profile.id)
        return found

    def _reading(self, arms: Collection[str]) -> set[str]:
        """The tuning runs that learn from one of these arms, directly or not."""
        found: set[str] = set()
        for run in self.study.tuning_runs:
            if any(p.arm_name in arms or p.id in found for p in run.waits_for.values()):
                found.add(run.id)
        return found


def tune(study: Study, paths: StudyPaths, history: History, score: Score) -> Tuned:
    """Choose for each arm whose tuning runs are all there. The others keep an earlier choice."""
    if not study.tuning_runs:
        return Tuned(study.as_declared, {})
    read = Results(paths, study, history).read
    scores = {p.id: score(p, found["outcome"]) for p in study.tuning_runs if (found := read(p.id))}
    tuned = Tuned(study, searches(study, scores))
    choices = {
        name: trial.name
        for name, search in tuned.searches.items()
        for trial in search.trials
        if trial.name == (search.best.name if search.best else study.choices.get(name))
    }
    if choices == study.choices:
        return tuned
    # Once more, since a teacher's choice decides which of its students' runs are valid.
    return tune(replace(study, choices=choices), paths, history, score)


class Pacing:
    """Tells the controller which items of a study with `until: decided` are due."""

    def __init__(
        self,
        study: Study,
        results: Results,
        ledger: LedgerState,
        items: Sequence[WorkItem],
        score: Score,
        reopened: Collection[str] = (),  # items that count as pending, whatever their state
    ) -> None:
        self._results, self._score = results, score
        scores = {}
        for profile in (each for each in study.profiles if each.id not in reopened):
            state = read_state(results.paths, ledger, profile.id, results.read(profile.id))
            if state.status in ("completed", "failed"):
                scores[profile.id] = score(profile, state.outcome) if state.outcome else None
        self._waves = Waves(study, scores)
        not_needed = self.not_needed()
        self.items = [item for item in items if item.id not in not_needed]
        self._by_id = {item.id: item for item in self.items}
        optional = self._waves.optional | study.shared.keys()
        # The items that start only once they are due.
        self.optional = optional.difference(
            self._with_prerequisites(item for item in self._by_id if item not in optional)
        )

    def note_end(self, item: str) -> None:
        """Take in an item that has completed or failed."""
        profile = self._results.planned.get(item)
        if isinstance(profile, Profile) and profile.stage == "full":
            result = self._results.read(item)
            self._waves.record(item, self._score(profile, result["outcome"]) if result else None)

    def not_needed(self) -> set[str]:
        """The items that no comparison can ask for any more."""
        return self._waves.not_needed()

    def due(self, capacity: int, batch_size: Callable[[str], int], *, queued: bool) -> list[str]:
        """The optional items to have under way, if `capacity` can run at once."""
        return self._with_prerequisites(self._waves.due(capacity, batch_size, queued=queued))

    def _with_prerequisites(self, items: Iterable[str]) -> list[str]:
        found = [item for item in items if item in self._by_id]
        seen = set(found)
        for item in found:  # which grows
            further = sorted(self._by_id[item].prerequisites - seen)
            seen.update(further)
            found += filter(self._by_id.__contains__, further)
        return found
