"""How a study's design has changed since it first ran, and what that does to its claims."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Literal

from ..digests import flatten
from ..kinds import KINDS
from ..manifest import seed_values
from ..phrases import counted, joined, listed
from ..profile import Profile
from ..study import Contrast, Study
from .fingerprints import Fingerprinter, contents, describe_changes, unfingerprinted
from .migrations import amendment_kind, first_release_values
from .reproductions import Reproduction

AmendmentKind = Literal[
    "added",
    "removed",
    "settings",
    "families",
    "measures",
    "contrasts",
    "dropped_contrasts",
    "superseded",
    "rebuilt",
    "tuning",
]
Change = tuple[AmendmentKind, str, Sequence[Profile]]  # with what was done, and to which profiles

_IDENTITY = ("block", "task", "learner", "variant", "seed")
_COMPARISON_RULES = ("by", "delta", "metric", "correction")
_SETS = ("exploratory", "extended", "rescaled", "reruns", "doubted", "tuning_seeds")
_VERDICT_RULES = ("by", "delta", "bound")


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
            frozenset(map(_name, study.contrasts if ids else ())),
        )

    def adjusted(self, study: Study) -> dict[str, list[str]]:
        """By task, a phrase for each threshold that is not what it was before results existed."""
        now = _thresholds(study) if self.declared else {}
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
        name, is_bet = _name(contrast), of_mean or contrast.sequential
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
        touched = _contrasts_over(study, (p for p in study.profiles if p.id in chosen))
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
            now = _thresholds(new)
            before = _thresholds(old)
            for task, earlier in ({task: task for task in before} | _namesakes(old, new)).items():
                if before[earlier] != now.get(task) or earlier in declared:
                    declared[task] = (
                        before[earlier] | declared.get(earlier, {}) | declared.get(task, {})
                    )
        return replace(
            self._adding(amendments, touched if after_results else set()),
            retired=tuple({key: getattr(profile, key) for key in _IDENTITY} for profile in gone),
            declared=declared,
            extended=self.extended | (_extended_contrasts(old, new) if after_results else set()),
            rescaled=self.rescaled | (_rescaled_contrasts(old, new) if after_results else set()),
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


def compare_designs(old: Study, new: Study) -> tuple[list[Change], set[str]]:
    """What has changed, and the names of the comparisons that this touches.

    What tuning chooses follows from the design, and is no change to it.
    """
    old, new = old.as_declared, new.as_declared
    before, after = ({p.id: p for p in study.profiles} for study in (old, new))
    added = [profile for name, profile in after.items() if name not in before]
    removed = [profile for name, profile in before.items() if name not in after]
    kept = [(before[name], profile) for name, profile in after.items() if name in before]
    changes: list[Change] = []
    if added:
        changes.append(("added", f"Added {_described(added)}", added))
    if removed:
        changes.append(("removed", f"Removed {_described(removed)}", removed))

    retrained, remeasured = [], _changed_measures(old, new)
    tuned = [key for s in (old, new) if s.manifest.tuning for key in s.manifest.tuning.grid]
    # Where a kind's settings repeat the compared metric's rules, their change is told once.
    told = {task: f"metrics.{KINDS[new.kind].compared(new.manifest, task)}" for task in remeasured}
    for phrases, profiles in _changed_settings(kept, tuned, told).items():
        action = f"Changed {listed(phrases)} for {_described(profiles)}"
        changes.append(("settings", action, profiles))
        if not all(phrase.startswith(_judging_keys(profiles[0])) for phrase in phrases):
            retrained += profiles
    if retuned := describe_changes(_tuning_rules(old), _tuning_rules(new)):
        changes.append(("tuning", f"Changed {listed(retuned)}", ()))
    moved = [now for was, now in kept if old.family_of(was) != new.family_of(now)]
    rules = describe_changes(_family_rules(old), _family_rules(new))
    if rules or moved:
        what = listed(f"families.{rule}" for rule in rules) or "the members of families"
        changes.append(("families", f"Changed {what}", moved))
    for task, phrases in remeasured.items():
        changes.append(("measures", f"Changed {listed(phrases)} on {task}", ()))
    changes += _changed_contrasts(old, new)
    if not changes and old.contrasts != new.contrasts and _redrawn_contrasts(old, new):
        changes.append(("contrasts", "Changed the order of the seeds, or when they stop", ()))

    if retuned or any(rule.startswith(_COMPARISON_RULES) for rule in rules):
        return changes, {_name(contrast) for contrast in new.contrasts}
    touched = _contrasts_over(new, retrained + moved) | _redrawn_contrasts(old, new)
    turned = {task for task in remeasured if _compared(old, task) != _compared(new, task)}
    return changes, touched | {_name(each) for each in new.contrasts if each.task in turned}


def _compared(study: Study, task: str) -> tuple[str, bool]:
    """The task's compared metric, and whether lower is better."""
    kind = KINDS[study.kind]
    return kind.compared(study.manifest, task), kind.measure(study.manifest, task).lower_is_better


