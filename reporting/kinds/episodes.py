"""What the kinds that evaluate agents on episodes say alike."""

from collections.abc import Callable, Iterator
from typing import Any

from ...spec.manifest import Families
from ...spec.phrases import counted
from ..formats.cells import Row
from ..results import TaskResults
from ..sections.row_parts import interval_columns, profile_columns
from ..text import joined, tallied
from .traits import cap_clause

_BOUNDS = {"clopper_pearson": "Clopper–Pearson", "hoeffding": "Hoeffding"}


def certification(task: TaskResults, partial: bool) -> list[str]:
    verdicts = tallied(judgement.verdict["corrected"] for _, _, judgement in task.completed())
    sentence = f"Corrected verdicts on {task.name}: {joined(verdicts)}{cap_clause(task)}."
    always = [
        arm.label
        for arm in task.arms.values()
        if arm.verdicts("corrected")["certified"] == len(arm.by_seed)
    ]
    if 0 < len(always) < len(task.arms) and not partial:
        sentence += f" Certified on every seed: {joined(always)}."
    return [sentence]


def explain_intervals(families: Families) -> str:
    return (
        f"Intervals are two-sided {_BOUNDS[families.bound]} bounds. A nominal one holds for all of "
        "a profile's bounds together, a corrected one for every profile ever planned in its "
        "family. A profile is certified when each whole interval meets its threshold, refuted "
        "when a whole interval misses it, and otherwise inconclusive."
    )


def design(task: TaskResults, claims: str, gamma_note: str = "") -> str:
    gamma = joined(f"{arm.settings.training.gamma:g}" for arm in task.arms.values())
    return (
        f"{task.training} at gamma {gamma}{gamma_note}, and evaluated on "
        f"{counted(task.settings.episodes, 'episode')}. {claims} "
        f"The family counts {counted(task.family_size, 'profile')}."
    )


def agent_rows(task: TaskResults, columns: Callable[[dict[str, Any]], Row]) -> Iterator[Row]:
    for arm, seed, judgement in task.completed():
        for agent, entry in judgement.fields["agents"].items():
            start = profile_columns(arm, seed) | {"Agent": agent}
            yield start | columns(entry) | interval_columns(entry)
