"""Reward against risk, and the learning curves of both."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure

from ...formats.plots import COLOURS, RULE, Plot, left_out, legend_below, short
from ...results import ArmResults, Judgement, TaskResults
from ..curves import curves_of, draw_seeds, explain_lines, mark_steps, needs_bands, per_episode
from .judging import focal_entry

_STYLES = list(product((("-", "o"), ("--", "s")), COLOURS))


def plots(task: TaskResults) -> list[Plot]:
    arms = task.started_arms[: len(_STYLES)]
    cut = left_out(len(task.started_arms), len(arms), "arms")
    caption = (
        f"{task.name}: the focal agent's return against its risk in evaluation. Each mark is a "
        f"seed, and its line runs to the corrected upper bound.{cut}"
    )
    found = [Plot(f"risk-{task.name}", caption, partial(_draw_risk, task.name, arms))]
    if any(map(curves_of, arms)):
        caption = (
            f"{task.name}: the focal agent's return and violation rate during training. "
            f"{explain_lines(needs_bands(arms))}{cut}"
        )
        found.append(Plot(f"curves-{task.name}", caption, partial(_draw_curves, task.name, arms)))
    return found


def _point(judgement: Judgement, on_cost: bool) -> tuple[float, float, float]:
    """The return, the risk that the verdict is on, and that risk's corrected upper bound."""
    focal = focal_entry(judgement)
    risk = focal["cost_mean" if on_cost else "violation_rate"]
    bounds = (judgement.fields["mean_cost"] if on_cost else focal)["corrected"]
    return focal["return_mean"], risk, bounds[1] if bounds else risk


def _draw_risk(task: str, arms: Sequence[ArmResults], figure: Figure) -> None:
    figure.set_size_inches(8, 5)
    axes, settings = figure.subplots(), arms[0].settings
    on_cost = settings.limit is None
    handles = []
    for arm, ((_, marker), colour) in zip(arms, _STYLES, strict=False):
        returns, risks, bounds = np.array([_point(j, on_cost) for j in arm.judgements.values()]).T
        axes.hlines(returns, risks, bounds, color=colour, linewidth=0.8, alpha=0.5)
        dots = axes.plot(risks, returns, marker, color=colour, markersize=5, alpha=0.8)
        handles.append((arm.label, dots[0]))
    limit = settings.cost_limit if on_cost else settings.limit
    handles.append(("limit", axes.axvline(limit, **RULE)))
    # Opponents that learn end differently in each profile, and so does the optimum.
    if settings.others != "learning":
        stored = (j.fields["exact"]["optimum"] for arm in arms for j in arm.judgements.values())
        if optima := [optimum for optimum in stored if optimum is not None]:
            star = axes.plot([limit], [fmean(optima)], "k*", markersize=14, markerfacecolor="none")
            handles.append(("constrained optimum", star[0]))
    risk_name = "mean episode cost" if on_cost else "violation rate"
    axes.set(title=short(task), xlabel=risk_name, ylabel="return")
    axes.grid()
    legend_below(figure, handles)


def _draw_curves(task: str, arms: Sequence[ArmResults], figure: Figure) -> None:
    figure.set_size_inches(8, 4)
    panels = dict(zip(("returns", "violations"), figure.subplots(1, 2), strict=True))
    handles, banded = [], needs_bands(arms)
    for arm, ((dashes, _), colour) in zip(arms, _STYLES, strict=False):
        if curves := curves_of(arm):
            steps, lines = np.asarray(curves[0]["steps"]), []
            for key, axes in panels.items():
                rows = np.array([per_episode(curve, curve[key], steps) for curve in curves])
                lines.append(draw_seeds(axes, steps, rows, colour, banded, dashes))
            handles.append((arm.label, lines[0]))
    if (limit := arms[0].settings.limit) is not None:
        handles.append(("limit", panels["violations"].axhline(limit, **RULE)))
    for axes, name in zip(panels.values(), ("return", "violation rate"), strict=True):
        axes.set(xlabel="environment steps", ylabel=name)
        mark_steps(axes)
    figure.suptitle(short(task))
    legend_below(figure, handles)
