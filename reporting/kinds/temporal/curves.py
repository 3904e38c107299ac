"""Learning curves of the raw objective: the share of training episodes that satisfied it."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ...formats.plots import RULE, Plot, left_out, legend_below, short
from ...results import ArmResults, TaskResults
from ..curves import (
    curves_of,
    draw_seeds,
    explain_lines,
    mark_steps,
    needs_bands,
    per_episode,
    variant_colours,
)

AREA_UNITS = 10_000  # the area is defined to four decimals, which keeps its test exact
MAX_AGENTS = 4


def satisfaction(curve: dict[str, Any], agent: str, steps: np.ndarray) -> np.ndarray:
    return per_episode(curve, curve["successes"][agent], steps)


def curve_area(curve: dict[str, Any]) -> Fraction | None:
    """Satisfaction averaged over training steps and agents, or None if no episode ended."""
    if not any(curve["episodes"]):
        return None
    steps = np.asarray(curve["steps"])
    rates = np.mean([satisfaction(curve, agent, steps) for agent in curve["successes"]], axis=0)
    area = rates @ np.diff(steps, prepend=0) / steps[-1]
    return Fraction(round(float(area) * AREA_UNITS), AREA_UNITS)


def plots(task: TaskResults) -> list[Plot]:
    arms = [arm for arm in task.arms.values() if curves_of(arm)]
    if not arms:
        return []
    agents = list(curves_of(arms[0])[0]["successes"])
    banded, (colours, cut) = needs_bands(arms), variant_colours(task)
    caption = f"{task.name}: raw, unshaped satisfaction during training. {explain_lines(banded)}"
    caption += left_out(len(agents), MAX_AGENTS, "agents") + cut
    drawn = [arm for arm in arms if arm.id.variant in colours]
    draw = partial(_draw, task.name, drawn, agents[:MAX_AGENTS], colours, banded)
    return [Plot(f"curves-{task.name}", caption, draw)] if drawn else []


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
            rules.append(axes.axhline(threshold, **RULE))
            axes.set(title=short(f"{learner}: {agent}"), ylim=(-0.03, 1.03))
            mark_steps(axes)
        row[0].set_ylabel("satisfaction")
    for axes in grid[-1]:
        axes.set_xlabel("environment steps")
    figure.suptitle(short(task))
    legend_below(figure, [*handles.items(), ("threshold", rules[0])])


def _draw_arm(axes: Axes, arm: ArmResults, agent: str, colour: str, banded: bool) -> Line2D:
    curves = curves_of(arm)
    steps = np.asarray(curves[0]["steps"])
    rates = np.array([satisfaction(curve, agent, steps) for curve in curves])
    return draw_seeds(axes, steps, rates, colour, banded)
