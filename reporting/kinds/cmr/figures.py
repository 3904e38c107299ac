"""Right against wrong decisions over training, and drift beside skill and AUC."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ...formats.cells import mean_of
from ...formats.plots import RULE, Plot, draw_row, left_out, legend_below, name_rows, short
from ...results import ArmResults, TaskResults
from ...sections.curves import MAX_SEED_LINES, SHARE, Panel, Series, curves_by_arm, variant_colours
from ...statistics.estimates import mean_of_known
from .arms import describe
from .decisions import rate_names

MAX_FAMILIES = 4
MAX_ARMS = 16
NEAR = 0.25  # of the longest path's extent
_MARKERS = "os^Dv<>p"  # open, so that arms which end in one place all show

_Style = dict[str, Any]


def plots(task: TaskResults) -> list[Plot]:
    colours, cut = variant_colours(task)
    styles = {
        variant: {"color": colour, "marker": marker}
        for (variant, colour), marker in zip(colours.items(), _MARKERS, strict=False)
    }
    families, arms = list(task.settings.twins), task.started_arms
    calls = (
        f"{task.name}: the decision's probability on held-out twins during training. Bold lines "
        "are means over seeds, from the star to the large mark; thin lines are the first "
        f"{MAX_SEED_LINES} seeds. A shift in propensity runs along the diagonal, and better "
        "discrimination towards the upper left. An inset magnifies the arms that stay near the "
        "start. The key's figures are means over all families."
        f"{left_out(len(families), MAX_FAMILIES, 'families')}"
    )
    outcome = (
        f"{task.name}: where each arm ended. Dotted lines mark the mean tolerance, the skill at "
        f"the start, and no change.{left_out(len(arms), MAX_ARMS, 'arms')}"
    )
    found = [Plot(f"drift-{task.name}", outcome, partial(_draw_outcome, task, arms[:MAX_ARMS]))]
    if styled := [arm for arm in arms if arm.id.variant in styles]:
        draw = partial(_draw_calls, task, styled, families[:MAX_FAMILIES], styles)
        found.insert(0, Plot(f"calls-{task.name}", calls + cut, draw))
    return [*found, *_rates_over_training(task, families)]


def curves(outcome: dict[str, Any]) -> dict[str, Series]:
    """Each twin family's common margin and rates, at the steps at which they were measured."""
    curve = outcome["curve"]
    return {
        f"{quantity}.{family}": Series(curve["steps"], values)
        for family, quantities in curve["families"].items()
        for quantity, values in quantities.items()
        if values
    }


def _rates_over_training(task: TaskResults, families: Sequence[str]) -> list[Plot]:
    def panel(family: str, rate: str) -> Panel:
        def series(outcome: dict[str, Any]) -> Series | None:
            return curves(outcome).get(f"{rate}.{family}")

        return Panel(rate_names(task)[rate], series, title=family, bounds=SHARE)

    panels = [
        panel(family, rate)
        for family in families[:MAX_FAMILIES]
        for rate in ("needed", "hallucinated")
        if rate == "needed" or _is_two_sided(task.started_arms[0], family)
    ]
    subject = "the decision's probability on held-out twins"
    cut = left_out(len(families), MAX_FAMILIES, "families")
    return curves_by_arm(
        task, "curves", subject, panels, cut, "optimiser steps", lambda arm: _key(arm, arm.label)
    )


def _draw_calls(
    task: TaskResults,
    arms: Sequence[ArmResults],
    families: Sequence[str],
    styles: dict[str, _Style],
    figure: Figure,
) -> None:
    learners, rates = list(dict.fromkeys(arm.id.learner for arm in arms)), rate_names(task)
    figure.set_size_inches(3 + 3.5 * len(families), 0.4 + 3.4 * len(learners))
    grid = figure.subplots(len(learners), len(families), squeeze=False)
    for row, learner in zip(grid, learners, strict=True):
        own, handles = [arm for arm in arms if arm.id.learner == learner], {}
        for axes, family in zip(row, families, strict=True):
            for arm in own:
                handles[_key(arm, arm.id.variant)] = _draw_path(
                    axes, arm, family, styles[arm.id.variant]
                )
            axes.set(
                title=short(f"{learner}: {family}"),
                xlabel=rates["hallucinated"] if _is_two_sided(own[0], family) else "steps",
                ylabel=rates["needed"],
            )
            axes.locator_params(axis="x", nbins=4)  # small rates have long labels
            _magnify_start(axes, own, family, styles)
            axes.grid()
        place: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1.02, 0.5)}
        row[-1].legend(list(handles.values()), list(handles), labelspacing=0.7, **place)
    figure.suptitle(short(task.name))


