"""What trial play showed of a task's environment, where that bears on the results."""

from collections.abc import Sequence
from typing import Any

from ...spec.phrases import counted
from ..formats.cells import Row, whole
from ..results import ArmResults, TaskResults
from ..text import joined


def inferred_cap(task: TaskResults) -> int | None:
    """The step at which studyctl cut episodes, if the task did not ask for that."""
    cuts = (outcome.get("inferred_cap") for arm in task.arms.values() for outcome in arm.outcomes)
    return task.environment.get("hidden_cap") or next(filter(None, cuts), None)


def cap_clause(task: TaskResults) -> str:
    """The end of a sentence that gives verdicts."""
    if not (cap := inferred_cap(task)):
        return ""
    attribute = task.environment.get("cap_attribute")
    source = f" (the environment's {attribute})" if attribute else ""
    return f", on episodes cut at an inferred cap of {counted(cap, 'step')}{source}"


def cap_column(task: TaskResults) -> Row:
    return {"Inferred cap": whole(cap)} if (cap := inferred_cap(task)) else {}


def cap_fields(task: TaskResults, arm: ArmResults) -> dict[str, Any]:
    return {"inferred_cap": cap} if (cap := inferred_cap(task)) else {}


def is_paired(task: TaskResults) -> bool:
    """Whether a seed is known to give all policies the same episodes."""
    environment = task.environment
    return environment.get("repeats", environment.get("collector") != "live") is not False


def seed_caveats(tasks: Sequence[TaskResults]) -> list[str]:
    found = []
    if names := joined(task.name for task in tasks if task.environment.get("repeats") is False):
        found.append(
            f"On {names}, the environment does not repeat an episode when it is given the same "
            "seed. Arms share their seeds but not their episodes, and a rerun may give other "
            "numbers."
        )
    if names := joined(task.name for task in tasks if task.environment.get("same_episodes")):
        found.append(
            f"On {names}, every seed gave the same episodes, although the environment draws "
            "random numbers. The results hold for that one draw."
        )
    if names := joined(task.name for task in tasks if task.environment.get("one_layout")):
        found.append(
            f"On {names}, all seeds share what the environment's constructor drew at random. The "
            "results hold for that one draw."
        )
    return found
