"""How a study's design has changed since it first ran, and what that does to its claims."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..phrases import counted, joined, listed
from ..profile import Profile
from ..study import Contrast, Study
from .design_changes import (
    AmendmentKind,
    compare_designs,
    contrast_name,
    contrasts_over,
    extended_contrasts,
    renamed_tasks,
    rescaled_contrasts,
    verdict_settings,
)
from .fingerprints import describe_changes
from .migrations import amendment_kind, first_release_values
from .reproductions import Reproduction

_IDENTITY = ("block", "task", "learner", "variant", "seed")
_SETS = ("exploratory", "extended", "rescaled", "reruns", "doubted", "tuning_seeds")


@dataclass(frozen=True)
class Amendment:
    """One change to a study's design, as `status` and the report describe it."""

    kind: AmendmentKind
    sentence: str
    after_results: bool
    profiles: Sequence[str] = ()  # the ids of those it touched


@dataclass(frozen=True)
class History:
    """What has happened to a study since it first ran. study.json holds it beside the plan."""

    amendments: tuple[Amendment, ...] = ()
    retired: tuple[dict[str, Any], ...] = ()  # profiles that were planned once, but are no longer
    exploratory: frozenset[str] = frozenset()
    # By task, the value that a threshold had before results existed, if it has changed since.
    declared: dict[str, dict[str, Any]] = field(default_factory=dict)
    reproductions: tuple[Reproduction, ...] = ()
    had_results: bool = False
    reruns: frozenset[str] = frozenset()  # the items that once had another outcome
    # The profiles of arms that `reproduce` could not repeat, with no change to account for it.
    doubted: frozenset[str] = frozenset()
    extended: frozenset[str] = frozenset()  # the comparisons that got further seeds after results
    rescaled: frozenset[str] = frozenset()  # and those whose range or margin changed then
    tuning_seeds: frozenset[int] = frozenset()  # on which a tuning run ever completed

    def to_record(self) -> dict[str, Any]:
        return asdict(self) | {name: sorted(getattr(self, name)) for name in _SETS}

    @classmethod
    def from_record(cls, record: dict[str, Any], study: Study) -> "History":
        declared = record.get("declared")
        if declared is None:
            declared = first_release_values(record["amendments"], study.manifest.tasks)
        return cls(
            tuple(
                Amendment(**entry | {"kind": amendment_kind(entry)})
                for entry in record["amendments"]
            ),
            tuple(record["retired"]),
            declared={task: values for task, values in declared.items() if values},
            reproductions=tuple(Reproduction(**each) for each in record.get("reproductions", ())),
            had_results=record.get("had_results", False),
            **{name: frozenset(record.get(name, ())) for name in _SETS},
        )

    @classmethod
    def rebuilt(cls, study: Study, ran: Iterable[str]) -> "History":
        """The history of a folder that has lost its own. `ran` holds the items with results."""
        ids = sorted(item for item in ran if item.startswith("full/"))
        action = "Rebuilt the lost study.json, whose design and amendments are unknown"
        gone = [item.split("/")[1:] for item in sorted(set(ids) - {p.id for p in study.profiles})]
        return cls(
            (cls()._amendment("rebuilt", action, bool(ids), ids),),
            tuple(
                dict(zip(_IDENTITY, ("", *arm, int(seed.removeprefix("seed_"))), strict=True))
                for *arm, seed in gone
            ),
            frozenset(map(contrast_name, study.contrasts if ids else ())),
        )

    def adjusted(self, study: Study) -> dict[str, list[str]]:
        """By task, a phrase for each threshold that is not what it was before results existed."""
        now = verdict_settings(study) if self.declared else {}
        adjusted = {}
        for task in (task for task in now if task in self.declared):
            was = {key: self.declared[task].get(key, value) for key, value in now[task].items()}
            if phrases := describe_changes(was, now[task]):
                adjusted[task] = phrases
        return adjusted

    @property
    def same_inputs(self) -> dict[str, str]:
        """Digests of edited inputs that gave the same outcomes, each to the one in the study."""
        return {new: old for each in self.reproductions for new, old in each.pins.items()}

    def family_sizes(self, study: Study) -> dict[str, int]:
        sizes = Counter(study.families)
        sizes.update(study.family_of(profile) for profile in self._retired_profiles(study))
        return dict(sizes)

    def is_exploratory(self, contrast: Contrast, *, of_mean: bool = False) -> bool:
        """Whether the statement on wins, or that on the mean, was amended after results.

        A bet allows for further seeds, but the range and the margin shape it or say where it
        stops. For the sign test it is the other way round.
        """
        name, is_bet = contrast_name(contrast), of_mean or contrast.sequential
        return name in self.exploratory or name in (self.rescaled if is_bet else self.extended)

    @property
    def narrowed_suite(self) -> bool:
        """Whether results may have guided which tasks and arms are compared over tasks."""
        kinds = (each.kind for each in self.amendments if each.after_results)
        return not {"measures", "dropped_contrasts"}.isdisjoint(kinds)

    def superseding(
        self,
        study: Study,
        items: Sequence[str],
        changes: Iterable[str],
        *,
        finished: Collection[str],
        after_results: bool,
    ) -> "History":
        """The history once these items are archived, to be run again. Some had `finished`."""
        stages = Counter(item.partition("/")[0] for item in items)
        nouns = {
            "full": "profile",
            "pilot": "pilot",
            "tuning": "tuning run",
            "shared": "shared stage",
        }
        counts = ((stages[stage], noun) for stage, noun in nouns.items())
        what = joined(counted(count, noun) for count, noun in counts if count)
        action = f"Superseded {what} for a change of {listed(changes)}"
        amendment = self._amendment("superseded", action, after_results, items)
        chosen = set(items).intersection(finished)
        touched = contrasts_over(study, (p for p in study.profiles if p.id in chosen))
        kept = replace(self, reruns=self.reruns - set(items), doubted=self.doubted - set(items))
        return kept._adding([amendment], touched)

    def amending(self, old: Study, new: Study, *, after_results: bool) -> "History":
        """The history once `new` has replaced `old`."""
        old, new = old.as_declared, new.as_declared
        changes, touched = compare_designs(old, new)
        amendments = [
            self._amendment(kind, action, after_results, [profile.id for profile in profiles])
            for kind, action, profiles in changes
        ]
        planned = {profile.id for profile in new.profiles}
        gone = (p for p in (*self._retired_profiles(old), *old.profiles) if p.id not in planned)
        declared = dict(self.declared)
        if changes and after_results:
            now = verdict_settings(new)
            before = verdict_settings(old)
            for task, earlier in (
                {task: task for task in before} | renamed_tasks(old, new)
            ).items():
                if before[earlier] != now.get(task) or earlier in declared:
                    declared[task] = (
                        before[earlier] | declared.get(earlier, {}) | declared.get(task, {})
                    )
        return replace(
            self._adding(amendments, touched if after_results else set()),
            retired=tuple({key: getattr(profile, key) for key in _IDENTITY} for profile in gone),
            declared=declared,
            extended=self.extended | (extended_contrasts(old, new) if after_results else set()),
            rescaled=self.rescaled | (rescaled_contrasts(old, new) if after_results else set()),
        )

    def _amendment(
        self, kind: AmendmentKind, action: str, after_results: bool, ids: Sequence[str]
    ) -> Amendment:
        before = (
            "when only tuning had results" if self.tuning_seeds else "before any result existed"
        )
        when = "after results existed" if after_results else before
        return Amendment(kind, f"{action}, {when}.", after_results, list(ids))

    def _adding(self, amendments: list[Amendment], exploratory: set[str]) -> "History":
        return replace(
            self,
            amendments=(*self.amendments, *amendments),
            exploratory=self.exploratory | exploratory,
        )

    def _retired_profiles(self, study: Study) -> Iterator[Profile]:
        """Stand-ins for the profiles that are no longer planned, good only for finding a family."""
        return (replace(study.profiles[0], **identity) for identity in self.retired)
