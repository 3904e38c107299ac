"""The tables and columns that kinds of study share. A kind gives only its own columns."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..formats.cells import (
    MISSING,
    Cell,
    Header,
    Row,
    Value,
    combined,
    mean_of,
    number,
    out_of,
    whole,
)
from ..formats.elements import Element, table
from ..results import ArmResults, Judgement, TaskResults
from ..statistics.estimates import VERDICTS
from .environment import cap_column

_Log = dict[str, float | None]


def arm_table(
    task: TaskResults, columns: Callable[[ArmResults], Row], *notes: str, timed: bool = False
) -> list[Element]:
    """A row for each arm, under the `notes`. If `timed`, it ends with the mean seconds."""
    cap = cap_column(task)
    rows = (
        arm_columns(arm) | columns(arm) | (seconds_column(arm.outcomes) if timed else {}) | cap
        for arm in task.arms.values()
    )
    return table(f"arms-{task.name}", rows, *notes)


def profile_table(task: TaskResults, columns: Callable[[Judgement], Row]) -> list[Element]:
    """A row for each completed profile."""
    cap = cap_column(task)  # once, since it looks at every profile
    rows = (
        profile_columns(arm, seed)
        | columns(judgement)
        | seconds_column([arm.outcome_of(seed)])
        | cap
        for arm, seed, judgement in task.completed()
    )
    return table(f"profiles-{task.name}", rows)


def agent_table(task: TaskResults, columns: Callable[[dict[str, Any]], Row]) -> list[Element]:
    """A row for each agent of a completed profile, from its entry in summary.json."""
    rows = (
        profile_columns(arm, seed) | {"Agent": agent} | columns(entry)
        for arm, seed, judgement in task.completed()
        for agent, entry in judgement.fields["agents"].items()
    )
    return table(f"agents-{task.name}", rows)


def agents_logs(outcome: dict[str, Any]) -> Iterable[_Log]:
    """The diagnostics of each agent that logged any."""
    return outcome["diagnostics"].values()


def diagnostics_table(
    task: TaskResults,
    arms: Iterable[ArmResults],
    logs_of: Callable[[dict[str, Any]], Iterable[_Log]] = agents_logs,
    name: str = "diagnostics",
) -> list[Element]:
    """A row for each arm and logged name, whatever that is, with its mean over logs and seeds."""
    rows: list[Row] = []
    for arm in arms:
        logs = [log for outcome in arm.outcomes for log in logs_of(outcome)]
        for key in dict.fromkeys(key for log in logs for key in log):
            mean = mean_of((log.get(key) for log in logs), "z.3g")
            rows.append(
                {
                    "Arm": arm.label,
                    "Diagnostic": key,
                    Header("Mean over training and seeds", "Mean"): mean,
                }
            )
    return table(f"{name}-{task.name}", rows)


def arm_columns(arm: ArmResults) -> Row:
    return {
        "Arm": arm.label,
        "Seeds: completed/needed": out_of(len(arm.judgements), len(arm.by_seed)),
    }


def profile_columns(arm: ArmResults, seed: int) -> Row:
    return {"Arm": arm.label, "Seed": whole(seed)}


def verdict_columns(judgement: Judgement) -> Row:
    return {
        Header(f"{level.capitalize()} verdict", level.capitalize()): verdict
        for level, verdict in judgement.verdict.items()
    }


def mean_and_sd(entry: dict[str, Any], quantity: str) -> Row:
    """A column from the keys QUANTITY_mean and QUANTITY_sd, or none if the entry lacks them."""
    if f"{quantity}_mean" not in entry:
        return {}
    cells = {part: number(entry[f"{quantity}_{part}"]) for part in ("mean", "sd")}
    return {f"{quantity.capitalize()}: mean (sd)": combined("{mean} ({sd})", **cells)}


def seconds_column(outcomes: Sequence[dict[str, Any]]) -> Row:
    """The mean times of training and evaluation, or no column if the outcomes have none."""
    means = {
        phase: mean_of((outcome.get(f"{phase}_seconds") for outcome in outcomes), ".2f")
        for phase in ("train", "eval")
    }
    cell = combined("{train}, {eval}", **means)
    return {} if cell.text == MISSING else {"Seconds: train, eval": cell}


def verdict_phrases(verdicts: Iterable[str]) -> list[str]:
    """Phrases such as `3 certified`, for the verdicts that occur."""
    found = list(verdicts)
    return [f"{found.count(name)} {name}" for name in VERDICTS if name in found]


def tally_of(verdicts: Sequence[str]) -> Cell:
    counts: dict[str, Value] = {name: verdicts.count(name) for name in VERDICTS}
    return Cell(", ".join(verdict_phrases(verdicts)) or MISSING, counts)


def tally(*arms: ArmResults) -> Cell:
    """How many of the arms' profiles have each corrected verdict."""
    return tally_of([each for arm in arms for each in arm.verdicts("corrected").elements()])
