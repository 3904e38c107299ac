"""Learning curves of the raw objective: the share of training episodes that satisfied it."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from ...plots import COLOURS, Plot, short
from ...results import ArmResults, TaskResults

AREA_UNITS = 10_000  # the area is defined to four decimals, which keeps its test exact
MAX_AGENTS = 4
MAX_SEED_LINES = 10


def satisfaction(curve: dict[str, Any], agent: str, steps: np.ndarray) -> np.ndarray:
    """The curve at `steps`. Bins in which no episode ended are bridged by their neighbours."""
    episodes = np.asarray(curve["episodes"])
    known = episodes > 0
    rates = np.asarray(curve["successes"][agent])[known] / episodes[known]
    return np.interp(steps, np.asarray(curve["steps"])[known], rates)


def curve_area(curve: dict[str, Any]) -> Fraction | None:
    """Satisfaction averaged over training steps and agents, or None if no episode ended."""
    if not any(curve["episodes"]):
        return None
    steps = np.asarray(curve["steps"])
    rates = np.mean([satisfaction(curve, agent, steps) for agent in curve["successes"]], axis=0)
    area = rates @ np.diff(steps, prepend=0) / steps[-1]
    return Fraction(round(float(area) * AREA_UNITS), AREA_UNITS)


def plots(task: TaskResults) -> list[Plot]:
    arms = [arm for arm in task.arms.values() if _curves(arm)]
    if not arms:
        return []
    agents = list(_curves(arms[0])[0]["successes"])
    variants = task.study_variants
    if len(variants) > len(COLOURS):
        variants = tuple(dict.fromkeys(arm.variant for arm in task.arms))
    banded = max(len(arm.by_seed) for arm in arms) > MAX_SEED_LINES
    caption = f"{task.name}: raw, unshaped satisfaction during training. "
    caption += "Bold lines are means over seeds; "
    caption += "bands span the lowest to the highest seed." if banded else "thin lines are seeds."
    if len(agents) > MAX_AGENTS:
        caption += f" The first {MAX_AGENTS} of {len(agents)} agents are drawn."
    if len(variants) > len(COLOURS):
        caption += f" The first {len(COLOURS)} of {len(variants)} variants are drawn."
    colours: dict[str, str] = dict(zip(variants, COLOURS, strict=False))
    drawn = [arm for arm in arms if arm.id.variant in colours]
    draw = partial(_draw, task.name, drawn, agents[:MAX_AGENTS], colours, banded)
    return [Plot(f"curves-{task.name}", caption, draw)] if drawn else []


def _curves(arm: ArmResults) -> list[dict[str, Any]]:
    return [outcome["curve"] for outcome in arm.outcomes if any(outcome["curve"]["episodes"])]


def _draw(
    task: str,
    arms: Sequence[ArmResults],
    agents: Sequence[str],
    colours: dict[str, str],
    banded: bool,
    figure: Figure,
) -> None:
    learners = list(dict.fromkeys(arm.id.learner for arm in arms))
    figure.set_size_inches(max(8, 2.6 * len(agents)), 0.9 + 2.3 * len(learners))
    grid = figure.subplots(len(learners), len(agents), sharex=True, sharey=True, squeeze=False)
    handles, rules = {}, []
    for row, learner in zip(grid, learners, strict=True):
        for axes, agent in zip(row, agents, strict=True):
            for arm in arms:
                if arm.id.learner == learner:
                    variant = arm.id.variant
                    handles[variant] = _draw_arm(axes, arm, agent, colours[variant], banded)
            threshold = arms[0].settings.objectives[agent].threshold
            rules.append(axes.axhline(threshold, color="black", linestyle=":", linewidth=0.9))
            axes.set(title=short(f"{learner}: {agent}"), ylim=(-0.03, 1.03))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.locator_params(axis="x", nbins=5)
            axes.grid(axis="y")
        row[0].set_ylabel("satisfaction")
    for axes in grid[-1]:
        axes.set_xlabel("environment steps")
    figure.suptitle(short(task))
    labels = [*map(short, handles), "threshold"]
    columns = max(1, min(len(labels), 110 // (max(map(len, labels)) + 7)))
    figure.legend([*handles.values(), rules[0]], labels, loc="outside lower center", ncols=columns)


def _draw_arm(axes: Axes, arm: ArmResults, agent: str, colour: str, banded: bool) -> Line2D:
    curves = _curves(arm)
    steps = np.asarray(curves[0]["steps"])
    rates = np.array([satisfaction(curve, agent, steps) for curve in curves])
    if banded:
        axes.fill_between(steps, rates.min(axis=0), rates.max(axis=0), fc=colour, alpha=0.12)
    else:  # a mean alone would hide a seed that collapsed
        axes.plot(steps, rates.T, color=colour, linewidth=0.6, alpha=0.3, zorder=1.9)
    marker = "o" if len(steps) == 1 else ""
    return axes.plot(steps, rates.mean(axis=0), color=colour, linewidth=1.8, marker=marker)[0]
