"""How two designs of a study differ, and which comparisons that touches."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal

from ..digests import flatten
from ..kinds import KINDS
from ..manifest import seed_values
from ..phrases import counted, listed
from ..profile import Profile
from ..study import Contrast, Study
from .fingerprints import Fingerprinter, contents, describe_changes, unfingerprinted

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

_COMPARISON_RULES = ("by", "delta", "metric", "correction")
_VERDICT_RULES = ("by", "delta", "bound")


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
        return changes, {contrast_name(contrast) for contrast in new.contrasts}
    touched = contrasts_over(new, retrained + moved) | _redrawn_contrasts(old, new)
    turned = {task for task in remeasured if _compared(old, task) != _compared(new, task)}
    return changes, touched | {contrast_name(each) for each in new.contrasts if each.task in turned}


def _compared(study: Study, task: str) -> tuple[str, bool]:
    """The task's compared metric, and whether lower is better."""
    kind = KINDS[study.kind]
    return kind.compared(study.manifest, task), kind.measure(study.manifest, task).lower_is_better


def rescaled_contrasts(old: Study, new: Study) -> set[str]:
    """The comparisons whose range has changed, or the margin that they have within it."""

    def scale(study: Study, task: str) -> tuple[Any, ...] | None:
        ends = KINDS[study.kind].measure(study.manifest, task).range
        return ends and (*ends, study.manifest.families.margin_for(task))

    kept = (task for task in new.manifest.tasks if task in old.manifest.tasks)
    tasks = {task for task in kept if scale(old, task) != scale(new, task)}
    return {contrast_name(contrast) for contrast in new.contrasts if contrast.task in tasks}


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


def renamed_tasks(old: Study, new: Study) -> dict[str, str]:
    """The renamed tasks: each new one that trains a profile of an old one, mapped to that."""
    added = [profile for profile in new.profiles if profile.task not in old.manifest.tasks]
    fingerprint = Fingerprinter()
    tasks = {fingerprint(p).digests["training"]: p.task for p in (old.profiles if added else ())}
    return {p.task: was for p in added if (was := tasks.get(fingerprint(p).digests["training"]))}


def verdict_settings(study: Study) -> dict[str, dict[str, Any]]:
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


def contrast_name(contrast: Contrast) -> str:
    return f"{contrast.task}/{'/'.join(contrast.arm)} against {'/'.join(contrast.against)}"


def contrasts_over(study: Study, profiles: Iterable[Profile]) -> set[str]:
    arms = {(profile.task, profile.learner, profile.variant) for profile in profiles}
    return {
        contrast_name(contrast)
        for contrast in study.contrasts
        if {(contrast.task, *contrast.arm), (contrast.task, *contrast.against)} & arms
    }


def _changed_contrasts(old: Study, new: Study) -> Iterator[Change]:
    before, after = (
        {contrast_name(contrast) for contrast in study.contrasts} for study in (old, new)
    )

    def described(names: set[str]) -> str:
        return f"{counted(len(names), 'comparison')} ({listed(sorted(names))})"

    if added := after - before:
        yield "contrasts", f"Added {described(added)}", ()
    if removed := before - after:
        yield "dropped_contrasts", f"Removed {described(removed)}", ()


def _redrawn_contrasts(old: Study, new: Study) -> set[str]:
    """The comparisons that are new, have other seeds, or whose family has lost a member."""
    before = {contrast_name(contrast): _sampling(contrast) for contrast in old.contrasts}
    remaining = {contrast_name(contrast) for contrast in new.contrasts}
    thinned = {
        contrast.family for contrast in old.contrasts if contrast_name(contrast) not in remaining
    }
    resampled = {
        contrast_name(c) for c in new.contrasts if before.get(contrast_name(c)) != _sampling(c)
    }
    eased = {contrast_name(contrast) for contrast in new.contrasts if contrast.family in thinned}
    return (resampled - extended_contrasts(old, new)) | eased


def _sampling(contrast: Contrast, count: int | None = None) -> Collection[int]:
    """The contrast's first seeds, whose order matters only if it is sequential."""
    return contrast.seeds[:count] if contrast.sequential else set(contrast.seeds[:count])


def extended_contrasts(old: Study, new: Study) -> set[str]:
    """The comparisons that only gain the next seeds, on which neither arm was planned.

    Any others could have been picked by results from elsewhere.
    """
    before = {contrast_name(contrast): contrast for contrast in old.contrasts}
    planned = {(p.task, (p.learner, p.variant), p.seed) for p in old.profiles}
    return {
        contrast_name(now)
        for now in new.contrasts
        if (was := before.get(contrast_name(now)))
        and (added := now.seeds[len(was.seeds) :])
        and _sampling(now, len(was.seeds)) == _sampling(was)
        and list(added if now.sequential else sorted(added)) == _next_seeds(was, len(added))
        and planned.isdisjoint((now.task, arm, s) for arm in (now.arm, now.against) for s in added)
    }


def _next_seeds(contrast: Contrast, count: int) -> list[int]:
    first = max(contrast.seeds) + 1
    return list(range(first, first + count))
