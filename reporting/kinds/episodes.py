"""Sentences and columns of the kinds that train agents and evaluate them on episodes."""

from typing import Any

from ...spec.manifest import Families
from ...spec.phrases import counted, joined, shortened
from ..formats.cells import MAX_CHARACTERS, Header, Row, ends
from ..results import ArmResults, TaskResults
from ..sections.environment import cap_clause, greedy_clause
from ..settings import as_text
from ..statistics.estimates import LEVELS, VERDICTS

MAX_NAMED_ARMS = 16
PACKAGES = ("jax", "flax", "optax")

_BOUNDS = {"clopper_pearson": "Clopper–Pearson", "hoeffding": "Hoeffding"}


def _environment(task: TaskResults) -> str:
    env, arguments = task.settings.env, task.settings.env_args
    if ":" not in env:
        return f"The environment of {task.name} is the built-in game {env}."
    given = joined((f"{key} = {as_text(value)}" for key, value in arguments.items()), 30)
    given = shortened(given, MAX_CHARACTERS)
    return f"The environment of {task.name} is made by {env}{given and f', with {given}'}."


def design(task: TaskResults, gamma_note: str = "") -> str:
    """Sentences on the environment, and on how profiles are trained and evaluated in it."""
    # A user's learner may discount as it likes.
    built_in = [arm for arm in task.arms.values() if not arm.has_user_learner]
    gamma = joined(f"{arm.settings.training.gamma:g}" for arm in built_in)
    if len(built_in) < len(task.arms):
        gamma_note += f" for {joined(arm.id.learner for arm in built_in)}"
    return (
        f"{_environment(task)} "
        f"{task.trained_with}{gamma and f' at gamma {gamma}{gamma_note}'}, and evaluated on "
        f"{counted(task.settings.episodes, 'episode')}{greedy_clause(task)}."
    )


def certification(task: TaskResults, partial: bool) -> list[str]:
    """A sentence that counts each arm's corrected verdicts."""
    arms = task.started_arms
    counts = [_verdicts(arm) for arm in arms[:MAX_NAMED_ARMS]]
    if rest := len(arms) - len(counts):
        counts.append(f"the tables have {counted(rest, 'more arm')}")
    played = cap_clause(task) + greedy_clause(task)
    return [f"Corrected verdicts on {task.name}{played}: {'; '.join(counts)}."]


def _verdicts(arm: ArmResults) -> str:
    tally = arm.verdicts("corrected")
    counts = joined(f"{name} on {tally[name]:,}" for name in VERDICTS if tally[name])
    return f"{arm.label} is {counts} of {counted(len(arm.judgements), 'seed')}"


def explain_intervals(families: Families) -> str:
    return (
        f"Intervals are two-sided {_BOUNDS[families.bound]} bounds. A nominal one holds for all of "
        "a profile's bounds together, a corrected one for every profile ever planned in its "
        "family. A profile is certified when each whole interval meets its threshold, refuted "
        "when a whole interval misses it, and otherwise inconclusive."
    )


def interval_columns(entry: dict[str, Any], quantity: str) -> Row:
    bounds = () if entry["threshold"] is None else [entry["threshold"]]
    return {
        Header(f"{quantity}: {level} interval", level.capitalize()): ends(
            entry[level], bounds=bounds
        )
        for level in LEVELS
    }
