"""The caveats that any kind of study can have: on seeds, evaluation and users' code."""

from collections.abc import Iterator, Sequence

from ...spec.phrases import joined
from ..results import TaskResults
from .environment import greedy_clause


def shared_caveats(tasks: Sequence[TaskResults]) -> Iterator[str]:
    if names := joined(task.name for task in tasks if task.environment.get("repeats") is False):
        yield (
            f"On {names}, the environment does not repeat an episode when it is given the same "
            "seed. Arms share their seeds but not their episodes, and a rerun may give other "
            "numbers."
        )
    if names := joined(task.name for task in tasks if task.environment.get("same_episodes")):
        yield (
            f"On {names}, every seed gave the same episodes, although the environment draws "
            "random numbers. The results hold for that one draw."
        )
    if names := joined(task.name for task in tasks if task.environment.get("one_layout")):
        yield (
            f"On {names}, all seeds share what the environment's constructor drew at random. The "
            "results hold for that one draw."
        )
    if names := joined(task.name for task in tasks if greedy_clause(task)):
        yield (
            f"On {names}, results with greedy actions hold for the policies that always take "
            "their best action. The policies that explored in training may do better or worse."
        )
    arms = [arm for task in tasks for arm in task.arms.values()]
    if names := joined(
        f"{arm.id.learner} is {arm.settings.learner.reference}"
        for arm in arms
        if arm.has_user_learner
    ):
        yield (
            f"Not every learner is built in: {names}. Such a learner is evaluated like the "
            "others, but this report says nothing of how it trains, and shows its diagnostics as "
            "it logged them."
        )
    if names := joined(arm.id.variant for arm in arms if getattr(arm.settings, "wrappers", ())):
        yield (
            f"The wrappers of {names} act in training only; evaluation is on the task itself. "
            "Learning curves and other figures from training may include their effects."
        )
