"""Reward against risk, and the learning curves of both."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure

from ...formats.plots import RULE, Plot, left_out, legend_below, short
from ...results import ArmResults, Judgement, TaskResults
from ...sections.curves import ARM_STYLES, RETURN, SHARE, Panel, curves_by_arm, episode_means
from ...sections.evaluations import EVALUATED_RETURN, evaluation_panel
from .judging import focal_entry


def plots(task: TaskResults) -> list[Plot]:
    arms = task.started_arms[: len(ARM_STYLES)]
    cut = left_out(len(task.started_arms), len(arms), "arms")
    caption = (
        f"{task.name}: the focal agent's return against its risk in evaluation. Each mark is a "
        f"seed, and its line runs to the corrected upper bound.{cut}"
    )
    limit = task.settings.limit
    rule = None if limit is None else ("limit", limit)
    violations = episode_means(itemgetter("violations"))
    panels = [RETURN, Panel("violation rate", violations, rule, bounds=SHARE)]
    cost_limit = task.settings.cost_limit
    evaluated = [
        EVALUATED_RETURN,
        evaluation_panel("violation rate", "violation_rate", rule=rule, bounds=SHARE),
        evaluation_panel(
            "cost", "cost", rule=None if cost_limit is None else ("limit", cost_limit)
        ),
    ]
    return [
        Plot(f"risk-{task.name}", caption, partial(_draw_risk, task.name, arms)),
        *curves_by_arm(task, "curves", "the focal agent's return and violation rate", panels),
        *curves_by_arm(task, "evaluations", "the focal agent's return and risk", evaluated),
    ]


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
    for arm, ((_, marker), colour) in zip(arms, ARM_STYLES, strict=False):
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
