"""The one table for a paper: a row for each arm, with its differences from others."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from ...spec.phrases import joined
from ..analysis import Analysis
from ..formats.cells import (
    MISSING,
    Cell,
    Header,
    Row,
    combined,
    estimate,
    flagged,
    number,
    optional,
    telling,
    whole,
)
from ..formats.elements import Element, Table
from ..results import ArmResults, TaskResults
from ..statistics.comparisons import PairedComparison
from ..statistics.estimates import VERDICTS
from .environment import cap_clause, greedy_clause
from .marks import default_thresholds, mark_of

MAX_DECIMALS = 6
_MARKS = {"better": "∗", "worse": "∗", "equivalent": "≈"}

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
        found |= {"Arm": _named(analysis, arm), "Seeds": whole(len(arm.judgements))}
        if not one_metric:
            found["Metric"] = task.metric.label
        for metric, spec in digits[task.name].items():
            title = task.metrics[metric].title if one_metric else "Value"
            found[Header(f"{title} ± sd", title)] = _mean_and_sd(arm.values(metric), spec)
        if analysis.reporter.has_verdicts:
            tally = arm.verdicts("corrected")
            counts = {name: whole(tally[name]) for name in VERDICTS}
            found["C/R/I"] = combined("{certified}/{refuted}/{inconclusive}", **counts)
        if len(against) > 1:
            found["Against"] = (
                _named(analysis, comparison.against) if comparison else optional(None)
            )
        if against:
            found |= _compared(comparison, digits[task.name][task.compared])
        return found

    caption = " ".join(_caption(analysis, lines, against))
    return [Table("results", [row(*line) for line in lines], caption)]


def _lines(analysis: Analysis, task: TaskResults) -> Iterator[_Line]:
    """Each arm, once for each of its comparisons. That against its control comes first."""
    by_arm = defaultdict(list)
    for comparison in analysis.comparisons_of[task.name]:
        own = by_arm[comparison.arm.id]
        is_control = task.controls.get(comparison.arm.id) is comparison.against
        own.insert(0 if is_control else len(own), comparison)
    return ((task, arm, each) for arm in task.arms.values() for each in by_arm[arm.id] or [None])


def _metrics(analysis: Analysis, task: TaskResults) -> list[str]:
    """The compared metric, and any without which it would mislead."""
    if analysis.reporter.threshold_name:
        return list(dict.fromkeys([task.compared, *task.metrics]))
    return analysis.shown_metrics(task.name)


def _digits(task: TaskResults, metric: str) -> str:
    """One format for a column, with two digits of the largest standard deviation."""
    own = task.metrics[metric].digits
    samples = [values for arm in task.arms.values() if len(values := arm.values(metric)) > 1]
    spread = max((_sd(values) for values in samples), default=0)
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


def _named(analysis: Analysis, arm: ArmResults) -> Cell:
    if not (subject := analysis.reporter.threshold_name):
        return optional(arm.label)
    breaks = arm.verdicts("corrected")["refuted"] > 0
    return flagged(arm.label, f"breaks {subject}", breaks, "{}‡")


def _compared(comparison: PairedComparison | None, digits: str) -> Row:
    if comparison is None or not comparison.differences:
        return dict.fromkeys(("Difference", "W/L/T"), Cell(MISSING, {}))
    interval = comparison.mean_interval or comparison.t_interval
    spec = telling(f"+z{digits}", comparison.mean_interval or (), comparison.mean_bounds)
    difference = estimate(comparison.mean, interval, spec)
    difference = flagged(difference, "description only", _is_described(comparison), "{}†")
    counts = {key: whole(count) for key, count in comparison.wins._asdict().items()}
    wins = combined("{won}/{lost}/{tied}", **counts)
    return {
        "Difference": _starred(difference, comparison.mean_finding, comparison.mean_exploratory),
        "W/L/T": _starred(wins, comparison.finding, comparison.exploratory),
    }


def _starred(cell: Cell, finding: str, exploratory: bool) -> Cell:
    mark = _MARKS.get(finding, "")
    text = cell.text + (f" ({mark})" if mark and exploratory else mark)
    return Cell(text, cell.values | {"finding": finding, "exploratory": exploratory})


def _key(shown: Sequence[PairedComparison]) -> Iterator[str]:
    """What the marks mean, as far as they occur."""
    if any(each.mean_ranking for each in shown):
        yield "∗ on a difference: the means are shown to differ."
    if any(each.ranking for each in shown):
        yield "∗ on W/L/T: one arm is shown to win on most untied seeds."
    margins = [each.design.margin for each in shown if each.mean_finding == "equivalent"]
    if margins:
        yield f"≈: the means are the same within ±{joined(f'{m:g}' for m in margins)}."
    if not any(each.ranking or each.mean_finding != "undecided" for each in shown):
        yield "No difference is shown, which does not show that the arms are equal."
    elif any(
        (c.ranking and c.exploratory) or (c.mean_finding != "undecided" and c.mean_exploratory)
        for c in shown
    ):
        yield "A mark in parentheses is exploratory."
    if any(map(_is_described, shown)):
        yield "†: a t interval, which is description only."


def _caption(analysis: Analysis, lines: Sequence[_Line], against: set[str]) -> Iterator[str]:
    """All that the table needs in order to stand alone."""
    tasks, delta = analysis.started_tasks, analysis.families.delta
    shown = [comparison for *_, comparison in lines if comparison]
    place = f" on {tasks[0].name}" if len(analysis.tasks) == 1 else ""
    yield f"Mean ± standard deviation over the completed seeds{place}."
    if analysis.counts["pending"]:
        yield "The study is unfinished."
    elif analysis.counts["failed"]:
        yield f"Failed profiles ({analysis.counts['failed']:,}) are left out."
    if lower := joined(task.metric.label for task in tasks if task.measure.lower_is_better):
        yield f"Lower is better for {lower}."
    if analysis.reporter.has_verdicts:
        yield "C/R/I: seeds whose corrected verdict is certified, refuted and inconclusive."
        if names := joined(task.name for task in tasks if default_thresholds(analysis, task)):
            yield f"Verdicts on {names} use default thresholds."
    subject = analysis.reporter.threshold_name
    if subject and any(arm.verdicts("corrected")["refuted"] for _, arm, _ in lines):
        yield f"‡: the arm is shown to break {subject} on at least one seed."
    if shown:
        other = next(iter(against)) if len(against) == 1 else "the arm under Against"
        kind = "a betting" if any(each.mean_interval for each in shown) else "an"
        yield (
            f"Difference: the arm's mean {joined(task.metric.label for task in tasks)} minus that "
            f"of {other} on shared seeds, with {kind} interval, corrected for δ = {delta:g} in the "
            "family. W/L/T: seeds won, lost and tied."
        )
        yield from _key(shown)
        if any(comparison.settled_at for comparison in shown):
            yield "A comparison that stopped early uses only the seeds that settled it."
    for mark in ("adjusted", "exploratory"):
        if names := joined(task.name for task in tasks if mark_of(analysis, task.name) == mark):
            yield f"{'Verdicts' if mark == 'adjusted' else 'Results'} on {names} are {mark}."
    yield from (
        f"{task.name} was run{clause[1:]}." for task in tasks if (clause := cap_clause(task))
    )
    greedy = defaultdict(list)
    for task in tasks:
        if clause := greedy_clause(task):
            greedy[clause].append(task.name)
    for clause, alike in greedy.items():
        yield f"{joined(alike)} {'were' if len(alike) > 1 else 'was'} evaluated{clause[1:]}."
