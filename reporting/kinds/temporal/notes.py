"""Warnings about a task's results, and the caveats of the methods that a study uses."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ....spec.phrases import counted, joined, plural
from ....spec.settings import Pr2Ippo
from ...results import TaskResults
from ...settings import active_settings


def warnings(task: TaskResults) -> list[str]:
    return [*_broken_groups(task), *_unseen_propositions(task), *_flat_potentials(task)]


def _broken_groups(task: TaskResults) -> Iterator[str]:
    episodes: Counter[tuple[str, ...]] = Counter()
    profiles: Counter[tuple[str, ...]] = Counter()
    for _, _, judgement in task.completed():
        for group in judgement.fields["exclusive"]:
            if group["broken_episodes"]:
                episodes[group["agents"]] += group["broken_episodes"]
                profiles[group["agents"]] += 1
    for agents, count in episodes.items():
        yield (
            f"On {task.name}, the objectives of {joined(agents)} are declared exclusive, yet more "
            f"than one held in {counted(count, 'episode')} of "
            f"{counted(profiles[agents], 'profile')}. Check the formulas and the labels."
        )


def _unseen_propositions(task: TaskResults) -> Iterator[str]:
    unseen = [judgement.fields["unseen_propositions"] for _, _, judgement in task.completed()]
    profiles = Counter(name for names in unseen for name in names)
    if never := [name for name, count in profiles.items() if count == len(unseen)]:
        yield (
            f"On {task.name}, no profile ever saw {_propositions(never)}, in training or "
            "evaluation. Check the spelling and the labels, or whether agents can get there."
        )
    if rare := {name: count for name, count in profiles.items() if count < len(unseen)}:
        names = [f"{name} ({count} of {len(unseen)})" for name, count in rare.items()]
        yield f"On {task.name}, some profiles never saw {_propositions(names)}."


def _propositions(names: list[str]) -> str:
    return f"the {plural('proposition', len(names))} {joined(names)}"


def _flat_potentials(task: TaskResults) -> Iterator[str]:
    flat = [
        (arm.label, agent)
        for arm, _, judgement in task.completed()
        for agent in judgement.fields["flat_potential"]
    ]
    if flat:
        arms, agents = zip(*flat, strict=True)
        yield (
            f"On {task.name}, the shaping potential of {joined(agents)} is 0 everywhere, so "
            f"that reward stays unshaped under {joined(arms)}."
        )


def caveats(tasks: Sequence[TaskResults]) -> list[str]:
    return [*_rewards(tasks), *_biases(tasks), *_discounts(tasks), *_upper_thresholds(tasks)]


def _rewards(tasks: Sequence[TaskResults]) -> Iterator[str]:
    arms = (arm for task in tasks for arm in task.arms.values())
    if names := joined(arm.id.variant for arm in arms if arm.settings.reward == "environment"):
        yield (
            f"Under {names}, agents train on the environment's reward. They are judged on the "
            "formulas, like all others."
        )


def _biases(tasks: Sequence[TaskResults]) -> Iterator[str]:
    built_in = (arm for task in tasks for arm in task.arms.values() if not arm.has_user_learner)
    replaying = (arm for arm in built_in if arm.settings.cer.enabled)
    # A learner that is off-policy needs no correction, and ignores the mode.
    arms = [arm for arm in replaying if "cer.update_mode" in active_settings("temporal", arm)]
    if corrected := [arm for arm in arms if arm.settings.cer.update_mode == "corrected"]:
        yield (
            f"Importance weighting ({joined(arm.id.variant for arm in corrected)}) remains biased. "
            "Clipping the weights changes the target policy, and synthetic start states and "
            "their occupancy are not reweighted, so the update is not an unbiased policy "
            "gradient of the original objective."
        )
    if any(isinstance(arm.settings.learner, Pr2Ippo) for arm in corrected):
        yield (
            "With PR2 the correction weights the actor alone: the critic keeps its one-step "
            "backup, where IPPO's uses V-trace. Errors of function approximation and of the "
            "response model remain, and a difference between the two learners' corrections "
            "cannot be put down to one component."
        )
    if names := [arm.id.variant for arm in arms if arm.settings.cer.update_mode == "critic_only"]:
        yield (
            f"Critic-only replay ({joined(names)}) removes just the direct effect of synthetic "
            "samples on the actor. They still train the critic, which shapes the advantages and "
            "shares one clipped gradient with the actor, so indirect effects remain."
        )


def _discounts(tasks: Sequence[TaskResults]) -> Iterator[str]:
    changed: dict[tuple[float, float], list[str]] = {}
    for task in tasks:
        for arm in task.arms.values():
            gamma, paper = arm.settings.training.gamma, arm.settings.paper_gamma
            if paper is not None and paper != gamma and not arm.has_user_learner:
                changed.setdefault((gamma, paper), []).append(task.name)
    for (gamma, paper), names in changed.items():
        yield (
            f"Training on {joined(names)} uses gamma {gamma:g} where the paper used {paper:g}. "
            "These are fresh runs on that objective, not reproductions of the paper's results."
        )


def _upper_thresholds(tasks: Sequence[TaskResults]) -> Iterator[str]:
    names = [
        task.name
        for task in tasks
        for arm in task.arms.values()
        if any(goal.comparator in ("<", "<=") for goal in arm.settings.objectives.values())
    ]
    if names:
        yield (
            f"On {joined(names)}, a threshold is an upper limit. That affects verdicts only: "
            "between arms, higher satisfaction still wins."
        )
