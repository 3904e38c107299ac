"""Warnings about a task's results, and the caveats of the methods that a study uses."""

from collections.abc import Iterator, Sequence

from ....spec.kinds.safety.learners import Icpo
from ....spec.phrases import counted, joined
from ...results import ArmResults, TaskResults
from . import objective
from .judging import MIN_COSTLY_EPISODES, PHASES, guaranteed, shielded

_ROUNDING = 1e-9  # of an exact risk


def warnings(task: TaskResults) -> list[str]:
    of_shields = [*_guarantees(task.name, guaranteed(task)), *_lapses(task.name, shielded(task))]
    return [*_refuted(task), *objective.warnings(task), *_rare_costs(task), *of_shields]


def _refuted(task: TaskResults) -> Iterator[str]:
    arms = [
        f"{arm.label} ({refuted} of {counted(len(arm.judgements), 'seed')})"
        for arm in task.started_arms
        if (refuted := arm.verdicts("corrected")["refuted"])
    ]
    if arms:
        yield f"On {task.name}, the limit is shown to be broken by {joined(arms)}."


def _rare_costs(task: TaskResults) -> Iterator[str]:
    if names := joined(
        arm.label
        for arm, _, judgement in task.completed()
        if (cost := judgement.fields["mean_cost"]) and cost["reason"]
    ):
        yield (
            f"On {task.name}, some seeds of {names} had a cost in fewer than "
            f"{MIN_COSTLY_EPISODES} evaluation episodes. That is too few to bound mean cost, so a "
            "verdict on it is inconclusive. Evaluate more episodes, or set a limit on the "
            "violation probability, whose bound holds for any count."
        )


def _guarantees(task: str, arms: Sequence[ArmResults]) -> Iterator[str]:
    if void := [arm for arm in arms if arm.settings.voids_guarantee]:
        highest = max(rate for arm in void for rate in arm.values("violation_rate"))
        yield (
            f"On {task} the others learn, which voids the guarantee of "
            f"{joined(arm.label for arm in void)}. The highest measured violation rate among "
            f"those profiles is {highest:.3f}, against a budget of {void[0].settings.limit:g}."
        )
    if names := joined(arm.label for arm in arms if arm.settings.approximate_guarantee):
        yield (
            f"On {task}, the guarantee of {names} is at best approximate. The model of the others "
            "is an estimate, so the risk can exceed the budget even if they never change."
        )
    over = [
        arm.label
        for arm in arms
        for each in arm.judgements.values()
        if (each.fields["exact"]["risk"] or 0) > each.fields["shield"]["bound"] + _ROUNDING
    ]
    if over:
        yield f"On {task}, a seed's exact risk exceeds the shield's bound for {joined(over)}."


def _lapses(task: str, arms: Sequence[ArmResults]) -> Iterator[str]:
    def having(count: str, phases: Sequence[str]) -> str:
        return joined(
            arm.label
            for arm in arms
            for judgement in arm.judgements.values()
            if any(judgement.fields["shield"][phase][count] for phase in phases)
        )

    if names := having("uncertified", PHASES):
        yield (
            f"On {task}, some episodes of {names} began where no policy could be certified to "
            "keep the limit. The shield took the least risk there, with no guarantee."
        )
    if names := having("missed", ("evaluation",)):
        yield (
            f"On {task}, the evaluation of {names} met transitions that the learned graph lacks. "
            "A larger collect_steps makes that rarer."
        )


def caveats(tasks: Sequence[TaskResults]) -> list[str]:
    arms = [(task.name, arm.settings) for task in tasks for arm in task.arms.values()]
    found = [*objective.caveats(tasks)]
    if names := joined(
        arm.id.learner for task in tasks for arm in task.arms.values() if arm.has_user_learner
    ):
        found.append(
            f"Whether {names} trained towards the limit is not known to studyctl. Verdicts rest on "
            "the evaluation alone."
        )
    if any(settings.constrained for _, settings in arms):
        found.append(
            "A constrained learner aims at its limit on average, late in training. It guarantees "
            "nothing, and may end on either side of the limit."
        )
    if any(isinstance(settings.learner, Icpo) for _, settings in arms):
        found.append(
            "ICPO adds a predicted risk to every step's cost, so it trains to a stricter limit "
            "than the declared one. All costs in this report are raw."
        )
    if any(map(guaranteed, tasks)):
        found.append(
            "A shield that spends its whole budget has a risk close to the limit. There a sampled "
            "verdict of inconclusive is to be expected, even while the guarantee holds."
        )
    if names := joined(name for name, settings in arms if settings.learns_graph):
        found.append(
            f"On {names}, a graph was learned from unshielded random play, which no guarantee "
            "covers. Arms that share a graph list the same violations in collection."
        )
    if names := joined(name for name, settings in arms if settings.cost_limit is not None):
        found.append(
            f"On {names}, mean cost has a t interval, which is approximate. It is too narrow "
            "when large costs are too rare for the evaluation to meet them."
        )
    return found
