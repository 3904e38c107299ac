"""Verification in plain sentences."""

from collections.abc import Iterator, Sequence

from .....spec.phrases import counted, joined
from ....results import TaskResults
from .judging import ROUNDING, VerifiedProfile


def findings(task: TaskResults, profiles: Sequence[VerifiedProfile]) -> list[str]:
    """A paragraph on the task's exact and learned responses, or none if it has neither."""
    sentences = [*_exact(profiles), *_learned(profiles)]
    return [" ".join([f"Verification of {task.name}.", *sentences])] if sentences else []


def _exact(profiles: Sequence[VerifiedProfile]) -> Iterator[str]:
    exact = [each for each in profiles if each.exact]
    if not exact:
        return
    meeting = sum(all(a["meets_threshold"] for a in each.exact.values()) for each in exact)
    yield (
        f"Exact satisfaction meets every threshold in {meeting} of "
        f"{counted(len(exact), 'profile')}."
    )
    if whole := sorted(each.epsilon for each in exact if each.epsilon is not None):
        yield (
            f"In {counted(len(whole), 'profile')} with every agent's best response, the largest "
            f"gain from any deviation is {_range(whole)}."
        )
    if part := sorted(max(each.gains) for each in exact if each.gains and each.epsilon is None):
        yield (
            f"In {counted(len(part), 'profile')} only some agents deviated, and can gain "
            f"{_range(part)}; that says nothing of the others."
        )


def _range(ordered: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{end:.3g}" for end in (ordered[0], ordered[-1])))


def _learned(profiles: Sequence[VerifiedProfile]) -> Iterator[str]:
    bounds = [max(each.lower_bounds) for each in profiles if each.lower_bounds]
    if not bounds:
        return
    tried = counted(len(bounds), "profile")
    if shown := sum(bound > 0 for bound in bounds):
        yield (
            f"A learned response is shown to gain in {shown} of {tried}; the highest corrected "
            f"lower bound is {max(bounds):.3g}."
        )
    else:
        yield f"No learned response is shown to gain in {tried}."
    if shown < len(bounds):
        yield "A lower bound of 0 does not show an equilibrium."


def warnings(profiles: Sequence[VerifiedProfile]) -> Iterator[str]:
    if failed := [each.result.name for each in profiles if each.findings.failure]:
        yield f"Verification failed for {joined(failed)}."
    if stale := [each.result.name for each in profiles if each.findings.is_outdated]:
        yield (
            f"Findings on an earlier checkpoint of {joined(stale)} are left out. "
            "Run `studyctl verify` again."
        )
    if missed := [each.result.name for each in profiles if False in _covered([each], "corrected")]:
        yield (
            f"A corrected interval misses the exact satisfaction in {joined(missed)}. That should "
            "be rarer than δ; trust the exact value."
        )
    if contradicted := [each.result.name for each in profiles if _beats_the_best(each)]:
        yield (
            f"A learned response's lower bound exceeds the exact gain in {joined(contradicted)}. "
            "That should be rarer than δ."
        )


def _covered(profiles: Sequence[VerifiedProfile], level: str) -> list[bool]:
    entries = (entry["covered"][level] for each in profiles for entry in each.exact.values())
    return [covered for covered in entries if covered is not None]


def _beats_the_best(profile: VerifiedProfile) -> bool:
    return any(
        (profile.agents[agent]["gain_lower_bound"] or 0) > exact["gain"] + ROUNDING
        for agent, exact in profile.exact.items()
        if exact["gain"] is not None
    )


def legend(profiles: Sequence[VerifiedProfile], *, paired: bool) -> Iterator[str]:
    if any(each.exact for each in profiles):
        yield (
            "Exact values have no sampling error. A gain is an agent's best satisfaction against "
            "the others' frozen policies, less its own: an upper bound on what any deviation gains "
            "it. With ε the largest gain, the profile is an ε-equilibrium. NashConv sums the gains."
        )
    if nominal := _covered(profiles, "nominal"):
        yield (
            f"Of {counted(len(nominal), 'exact value')}, the study's nominal intervals cover "
            f"{sum(nominal)} and its corrected ones {sum(_covered(profiles, 'corrected'))}."
        )
    if any(each.lower_bounds for each in profiles):
        played = "beside the profile on the same" if paired else "like the profile on"
        yield (
            "A learned response gives only a lower bound on the best gain, since a better one may "
            f"exist, so it never certifies an equilibrium. It is played {played} "
            "fresh episodes. The bounds hold together, at 1 − δ, over the family's planned "
            "profiles, their agents and every response tried."
        )
