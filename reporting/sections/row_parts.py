"""The columns that tables of every kind share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..formats.cells import MISSING, Cell, Row, Value, combined, ends, mean_of, out_of, whole
from ..results import ArmResults, Judgement, TaskResults
from ..statistics.estimates import LEVELS, VERDICTS
from ..text import tallied


def arm_columns(arm: ArmResults) -> Row:
    return {"Arm": arm.label, "Seeds": out_of(len(arm.judgements), len(arm.by_seed))}


def profile_columns(arm: ArmResults, seed: int) -> Row:
    return {"Arm": arm.label, "Seed": whole(seed)}


def interval_columns(entry: dict[str, Any]) -> Row:
    return {level.capitalize(): ends(entry[level]) for level in LEVELS}


def seconds_column(outcomes: Sequence[dict[str, Any]]) -> Row:
    means = {
        phase: mean_of((outcome[f"{phase}_seconds"] for outcome in outcomes), ".2f")
        for phase in ("train", "eval")
    }
    return {"Seconds: train, eval": combined("{train}, {eval}", **means)}


def tally(arm: ArmResults) -> Cell:
    return tally_of(list(arm.verdicts("corrected").elements()))


def tally_of(verdicts: Sequence[str]) -> Cell:
    counts: dict[str, Value] = {name: verdicts.count(name) for name in VERDICTS}
    return Cell(", ".join(tallied(verdicts)) or MISSING, counts)


def diagnostic_rows(
    task: TaskResults, log_of: Callable[[Judgement], dict[str, float | None]]
) -> Iterator[Row]:
    """Each arm's logged values, as means over its seeds."""
    for arm in task.started_arms:
        logs = [log_of(judgement) for judgement in arm.judgements.values()]
        for name in dict.fromkeys(name for log in logs for name in log):
            mean = mean_of((log.get(name) for log in logs), "z.3g")
            yield {"Arm": arm.label, "Diagnostic": name, "Mean": mean}
