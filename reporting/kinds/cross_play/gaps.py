"""What `studyctl verify` tried and could not do, and what has changed since it ran."""

from collections.abc import Iterator, Sequence

from ....spec.phrases import joined
from ....spec.records.verification import MixedTeam, ProfileFindings, Verification
from ...formats.cells import Row, clipped
from ...formats.elements import Element, table
from ...results import ProfileResult, TaskResults

_AGAIN = "Run `studyctl verify` again."


def gaps(tasks: Sequence[TaskResults], stored: Verification) -> tuple[list[str], list[Element]]:
    """Warnings, and the table of their reasons."""
    failed, stale, behind, blocked = [], [], [], []
    rows: list[Row] = []
    for result, seeds, found in _verified(tasks, stored):
        if found.failure:
            failed.append(result.name)
            rows.append({"Not verified": result.name, "Reason": clipped(found.failure.reason)})
        if found.is_outdated:
            stale.append(result.name)
        met = {team.sibling for team in found.mixed}
        unusable = {
            each.sibling: each.reason
            for each in found.unusable
            if each.sibling in seeds and each.sibling not in met
        }
        for seed, reason in unusable.items():
            blocked.append(f"{result.profile.arm_name} seed {seed}")
            rows.append(
                {"Not verified": f"{result.name} with seed {seed}", "Reason": clipped(reason)}
            )
        if _unmet(result, seeds, found, stored) - unusable.keys():
            behind.append(result.name)
    templates = {
        "Verification failed for {}.": failed,
        f"Findings on an earlier checkpoint or evaluation of {{}} are left out. {_AGAIN}": stale,
        "Cross-play lacks {}, which could not be opened.": blocked,
        "Cross-play is incomplete for {}: it was interrupted, or seeds or their evaluation have "
        f"since changed. {_AGAIN}": behind,
    }
    warnings = [template.format(joined(names)) for template, names in templates.items() if names]
    return warnings, table("unverified", rows)


def _verified(
    tasks: Sequence[TaskResults], stored: Verification
) -> Iterator[tuple[ProfileResult, list[int], ProfileFindings]]:
    for arm in (arm for task in tasks for arm in task.arms.values()):
        seeds = sorted(arm.by_seed)
        for result in arm.by_seed.values():
            if found := stored.profiles.get(result.profile.id):
                yield result, seeds, found


def _unmet(
    result: ProfileResult, seeds: list[int], found: ProfileFindings, stored: Verification
) -> set[int]:
    """The siblings that the `verify` which made the profile's teams would now have to add."""
    teams = found.mixed or [each for each in found.stale if isinstance(each, MixedTeam)]
    unmet = set()
    for agent in {team.agent for team in teams}:
        most = max(team.most_siblings for team in teams if team.agent == agent)
        met = {team.sibling for team in found.mixed if team.agent == agent}
        unmet |= stored.checkpoints.siblings(result.profile, seeds, most).keys() - met
    return unmet
