"""Reports on a user's own function or command: the defaults, with curves of what it logged."""

import json
import shlex
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from ...spec.phrases import joined, one_line
from ..formats.elements import Element
from ..formats.plots import Plot, left_out, legend_below, short
from ..results import ArmResults, TaskResults
from ..sections.curves import ARM_STYLES
from ..statistics.estimates import t_interval
from . import defaults
from .reporter import Reporter

MAX_PANELS = 9
_GRID_POINTS = 100
_COLUMNS = 3


def _design(task: TaskResults) -> str:
    """What was run, with the parameters that all arms share."""
    settings, arms = task.settings, task.arms.values()
    what = f"calls {settings.function}"
    if settings.command:
        what = f"runs {shlex.join(settings.command)}"
    shared = [
        f"{name} = {json.dumps(value, ensure_ascii=False)}"
        for name, value in settings.params.items()
        if all(arm.settings.params.get(name, ...) == value for arm in arms)
    ]
    return one_line(f"Each profile {what}{', with ' * bool(shared)}{joined(shared, 30)}.")


def _overview(task: TaskResults) -> list[Element]:
    return defaults.overview(task, _design(task))


def _warnings(task: TaskResults) -> list[str]:
    constant = joined(
        arm.label
        for arm in task.started_arms
        if len(outcomes := arm.outcomes) > 2
        and all(each[key] == outcomes[0][key] for each in outcomes for key in ("metrics", "curves"))
    )
    warning = (
        f"On {task.name}, every seed gave the same numbers for {constant}. If the code does not "
        "draw from its seed, these are copies of one run, and no evidence about other runs."
    )
    return [warning] if constant else []


def _caveats(tasks: Sequence[TaskResults]) -> list[str]:
    return [
        "The metrics are as your code gave them. studyctl checked that each is a finite number "
        "within any declared range, and not how it was measured."
    ]


def _plots(task: TaskResults) -> list[Plot]:
    arms = task.started_arms[: len(ARM_STYLES)]
    logged = dict.fromkeys(name for arm in arms for each in arm.outcomes for name in each["curves"])
    names = sorted(logged, key=lambda name: name not in task.metrics)
    caption = (
        f"{task.name}: what the profiles logged. A line is an arm's mean over the seeds that "
        "logged the quantity, on the steps that they all span, and a band is its pointwise t "
        f"interval at 1 − δ (description only).{left_out(len(names), MAX_PANELS, 'quantities')}"
        f"{left_out(len(task.started_arms), len(arms), 'arms')}"
    )
    curves = Plot(f"curves-{task.name}", caption, partial(_draw, task, arms, names[:MAX_PANELS]))
    return [*[curves] * bool(names), *defaults.plots(task)]


def on_common_steps(curves: Sequence[dict[str, Any]]) -> tuple[np.ndarray, np.ndarray]:
    """The steps that all curves span, and their values there as `[curve, step]`."""
    first = max(curve["steps"][0] for curve in curves)
    last = min(curve["steps"][-1] for curve in curves)
    steps = np.unique(np.concatenate([curve["steps"] for curve in curves]))
    steps = steps[(first <= steps) & (steps <= last)]
    if len(steps) > _GRID_POINTS:
        steps = np.linspace(first, last, _GRID_POINTS)
    return steps, np.array([np.interp(steps, each["steps"], each["values"]) for each in curves])


def _draw(task: TaskResults, arms: list[ArmResults], names: list[str], figure: Figure) -> None:
    columns, rows = min(len(names), _COLUMNS), -(-len(names) // _COLUMNS)
    figure.set_size_inches(max(8, 3.4 * columns), 1.2 + 2.7 * rows)
    handles = {}
    for number, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, number, xlabel="step", ylabel=short(name))
        for arm, ((dashes, _), colour) in zip(arms, ARM_STYLES, strict=False):
            if curves := [each["curves"][name] for each in arm.outcomes if name in each["curves"]]:
                handles[arm.label] = _draw_arm(axes, curves, task.delta, colour, dashes)
        if axes.get_xlim()[1] >= 1000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(axis="x", nbins=5)
        axes.grid(axis="y")
    figure.suptitle(short(task.name))
    legend_below(figure, list(handles.items()))


def _draw_arm(
    axes: Axes, curves: list[dict[str, Any]], delta: float, colour: str, dashes: str
) -> Line2D:
    steps, seeds = on_common_steps(curves)
    if not len(steps):  # the seeds share no step, so each is drawn alone
        points = (np.concatenate([each[key] for each in curves]) for key in ("steps", "values"))
        return axes.plot(*points, ".", color=colour, alpha=0.5)[0]
    if len(curves) > 1:
        band = np.array([t_interval(values.tolist(), delta) for values in seeds.T], float)
        axes.fill_between(steps, *band.T, fc=colour, alpha=0.15)
    marker = "o" if len(steps) == 1 else ""
    return axes.plot(steps, seeds.mean(axis=0), color=colour, linestyle=dashes, marker=marker)[0]


REPORTER = Reporter(
    profile_fields=lambda outcome: {"run_seconds": outcome.get("run_seconds")},
    warnings=_warnings,
    caveats=_caveats,
    overview=_overview,
    plots=_plots,
    plots_title="Logged curves and final metrics",
)
