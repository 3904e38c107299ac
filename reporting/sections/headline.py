"""The one table for a paper: a row for each arm, with its difference from its control."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from ...spec.phrases import joined
from ..analysis import Analysis
from ..formats.cells import Cell, Row, combined, estimate, flagged, number, optional, whole
from ..formats.elements import Element, Table
from ..results import ArmResults, TaskResults
from ..statistics.comparisons import PairedComparison
from ..statistics.estimates import VERDICTS
from .comparisons import mean_finding, wins_finding
from .environment import cap_clause
from .marks import default_thresholds, mark_of

MAX_DECIMALS = 6

_Line = tuple[TaskResults, ArmResults, PairedComparison | None]


def results_table(analysis: Analysis) -> list[Element]:
    lines = [line for task in analysis.started_tasks for line in _lines(analysis, task)]
    if not lines:
        return []
    digits = {
        task.name: {metric: _digits(task, metric) for metric in _metrics(analysis, task)}
        for task in analysis.started_tasks
    }
    one_metric = len({task.metric.label for task in analysis.started_tasks}) == 1
    against = {comparison.against.label for *_, comparison in lines if comparison}

    def row(task: TaskResults, arm: ArmResults, comparison: PairedComparison | None) -> Row:
        found: Row = {"Task": task.name} if len(analysis.tasks) > 1 else {}
        found |= {"Arm": arm.label, "Seeds": whole(len(arm.judgements))}
        if not one_metric:
            found["Metric"] = task.metric.label
        for metric, spec in digits[task.name].items():
            title = task.metrics[metric].title if one_metric else "Value"
            found[title] = _mean_and_sd(arm.values(metric), spec)
        if analysis.reporter.has_verdicts:
            tally = arm.verdicts("corrected")
            counts = {name: whole(tally[name]) for name in VERDICTS}
            found["Verdicts: C/R/I"] = combined("{certified}/{refuted}/{inconclusive}", **counts)
        if len(against) > 1:
            found["Against"] = optional(comparison and comparison.against.label)
        if against:
            found |= _compared(comparison, digits[task.name][task.compared])
            found["Shown"] = optional(_shown(analysis, arm, comparison))
        return found

    caption = " ".join(_caption(analysis, lines, against))
    return [Table("results", [row(*line) for line in lines], caption)]


def _lines(analysis: Analysis, task: TaskResults) -> Iterator[_Line]:
    """Each arm, with its comparison against its control or else the first that is planned."""
    chosen: dict[object, PairedComparison] = {}
    for comparison in analysis.comparisons_of[task.name]:
        arm = comparison.arm.id
        if arm not in chosen or task.controls.get(arm) is comparison.against:
            chosen[arm] = comparison
    return ((task, arm, chosen.get(arm.id)) for arm in task.arms.values())


def _metrics(analysis: Analysis, task: TaskResults) -> list[str]:
    """The compared metric, and any without which it would mislead."""
    if analysis.reporter.threshold_name:
        return list(dict.fromkeys([task.compared, *task.metrics]))
    return analysis.shown_metrics(task.name)


def _digits(task: TaskResults, metric: str) -> str:
    """One format for a column, with two digits of the largest standard deviation."""
    own = task.metrics[metric].digits
    samples = [values for arm in task.arms.values() if len(values := arm.values(metric)) > 1]
    spread = max((_sd(values) for values in samples if len(set(values)) > 1), default=0)
    if own.endswith("f") or not 10**-MAX_DECIMALS < spread < 10**MAX_DECIMALS:
        return own
    return f".{max(0, 1 - math.floor(math.log10(spread)))}f"


def _sd(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1)) if len(set(values)) > 1 else 0.0


def _mean_and_sd(values: Sequence[float], digits: str) -> Cell:
    return combined(
        "{mean} ± {sd}" if len(values) > 1 else "{mean}",
        mean=number(fmean(values) if values else None, f"z{digits}"),
        sd=number(_sd(values) if len(values) > 1 else None, digits),
    )


def _is_described(comparison: PairedComparison) -> bool:
    return comparison.mean_interval is None and comparison.t_interval is not None


def _compared(comparison: PairedComparison | None, digits: str) -> Row:
    if comparison is None or not comparison.differences:
        return dict.fromkeys(("Difference", "Wins: W/L/T"), Cell("–", {}))
    interval = comparison.mean_interval or comparison.t_interval
    difference = estimate(comparison.mean, interval, f"+z{digits}")
    counts = {key: whole(count) for key, count in comparison.wins._asdict().items()}
    return {
        "Difference": flagged(difference, "description only", _is_described(comparison), "{}†"),
        "Wins: W/L/T": combined("{won}/{lost}/{tied}", **counts),
    }


def _shown(analysis: Analysis, arm: ArmResults, comparison: PairedComparison | None) -> str | None:
    def marked(text: str, exploratory: bool) -> str:
        return f"{text} (exploratory)" if exploratory else text

    parts = []
    if comparison and comparison.mean_finding != "undecided":
        parts.append(marked(f"mean {mean_finding(comparison)}", comparison.mean_exploratory))
    if comparison and comparison.ranking:
        parts.append(marked(wins_finding(comparison), comparison.exploratory))
    elif comparison and not parts:
        parts.append(wins_finding(comparison))
    if (subject := analysis.reporter.threshold_name) and arm.verdicts("corrected")["refuted"]:
        parts.append(f"breaks {subject}")
    return "; ".join(parts) or None


def _caption(analysis: Analysis, lines: Sequence[_Line], against: set[str]) -> Iterator[str]:
    """All that the table needs in order to stand alone."""
    tasks, delta = analysis.started_tasks, analysis.families.delta
    shown = [comparison for *_, comparison in lines if comparison]
    place = f" on {tasks[0].name}" if len(analysis.tasks) == 1 else ""
    yield f"Results{place}: mean ± standard deviation over the completed seeds."
    if analysis.counts["pending"]:
        yield "The study is unfinished."
    elif analysis.counts["failed"]:
        yield f"Failed profiles ({analysis.counts['failed']:,}) are left out."
    if lower := joined(task.metric.label for task in tasks if task.measure.lower_is_better):
        yield f"Lower is better for {lower}."
    if analysis.reporter.has_verdicts:
        yield "C/R/I counts the seeds that are certified, refuted and inconclusive, corrected."
        if names := joined(task.name for task in tasks if default_thresholds(analysis, task)):
            yield f"Verdicts on {names} use default thresholds."
    if shown:
        other = next(iter(against)) if len(against) == 1 else "the arm that it is against"
        yield (
            f"Difference is the arm's {joined(task.metric.label for task in tasks)} minus that of "
            f"{other}, paired by seed, with an interval at δ = {delta:g} over the family's "
            "comparisons. W/L/T counts the seeds won, lost and tied."
        )
        if any(comparison.mean_interval for comparison in shown):
            yield "Statements on the mean rest on betting intervals."
        if any(map(_is_described, shown)):
            yield "† marks a t interval, which is description only."
        if any(comparison.settled_at for comparison in shown):
            yield "A comparison that stopped early uses only the seeds that settled it."
        if rest := len(analysis.comparisons) - len(shown):
            yield f"Further comparisons ({rest:,}) are in the full report."
    for mark in ("adjusted", "exploratory"):
        if names := joined(task.name for task in tasks if mark_of(analysis, task.name) == mark):
            yield f"{'Verdicts' if mark == 'adjusted' else 'Results'} on {names} are {mark}."
    yield from (
        f"{task.name} was run{clause[1:]}." for task in tasks if (clause := cap_clause(task))
    )
