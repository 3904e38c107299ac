"""Verification in plain sentences."""

from collections.abc import Iterator, Sequence

from .....spec.phrases import counted, joined
from ....results import TaskResults
from ....sections.environment import greedy_clause
from .judging import ROUNDING, VerifiedProfile


def findings(task: TaskResults, profiles: Sequence[VerifiedProfile]) -> list[str]:
    """A paragraph on the task's deviations, or none if it has had none."""
    sentences = [*_exact(profiles), *_exact_siblings(profiles)]
    sentences += [*_learned(profiles), *_borrowed(profiles)]
    if any(each.lower_bounds and not max(each.lower_bounds) for each in profiles):
        sentences.append("A lower bound of 0 does not show an equilibrium.")
    opening = f"Verification of {task.name}{greedy_clause(task)}."
    return [" ".join([opening, *sentences])] if sentences else []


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


def _exact_siblings(profiles: Sequence[VerifiedProfile]) -> Iterator[str]:
    found = [(each, *entry) for each in profiles for entry in each.exact_siblings.items()]
    if not found:
        return
    profile, agent, best = max(found, key=lambda each: each[2]["gain"])
    if best["gain"] > ROUNDING:
        yield (
            f"The most that another seed's policy gains is exactly {best['gain']:.3g}, "
            f"{_borrowing(profile, agent, best['sibling'])}."
        )
    else:
        tried = counted(sum(bool(each.exact_siblings) for each in profiles), "profile")
        yield f"None of the other seeds' policies that were tried gains in {tried}."


def _borrowing(profile: VerifiedProfile, agent: str, sibling: int) -> str:
    own = f"{profile.arm.label} seed {profile.result.profile.seed}"
    return f"when {agent} in {own} plays as in seed {sibling}"


def _learned(profiles: Sequence[VerifiedProfile]) -> Iterator[str]:
    trials = filter(None, (each.trials("learned") for each in profiles))
    if not (bounds := [max(trial["lower_bound"] for _, trial in own) for own in trials]):
        return
    tried = counted(len(bounds), "profile")
    if shown := sum(bound > 0 for bound in bounds):
        yield (
            f"A learned response is shown to gain in {shown} of {tried}; the highest corrected "
            f"lower bound is {max(bounds):.3g}."
        )
    else:
        yield f"No learned response is shown to gain in {tried}."


def _borrowed(profiles: Sequence[VerifiedProfile]) -> Iterator[str]:
    if not (met := [each for each in profiles if each.sampled_siblings or each.trials("borrowed")]):
        return
    tried = counted(len(met), "profile")
    trials = ((each, *entry) for each in met for entry in each.trials("borrowed"))
    if shown := [each for each in trials if each[2]["lower_bound"] > 0]:
        profile, agent, best = max(shown, key=lambda each: each[2]["lower_bound"])
        yield (
            f"Another seed's policy is shown to gain in {len({id(each[0]) for each in shown})} of "
            f"{tried}; the highest corrected lower bound is {best['lower_bound']:.3g}, "
            f"{_borrowing(profile, agent, best['sibling'])}."
        )
    else:
        yield f"No other seed's policy is shown to gain in {tried}."


def warnings(profiles: Sequence[VerifiedProfile]) -> Iterator[str]:
    if missed := [each.result.name for each in profiles if False in _covered([each], "corrected")]:
        yield (
            f"A corrected interval misses the exact satisfaction in {joined(missed)}. That should "
            "be rarer than δ; trust the exact value."
        )
    if contradicted := [each.result.name for each in profiles if _beats_the_best(each)]:
        yield (
            f"A deviation's lower bound exceeds the exact gain in {joined(contradicted)}. "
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
            "profiles, their agents and every deviation that had such a trial."
        )


def sibling_legend(profiles: Sequence[VerifiedProfile]) -> Iterator[str]:
    if any(each.sampled_siblings for each in profiles):
        yield (
            "An agent's policies from other seeds of its arm are deviations too. If some seem to "
            "gain in a first sample, the best has a trial on fresh episodes, as a learned response "
            "does. Its bound rests on that trial alone."
        )
