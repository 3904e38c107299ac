"""How a task's episodes were played, where that bears on the results."""

from typing import Any

from ...spec.phrases import counted, joined
from ..formats.cells import Row, whole
from ..results import TaskResults


def inferred_cap(task: TaskResults) -> int | None:
    """The step at which studyctl cut episodes, if the task did not ask for that."""
    cuts = (outcome.get("inferred_cap") for arm in task.arms.values() for outcome in arm.outcomes)
    return task.environment.get("hidden_cap") or next(filter(None, cuts), None)


def cap_clause(task: TaskResults) -> str:
    """A clause that names the inferred cap, for a sentence that gives results. Empty if none."""
    if not (cap := inferred_cap(task)):
        return ""
    attribute = task.environment.get("cap_attribute")
    source = f" (the environment's {attribute})" if attribute else ""
    return f", on episodes cut at an inferred cap of {counted(cap, 'step')}{source}"


def greedy_clause(task: TaskResults) -> str:
    """A clause that names the arms that are evaluated on greedy actions. Empty if none is."""
    if not (greedy := [arm.label for arm in task.arms.values() if arm.is_greedy]):
        return ""
    return ", with greedy actions" + f" for {joined(greedy)}" * (len(greedy) < len(task.arms))


def cap_column(task: TaskResults) -> Row:
    return {"Inferred cap": whole(cap)} if (cap := inferred_cap(task)) else {}


def cap_fields(task: TaskResults) -> dict[str, Any]:
    return {"inferred_cap": cap} if (cap := inferred_cap(task)) else {}


def is_paired(task: TaskResults) -> bool:
    """Whether a seed is known to give all policies the same episodes."""
    environment = task.environment
    return environment.get("repeats", environment.get("collector") != "live") is not False
