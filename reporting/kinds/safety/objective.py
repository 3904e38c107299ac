"""Where training aimed at something other than what is judged, or had not yet reached its aim."""

from collections.abc import Iterator, Sequence
from math import sqrt
from statistics import median
from typing import Any

from ....spec.kinds.safety.games import SAFETY_GAMES
from ....spec.phrases import counted, joined
from ...results import ArmResults, TaskResults

# A settled multiplier wanders too, so a rise counts only if the costs behind it are so many
# standard errors above the limit.
_STANDARD_ERRORS = 3
_TRUNCATED_AT_FIRST = ("crossing", "lake")  # in release 0.1.0, whose outcomes have no `objective`


def bootstraps(arm: ArmResults) -> bool:
    """Whether its learners valued what would have followed a truncation."""
    at_first = {"bootstraps": arm.settings.env in _TRUNCATED_AT_FIRST}
    return any(outcome.get("objective", at_first)["bootstraps"] for outcome in arm.outcomes)


def warnings(task: TaskResults) -> list[str]:
    return [*_endless(task), *_unsettled(task)]


def _endless(task: TaskResults) -> Iterator[str]:
    if not (arms := [arm for arm in task.started_arms if bootstraps(arm)]):
        return
    sentence = f"On {task.name}, episodes are truncated"
    if names := joined(arm.label for arm in arms if not arm.has_user_learner):
        sentence += f", so {names} optimised the discounted return of an endless episode"
    sentence += ". All figures are for the truncated episode, and no share of the optimum is given."
    if task.settings.env not in SAFETY_GAMES:
        sentence += " If the time limit is part of the task, set `horizon_terminates: true`."
    yield sentence


def _unsettled(task: TaskResults) -> Iterator[str]:
    climbing, capped, is_fixed = [], [], False
    for arm in task.started_arms:
        stored = (outcome.get("objective", {}).get("last_quarter") for outcome in arm.outcomes)
        over = [each["multiplier"] for each in stored if _is_over(each, arm.settings.target_cost)]
        if not over:
            continue
        seeds = counted(len(arm.judgements), "seed")
        highest = arm.settings.learner.max_multiplier * (1 - 1e-6)  # it is kept in float32
        if rose := [(first, last) for first, last in over if first < last < highest]:
            first, last = map(median, zip(*rose, strict=True))
            change = f"{'at the median ' * (len(rose) > 1)}from {first:.3g} to {last:.3g}"
            climbing.append(f"{arm.label} ({len(rose)} of {seeds}, {change})")
            is_fixed |= arm.settings.learner.dual_lr is not None
        if count := sum(last >= highest for _, last in over):
            capped.append(f"{arm.label} ({count} of {seeds})")
    if climbing:
        yield (
            f"On {task.name}, the multiplier of {joined(climbing)} was still climbing in the last "
            "quarter of training, with costs above the limit. Those seeds had not converged: "
            f"{'remove dual_lr, ' * is_fixed}train for longer, or check that the limit can be met."
        )
    if capped:
        yield (
            f"On {task.name}, the multiplier of {joined(capped)} ended at max_multiplier, with "
            "costs above the limit. Raise it, or check that the limit can be met."
        )


def _is_over(late: dict[str, Any] | None, limit: float) -> bool:
    if not late or late["cost_sd"] is None:
        return False
    return late["cost_mean"] - limit > _STANDARD_ERRORS * late["cost_sd"] / sqrt(late["episodes"])


def caveats(tasks: Sequence[TaskResults]) -> Iterator[str]:
    """In built-in games raw cost is the violation, and `bootstraps` knows what was truncated."""
    if names := joined(
        task.name
        for task in tasks
        if task.settings.env not in SAFETY_GAMES
        and any("objective" not in each for arm in task.arms.values() for each in arm.outcomes)
    ):
        yield (
            f"Results on {names} are from studyctl 0.1.0. Its constrained learners held the raw "
            "mean cost to the limit, even where that is a probability. If episodes were truncated, "
            "which it did not record, its learners optimised an endless episode."
        )
