"""What the curves over training of every kind share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from ..formats.plots import COLOURS, left_out
from ..results import ArmResults, TaskResults

MAX_SEED_LINES = 10


def curves_of(arm: ArmResults) -> list[dict[str, Any]]:
    """The curves of the seeds on which a training episode ended."""
    return [outcome["curve"] for outcome in arm.outcomes if any(outcome["curve"]["episodes"])]


def per_episode(curve: dict[str, Any], sums: Sequence[float], steps: np.ndarray) -> np.ndarray:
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


def needs_bands(arms: Sequence[ArmResults]) -> bool:
    return max(len(arm.by_seed) for arm in arms) > MAX_SEED_LINES


def explain_lines(banded: bool) -> str:
    seeds = "bands span the lowest to the highest seed" if banded else "thin lines are seeds"
    return f"Bold lines are means over seeds; {seeds}."


def draw_seeds(
    axes: Axes, steps: np.ndarray, rows: np.ndarray, colour: str, banded: bool, dashes: str = "-"
) -> Line2D:
    """Draw one row per seed, and return the line of their mean."""
    if banded:
        axes.fill_between(steps, rows.min(axis=0), rows.max(axis=0), fc=colour, alpha=0.12)
    else:  # a mean alone would hide a seed that collapsed
        axes.plot(steps, rows.T, color=colour, linewidth=0.6, alpha=0.3, zorder=1.9)
    marker = "o" if len(steps) == 1 else ""
    mean = rows.mean(axis=0)
    return axes.plot(steps, mean, color=colour, linewidth=1.8, linestyle=dashes, marker=marker)[0]


def mark_steps(axes: Axes) -> None:
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(axis="x", nbins=5)
    axes.grid(axis="y")