def _rescaled_contrasts(old: Study, new: Study) -> set[str]:
    """The comparisons whose range has changed, or the margin that they have within it."""

    def scale(study: Study, task: str) -> tuple[Any, ...] | None:
        ends = KINDS[study.kind].measure(study.manifest, task).range
        return ends and (*ends, study.manifest.families.margin_for(task))

    kept = (task for task in new.manifest.tasks if task in old.manifest.tasks)
    tasks = {task for task in kept if scale(old, task) != scale(new, task)}
    return {_name(contrast) for contrast in new.contrasts if contrast.task in tasks}


def _tuning_rules(study: Study) -> dict[str, Any]:
    """The grid and the tuning seeds. The grid's order counts, since it breaks ties."""
    if (tuning := study.manifest.tuning) is None:
        return {}
    seeds = sorted(seed_values(tuning.seeds))
    is_span = len(seeds) > 2 and seeds[-1] - seeds[0] == len(seeds) - 1
    return {
        **{f"tuning.grid.{key}": list(values) for key, values in tuning.grid.items()},
        **({"the order of tuning.grid": list(tuning.grid)} if len(tuning.grid) > 1 else {}),
        "tuning.seeds": f"{seeds[0]}-{seeds[-1]}" if is_span else seeds,
    }


def _changed_measures(old: Study, new: Study) -> dict[str, list[str]]:
    """By task, a phrase for each change to the compared metric, its direction or its range."""

    def rules(study: Study, task: str) -> dict[str, Any]:
        kind, manifest = KINDS[study.kind], study.manifest
        lower, ends = kind.measure(manifest, task)
        return {
            "the compared metric": kind.compared(manifest, task),
            "the better direction": "lower" if lower else "higher",
            **({"the range": [float(end) for end in ends]} if ends else {}),
        }

    if old.manifest.families.metric != new.manifest.families.metric:
        return {}  # that is a change of the families' rules
    kept = (task for task in new.manifest.tasks if task in old.manifest.tasks)
    changes = {task: describe_changes(rules(old, task), rules(new, task)) for task in kept}
    return {task: phrases for task, phrases in changes.items() if phrases}


def _namesakes(old: Study, new: Study) -> dict[str, str]:
    """The renamed tasks: each new one that trains a profile of an old one, mapped to that."""
    added = [profile for profile in new.profiles if profile.task not in old.manifest.tasks]
    fingerprint = Fingerprinter()
    tasks = {fingerprint(p).digests["training"]: p.task for p in (old.profiles if added else ())}
    return {p.task: was for p in added if (was := tasks.get(fingerprint(p).digests["training"]))}


def _thresholds(study: Study) -> dict[str, dict[str, Any]]:
    """By task, the settings that turn a result into a verdict. A task's arms share them."""
    patterns, rules = KINDS[study.kind].roles.thresholds, _family_rules(study)
    shared = {f"families.{rule}": rules[rule] for rule in _VERDICT_RULES}
    found = {}
    for task, arm in {arm.task: arm for arm in study.arms}.items():
        values = flatten(arm.settings.model_dump(mode="json")).items()
        found[task] = {k: v for k, v in values if any(fnmatchcase(k, p) for p in patterns)} | shared
    return found


def _described(profiles: Sequence[Profile]) -> str:
    arms = listed(f"{p.task}/{p.learner}/{p.variant}" for p in profiles)
    seeds = sorted({profile.seed for profile in profiles})
    noun = "seed" if len(seeds) == 1 else "seeds"
    return f"{counted(len(profiles), 'profile')} ({arms}; {noun} {listed(map(str, seeds))})"