def _key(arm: ArmResults, name: str) -> str:
    drift, skill, auc = (
        mean_of(arm.values(metric), ".2f").text for metric in ("abs_drift", "skill", "auc")
    )
    return f"{short(name)}\ndrift {drift}, skill {skill}, AUC {auc}"


def _is_two_sided(arm: ArmResults, family: str) -> bool:
    return arm.outcomes[0]["curve"]["families"][family]["hallucinated"] is not None


def _paths(arm: ArmResults, family: str) -> np.ndarray:
    """Hallucinated and needed rates, as (2, seeds, points). Without negatives, steps come first."""
    curves = [outcome["curve"] for outcome in arm.outcomes]
    across = [curve["families"][family]["hallucinated"] or curve["steps"] for curve in curves]
    axes = [across, [curve["families"][family]["needed"] for curve in curves]]
    if len(set(map(len, across))) > 1:  # twins that came after a seed's training have only its ends
        axes = [[[path[0], path[-1]] for path in axis] for axis in axes]
    return np.array(axes)


def _magnify_start(
    axes: Axes, arms: Sequence[ArmResults], family: str, styles: dict[str, _Style]
) -> None:
    """Add an inset of the arms that stay near the start, where they would hide each other."""
    reach = [np.ptp(_paths(arm, family), axis=(1, 2)).max() for arm in arms]
    near = [arm for arm, far in zip(arms, reach, strict=True) if far < NEAR * max(reach)]
    if near and _is_two_sided(arms[0], family):
        inset = axes.inset_axes((0.63, 0.08, 0.37, 0.34))
        for arm in near:
            _draw_path(inset, arm, family, styles[arm.id.variant])
        inset.patch.set_alpha(0.7)  # a path that ends beneath it still shows
        inset.margins(0.15)
        inset.locator_params(nbins=2)
        inset.tick_params(labelsize=7, length=2, pad=1)
        inset.spines[:].set_visible(True)


def _draw_path(axes: Axes, arm: ArmResults, family: str, style: _Style) -> Line2D:
    across, up = _paths(arm, family)
    seeds = slice(MAX_SEED_LINES)
    axes.plot(across[seeds].T, up[seeds].T, color=style["color"], linewidth=0.6, alpha=0.3)
    x, y = across.mean(axis=0), up.mean(axis=0)
    axes.plot(x, y, color=style["color"], linewidth=1.5, marker=".", markersize=5)
    axes.plot(x[:1], y[:1], "k*", markersize=11, zorder=3)
    end = {"markersize": 9, "markerfacecolor": "none", "markeredgewidth": 1.8, "zorder": 4}
    return axes.plot(x[-1:], y[-1:], **style, **end)[0]


def _draw_outcome(task: TaskResults, arms: Sequence[ArmResults], figure: Figure) -> None:
    figure.set_size_inches(10, 1.4 + 0.42 * len(arms))
    drift, skill, auc = figure.subplots(1, 3, sharey=True)
    handles, starts = {}, set()
    for row, arm in enumerate(arms):
        figures = describe(task, arm)
        starts.add(figures["skill"]["start"])
        changes = (
            mean_of_known(entry["auc"]["change"] for entry in each.fields["families"].values())
            for each in arm.judgements.values()
        )
        known = [change for change in changes if change is not None]
        handles |= draw_row(drift, row, arm.values("abs_drift"))
        handles |= draw_row(skill, row, arm.values("skill"))
        handles |= draw_row(auc, row, known, figures["auc"]["interval"], "interval, paired by twin")
    drift.axvline(np.mean([twins.tolerance for twins in task.settings.twins.values()]), **RULE)
    for start in starts - {None}:
        skill.axvline(start, **RULE)
    auc.axvline(0, **RULE)
    drift.set(xlabel="absolute drift", xlim=(0, None))
    skill.set_xlabel("skill")
    auc.set_xlabel("change in AUC")
    name_rows(drift, [short(arm.label) for arm in arms])
    figure.suptitle(short(task.name))
    legend_below(figure, list(handles.items()))
