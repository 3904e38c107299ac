"""Sentences and columns of the kinds that train agents and evaluate them on episodes."""

from typing import Any

from ...spec.manifest import Families
from ...spec.phrases import counted, joined
from ..formats.cells import Row, ends
from ..results import TaskResults
from ..sections.environment import cap_clause
from ..sections.tables import verdict_phrases
from ..statistics.estimates import LEVELS

_BOUNDS = {"clopper_pearson": "Clopper–Pearson", "hoeffding": "Hoeffding"}


def design(task: TaskResults, gamma_note: str = "") -> str:
    """A sentence on how the task's profiles were trained and evaluated."""
    # A user's learner may discount as it likes.
    built_in = [arm for arm in task.arms.values() if not arm.has_user_learner]
    gamma = joined(f"{arm.settings.training.gamma:g}" for arm in built_in)
    if len(built_in) < len(task.arms):
        gamma_note += f" for {joined(arm.id.learner for arm in built_in)}"
    return (
        f"{task.trained_with}{gamma and f' at gamma {gamma}{gamma_note}'}, and evaluated on "
        f"{counted(task.settings.episodes, 'episode')}."
    )


def certification(task: TaskResults, partial: bool) -> list[str]:
    """A sentence that counts the task's corrected verdicts."""
    verdicts = verdict_phrases(each.verdict["corrected"] for _, _, each in task.completed())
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


def interval_columns(entry: dict[str, Any]) -> Row:
    return {level.capitalize(): ends(entry[level]) for level in LEVELS}
