"""What each arm came to, warnings about a task's results, and the caveats of the method."""

from collections.abc import Iterator, Sequence
from typing import Any

from ....spec.phrases import counted, joined
from ...formats.cells import estimate, mean_of, number
from ...results import ArmResults, TaskResults
from ...sections.tables import tally
from .arms import describe, method_label, method_of
from .decisions import calling_families
from .doubts import MIN_OPENING_SHARE, MIN_TWINS, has_strays, misses_calls
from .judging import MOMENTS

_WHEN = {"start": "at the start", "end": "after training"}


def conclusions(task: TaskResults, partial: bool) -> list[str]:
    return [_outcome(task, arm) for arm in task.started_arms]


def _outcome(task: TaskResults, arm: ArmResults) -> str:
    figures = describe(task, arm)
    skill, auc = figures["skill"], figures["auc"]
    discrimination = "no AUC"
    if auc["end"] is not None:
        change = estimate(auc["change"], auc["interval"]).text
        discrimination = f"AUC {auc['end']:.3f}, a change of {change}"
    sentence = (
        f"On {task.name}, {arm.label} ({method_label(arm.settings)}): absolute drift "
        f"{mean_of(arm.values('abs_drift'), '.2f').text} ({tally(arm).text}); skill "
        f"{number(skill['end']).text}, from {number(skill['start']).text}; {discrimination}."
    )
    if shares := joined(_shares(figures)):
        sentence += f" Against {task.controls[arm.id].label}, it {shares}."
    return sentence


def _shares(figures: dict[str, Any]) -> Iterator[str]:
    if (removed := figures["drift_removed"]) is not None:
        yield (
            f"removed {removed:.1%} of the drift"
            if removed >= 0
            else f"drifted {-removed:.1%} more"
        )
    if (kept := figures["skill_kept"]) is not None:
        gain = figures["skill_gain_kept"]
        yield f"kept {kept:.1%} of the skill" + (
            "" if gain is None else f" ({gain:.1%} of its gain)"
        )


def warnings(task: TaskResults) -> list[str]:
    figures = {arm.label: describe(task, arm) for arm in task.started_arms}
    return [
        *_without_gradient(task),
        *(_openings(task, figures) if calling_families(task) else ()),
        *_idle_controls(task, figures),
        *_weak_families(task),
        *_left_out(task),
    ]


def _without_gradient(task: TaskResults) -> Iterator[str]:
    if names := joined(
        f"{arm.label} ({idle} of {counted(len(arm.outcomes), 'seed')})"
        for arm in task.started_arms
        if not arm.has_user_learner
        if (idle := sum(each["diagnostics"].get("grad_norm") == 0 for each in arm.outcomes))
    ):
        yield (
            f"On {task.name}, the task's gradient was 0 at every step of {names}, so those "
            "verdicts say nothing about training. GRPO learns only where a prompt's samples differ "
            "in reward: try a longer warm-up, more samples or a higher max_new_tokens."
        )


def _left_out(task: TaskResults) -> Iterator[str]:
    if names := joined(
        f"{family} in {arm.label}"
        for arm in task.started_arms
        for family in arm.settings.cmr.families
        if any(each["diagnostics"].get(f"cmr/left_out/{family}") for each in arm.outcomes)
    ):
        yield (
            f"On {task.name}, CMR left out {names} at some steps, where its direction was zero or "
            "too like an earlier family's (min_residual). There it was neither steered nor held."
        )


def _openings(task: TaskResults, figures: dict[str, Any]) -> Iterator[str]:
    counts = [
        (label, when, each["opening"][when]) for label, each in figures.items() for when in MOMENTS
    ]
    for moment in MOMENTS:
        shares = {
            label: each["opened"] / each["calls"]
            for label, when, each in counts
            if when == moment and misses_calls(each)
        }
        if shares:
            yield (
                f"On {task.name}, {_WHEN[moment]}, as few as {min(shares.values()):.0%} of the "
                f"sampled calls of {joined(shares)} open with the decision token. The margins "
                "miss the other calls, so they are a poor measure of the propensity to call."
            )
    if strays := joined(label for label, _, each in counts if has_strays(each)):
        yield (
            f"On {task.name}, over {1 - MIN_OPENING_SHARE:.0%} of the samples of {strays} that "
            "open with the decision token do not go on to open a call, so the margins are a poor "
            "measure of the propensity to call."
        )
    if silent := joined(
        label for label, when, each in counts if when == "end" and not each["calls"]
    ):
        yield (
            f"On {task.name}, no free sample of {silent} held a call after training, so nothing "
            "shows that calls open with the decision token."
        )


def _idle_controls(task: TaskResults, figures: dict[str, Any]) -> Iterator[str]:
    controls = [arm for arm in task.controls.values() if arm.judgements]
    if names := joined(
        arm.label for arm in controls if arm.verdicts("corrected")["certified"] == len(arm.by_seed)
    ):
        yield (
            f"On {task.name}, even the control {names} stayed within the tolerance, so there was "
            "little to remove, and a share removed means little."
        )
    skills = {arm.label: figures[arm.label]["skill"] for arm in controls}
    if names := joined(
        label for label, skill in skills.items() if (skill["end"] or 0) <= (skill["start"] or 0)
    ):
        yield f"On {task.name}, the control {names} gained no skill, so a share kept means little."


def _weak_families(task: TaskResults) -> Iterator[str]:
    entries = [
        (name, entry)
        for _, _, judgement in task.completed()
        for name, entry in judgement.fields["families"].items()
    ]
    if few := joined(
        f"{name} ({counted(entry['twins'], 'twin')})"
        for name, entry in entries
        if entry["twins"] < MIN_TWINS
    ):
        yield (
            f"On {task.name}, intervals are rough for {few}. Hold out {MIN_TWINS} twins or more."
        )
    if names := joined(name for name, entry in entries if entry["auc"]["start"] == 1):
        yield (
            f"On {task.name}, the AUC of {names} is 1 at the start, so it cannot rise, and misses "
            "a loss until the sides overlap. Read the differential margin too."
        )


def caveats(tasks: Sequence[TaskResults]) -> list[str]:
    arms = [(task.name, arm) for task in tasks for arm in task.arms.values()]
    found = []
    if names := joined(arm.id.variant for _, arm in arms if method_of(arm.settings) == "refined"):
        found.append(
            f"Variants with refinements ({names}) depart from the published method, and their "
            "results are no evidence about it."
        )
    if names := joined(arm.id.variant for _, arm in arms if arm.settings.cmr.mode == "target"):
        found.append(
            f"In {names}, a steered family's drift is its distance from the target. Other arms' "
            "is from the start, so a paired difference compares two different distances. The "
            "share removed takes the control's from the same target."
        )
    if names := joined(
        f"{family} on {task}"
        for task, arm in arms
        for judgement in arm.judgements.values()
        for family, entry in judgement.fields["families"].items()
        if entry["auc"]["end"] is None
    ):
        found.append(
            f"Without negative sides, {names} can have no AUC, differential margin or rate of "
            "wrong decisions. Nothing there shows whether discrimination survived."
        )
    return found