def _changed_settings(
    pairs: list[tuple[Profile, Profile]], tuned: Sequence[str], told: dict[str, str]
) -> dict[tuple[str, ...], list[Profile]]:
    """The profiles by what changed, other than under a `tuned` key or their task's `told` one."""

    def values(profile: Profile) -> dict[str, Any]:
        prefixes = tuple(f"{key}." for key in (*tuned, told.get(profile.task)) if key)
        settings = flatten(profile.settings.model_dump(mode="json"))
        settings = {k: v for k, v in settings.items() if not f"{k}.".startswith(prefixes)}
        return settings | contents(profile.pins) | {"steps": profile.steps}

    by_arm: dict[tuple[str, ...], tuple[str, ...]] = {}
    changed = defaultdict(list)
    for was, now in pairs:
        arm = (was.block, now.block, now.task, now.learner, now.variant)
        if arm not in by_arm:
            by_arm[arm] = tuple(describe_changes(values(was), values(now)))
        if by_arm[arm]:
            changed[by_arm[arm]].append(now)
    return changed


def _judging_keys(profile: Profile) -> tuple[str, ...]:
    return tuple(f"{key} " for key in unfingerprinted(profile))


def _family_rules(study: Study) -> dict[str, Any]:
    return study.manifest.families.model_dump(mode="json", exclude={"sizes"})


def _name(contrast: Contrast) -> str:
    return f"{contrast.task}/{'/'.join(contrast.arm)} against {'/'.join(contrast.against)}"


def _contrasts_over(study: Study, profiles: Iterable[Profile]) -> set[str]:
    arms = {(profile.task, profile.learner, profile.variant) for profile in profiles}
    return {
        _name(contrast)
        for contrast in study.contrasts
        if {(contrast.task, *contrast.arm), (contrast.task, *contrast.against)} & arms
    }


def _changed_contrasts(old: Study, new: Study) -> Iterator[Change]:
    before, after = ({_name(contrast) for contrast in study.contrasts} for study in (old, new))

    def described(names: set[str]) -> str:
        return f"{counted(len(names), 'comparison')} ({listed(sorted(names))})"

    if added := after - before:
        yield "contrasts", f"Added {described(added)}", ()
    if removed := before - after:
        yield "dropped_contrasts", f"Removed {described(removed)}", ()


def _redrawn_contrasts(old: Study, new: Study) -> set[str]:
    """The comparisons that are new, have other seeds, or whose family has lost a member."""
    before = {_name(contrast): _sampling(contrast) for contrast in old.contrasts}
    remaining = {_name(contrast) for contrast in new.contrasts}
    thinned = {contrast.family for contrast in old.contrasts if _name(contrast) not in remaining}
    resampled = {_name(c) for c in new.contrasts if before.get(_name(c)) != _sampling(c)}
    eased = {_name(contrast) for contrast in new.contrasts if contrast.family in thinned}
    return (resampled - _extended_contrasts(old, new)) | eased


def _sampling(contrast: Contrast, count: int | None = None) -> Collection[int]:
    """The contrast's first seeds, whose order matters only if it is sequential."""
    return contrast.seeds[:count] if contrast.sequential else set(contrast.seeds[:count])


def _extended_contrasts(old: Study, new: Study) -> set[str]:
    """The comparisons that only gain the next seeds, on which neither arm was planned.

    Any others could have been picked by results from elsewhere.
    """
    before = {_name(contrast): contrast for contrast in old.contrasts}
    planned = {(p.task, (p.learner, p.variant), p.seed) for p in old.profiles}
    return {
        _name(now)
        for now in new.contrasts
        if (was := before.get(_name(now)))
        and (added := now.seeds[len(was.seeds) :])
        and _sampling(now, len(was.seeds)) == _sampling(was)
        and list(added if now.sequential else sorted(added)) == _next_seeds(was, len(added))
        and planned.isdisjoint((now.task, arm, s) for arm in (now.arm, now.against) for s in added)
    }


def _next_seeds(contrast: Contrast, count: int) -> list[int]:
    first = max(contrast.seeds) + 1
    return list(range(first, first + count))
