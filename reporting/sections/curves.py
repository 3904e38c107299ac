"""Learning curves: a quantity's mean per training episode, against the steps."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from ..formats.plots import COLOURS, RULE, Plot, left_out, legend_below, short
from ..results import ArmResults, TaskResults

MAX_SEED_LINES = 10
ARM_STYLES = list(product((("-", "o"), ("--", "s")), COLOURS))  # (dashes, marker), colour

# For each bin of training: the `steps` at its end, the `episodes` that ended in it, and their sums.
Curve = dict[str, Any]


class Panel(NamedTuple):
    """One quantity to draw."""

    label: str
    sums: Callable[[Curve], Sequence[float]]  # over each bin's episodes
    rule: tuple[str, float] | None = None  # the name and height of a dotted line
    agent: str = ""  # whose quantity it is, if the panels are by agent


class _Line(NamedTuple):
    arm: ArmResults
    label: str
    colour: str
    dashes: str = "-"


RETURN = Panel("return", itemgetter("returns"))


def curves_of(arm: ArmResults) -> list[Curve]:
    """The curves of the seeds on which a training episode ended."""
    return [outcome["curve"] for outcome in arm.outcomes if any(outcome["curve"]["episodes"])]


def per_episode(curve: Curve, sums: Sequence[float], steps: np.ndarray) -> np.ndarray:
    """The mean at `steps`. Bins in which no episode ended are bridged by their neighbours."""
    episodes = np.asarray(curve["episodes"])
    known = episodes > 0
    means = np.asarray(sums)[known] / episodes[known]
    return np.interp(steps, np.asarray(curve["steps"])[known], means)


def variant_colours(task: TaskResults) -> tuple[dict[str, str], str]:
    """The variants that can be drawn, with their colours, and what a caption says of the rest."""
    variants = task.study_variants
    if len(variants) > len(COLOURS):
        variants = tuple(dict.fromkeys(arm.variant for arm in task.arms))
    cut = left_out(len(variants), len(COLOURS), "variants")
    return dict(zip(variants, COLOURS, strict=False)), cut


def curves_by_arm(task: TaskResults, name: str, subject: str, panels: list[Panel]) -> list[Plot]:
    """A plot with all arms in one row of panels, or none if no training episode ended."""
    lines = [
        _Line(arm, arm.label, colour, dashes)
        for arm, ((dashes, _), colour) in zip(task.started_arms, ARM_STYLES, strict=False)
    ]
    cut = left_out(len(task.started_arms), len(lines), "arms")
    return _plot(task, name, subject, cut, panels, {"": lines})


def curves_by_learner(
    task: TaskResults, name: str, subject: str, panels: list[Panel], cut: str = ""
) -> list[Plot]:
    """A plot of shares, with a row of panels for each learner. `cut` ends its caption."""
    colours, cut_variants = variant_colours(task)
    rows: dict[str, list[_Line]] = {}
    for (learner, variant), arm in task.arms.items():
        if variant in colours:
            rows.setdefault(learner, []).append(_Line(arm, variant, colours[variant]))
    return _plot(task, name, subject, cut + cut_variants, panels, rows)


def _plot(
    task: TaskResults,
    name: str,
    subject: str,
    cut: str,
    panels: list[Panel],
    rows: dict[str, list[_Line]],
) -> list[Plot]:
    rows = {
        learner: drawn
        for learner, lines in rows.items()
        if (drawn := [line for line in lines if curves_of(line.arm)])
    }
    if not rows:
        return []
    banded = any(len(line.arm.by_seed) > MAX_SEED_LINES for row in rows.values() for line in row)
    seeds = "bands span the lowest to the highest seed" if banded else "thin lines are seeds"
    caption = f"{task.name}: {subject} during training. Bold lines are means over seeds; {seeds}."
    draw = partial(_draw, task.name, panels, rows, banded)
    return [Plot(f"{name}-{task.name}", caption + cut, draw)]


def _draw(
    task: str, panels: list[Panel], rows: dict[str, list[_Line]], banded: bool, figure: Figure
) -> None:
    by_learner = any(rows)
    figure.set_size_inches(max(8, 2.6 * len(panels)), 0.9 + 2.3 * len(rows) if by_learner else 4)
    grid = figure.subplots(len(rows), len(panels), sharex=True, sharey=by_learner, squeeze=False)
    handles, rules = {}, {}
    for row, (learner, lines) in zip(grid, rows.items(), strict=True):
        for axes, panel in zip(row, panels, strict=True):
            for line in lines:
                handles[line.label] = _draw_seeds(axes, panel, line, banded)
            if panel.rule:
                rules[panel.rule[0]] = axes.axhline(panel.rule[1], **RULE)
            if by_learner:
                axes.set(title=short(f"{learner}: {panel.agent}"), ylim=(-0.03, 1.03))
            if not by_learner or axes is row[0]:
                axes.set_ylabel(panel.label)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.locator_params(axis="x", nbins=5)
            axes.grid(axis="y")
    for axes in grid[-1]:
        axes.set_xlabel("environment steps")
    figure.suptitle(short(task))
    legend_below(figure, [*handles.items(), *rules.items()])


def _draw_seeds(axes: Axes, panel: Panel, line: _Line, banded: bool) -> Line2D:
    """Draw the arm's seeds, and return the line of their mean."""
    curves, colour = curves_of(line.arm), line.colour
    steps = np.asarray(curves[0]["steps"])
    seeds = np.array([per_episode(curve, panel.sums(curve), steps) for curve in curves])
    if banded:
        axes.fill_between(steps, seeds.min(axis=0), seeds.max(axis=0), fc=colour, alpha=0.12)
    else:  # a mean alone would hide a seed that collapsed
        axes.plot(steps, seeds.T, color=colour, linewidth=0.6, alpha=0.3, zorder=1.9)
    style = {"linewidth": 1.8, "linestyle": line.dashes, "marker": "o" if len(steps) == 1 else ""}
    return axes.plot(steps, seeds.mean(axis=0), color=colour, **style)[0]
