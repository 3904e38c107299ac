"""The report of a kind that names only its metrics: each arm's means and intervals over seeds."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from ...spec.manifest import Families
from ...spec.phrases import counted, joined
from ...spec.planning.bounds import Interval
from ..formats.cells import Cell, Header, Row, estimate, number, span
from ..formats.elements import Element, folded
from ..formats.plots import MAX_ROWS, Plot, draw_row, left_out, legend_below, name_rows, short
from ..results import ArmResults, Judgement, TaskResults
from ..sections.environment import cap_clause, greedy_clause
from ..sections.tables import arm_table, profile_table
from ..statistics.estimates import mean_of_known, t_interval


def arm_fields(task: TaskResults, arm: ArmResults) -> dict[str, Any]:
    return {"t_intervals": {name: _interval(task, arm, name) for name in task.metrics}}


def conclusions(task: TaskResults, partial: bool) -> list[str]:
    def note(metric: str) -> str:
        several = any(len(arm.values(metric)) > 1 for arm in task.started_arms)
        return ", with t intervals as description" * several

    return [
        f"Mean {metric.label} on {task.name}{cap_clause(task)}{greedy_clause(task)}"
        f"{note(name)}: {means}."
        for name, metric in task.metrics.items()
        if (
            means := joined(
                f"{_mean(task, arm, name).text} for {arm.label} ({counted(seeds, 'seed')})"
                for arm in task.started_arms
                if (seeds := len(arm.values(name)))
            )
        )
    ]


def legend(families: Families) -> list[str]:
    return [
        "An arm's mean is over its completed seeds, with a two-sided t interval at 1 − δ if there "
        "are two or more. That interval is not corrected over arms and is description only: "
        "whether two of them overlap shows nothing."
    ]


def overview(task: TaskResults) -> list[Element]:
    def columns(arm: ArmResults) -> Row:
        row: Row = {}
        for name, metric in task.metrics.items():
            row[Header(f"{metric.title}: mean [t interval]", metric.title)] = _mean(task, arm, name)
            header = Header(f"{metric.title}: lowest to highest seed", f"{metric.title}, range")
            row[header] = span(arm.values(name), f"z{metric.digits}")
        return row

    return arm_table(task, columns, timed=True)


def details(task: TaskResults) -> list[Element]:
    return folded("Every profile", profile_table(task, partial(metric_columns, task)))


def metric_columns(task: TaskResults, judgement: Judgement) -> Row:
    return {
        metric.title: number(judgement.value(name), f"z{metric.digits}")
        for name, metric in task.metrics.items()
    }


def plots(task: TaskResults) -> list[Plot]:
    arms = [arm for arm in task.started_arms if any(map(arm.values, task.metrics))]
    labels = joined(metric.label for metric in task.metrics.values())
    caption = f"{task.name}: each seed's {labels}.{left_out(len(arms), MAX_ROWS, 'arms')}"
    draw = partial(_draw, task, arms[:MAX_ROWS])
    return [Plot(f"arms-{task.name}", caption, draw)] if arms else []


def _interval(task: TaskResults, arm: ArmResults, metric: str) -> Interval | None:
    return t_interval(arm.values(metric), task.delta)


def _mean(task: TaskResults, arm: ArmResults, metric: str) -> Cell:
    mean, digits = mean_of_known(arm.values(metric)), task.metrics[metric].digits
    return estimate(mean, _interval(task, arm, metric), f"z{digits}")


def _draw(task: TaskResults, arms: Sequence[ArmResults], figure: Figure) -> None:
    figure.set_size_inches(7 + len(task.metrics), 1.3 + 0.5 * len(arms))
    panels = figure.subplots(1, len(task.metrics), sharey=True, squeeze=False)[0]
    handles = {}
    for axes, (name, metric) in zip(panels, task.metrics.items(), strict=True):
        axes.set_xlabel(short(metric.label))
        for row, arm in enumerate(arms):
            ends = _interval(task, arm, name)
            handles |= draw_row(axes, row, arm.values(name), ends, "t interval (description only)")
    name_rows(panels[0], [short(arm.label) for arm in arms])
    figure.suptitle(short(task.name))
    legend_below(figure, list(handles.items()))
