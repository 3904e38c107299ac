"""Learning curves: each arm's mean over seeds, with a band, on an axis fitted to the data."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from ...spec.phrases import joined, plural
from ...spec.planning.bounds import t_half_width
from ..formats.plots import COLOURS, RULE, Plot, left_out, legend_below, short
from ..results import ArmResults, TaskResults
from .environment import greedy_clause

MAX_SEED_LINES = 10
ARM_STYLES = list(product((("-", "o"), ("--", "s")), COLOURS))  # (dashes, marker), colour
SHARE = (0.0, 1.0)
_GRID_POINTS = 100
_COLUMNS = 3
_MAX_MARKERS = 40  # on a line

# For each bin of training: the `steps` at its end, the `episodes` that ended in it, and their sums.
Curve = dict[str, Any]
Outcome = dict[str, Any]


class Series(NamedTuple):
    """One quantity over one profile's training."""

    steps: Sequence[float]
    values: Sequence[float]


class Panel(NamedTuple):
    """One quantity to draw."""

    label: str
    series: Callable[[Outcome], Series | None]
    rule: tuple[str, float] | None = None  # the name and height of a dotted line
    title: str = ""
    bounds: tuple[float, float] = (-np.inf, np.inf)  # that no value can leave
    evaluated: bool = False  # whether it is of evaluations during training, and not of training


class _Line(NamedTuple):
    arm: ArmResults
    label: str
    colour: str
    dashes: str = "-"


def per_episode(curve: Curve, sums: Sequence[float], steps: np.ndarray) -> np.ndarray:
    """The mean at `steps`. Bins in which no episode ended are bridged by their neighbours."""
    return np.interp(steps, *_known_bins(curve, sums))


def _known_bins(curve: Curve, sums: Sequence[float]) -> Series:
    bins = [each for each in zip(curve["steps"], sums, curve["episodes"], strict=True) if each[2]]
    return Series([step for step, _, _ in bins], [total / count for _, total, count in bins])


def episode_means(sums: Callable[[Curve], Sequence[float]]) -> Callable[[Outcome], Series | None]:
    """A panel's series, from a function that gives a quantity's sum in each bin."""

    def series(outcome: Outcome) -> Series | None:
        curve = outcome["curve"]
        if not any(curve["episodes"]):
            return None
        # Nothing is known of the steps before the first episode ended.
        steps = curve["steps"][np.flatnonzero(curve["episodes"])[0] :]
        return Series(steps, per_episode(curve, sums(curve), steps).tolist())

    return series


def episode_curves(outcome: Outcome) -> dict[str, Series]:
    """Each quantity's mean per training episode, in the bins in which an episode ended."""
    curve = outcome["curve"]
    sums = {f"satisfaction.{agent}": each for agent, each in curve.get("successes", {}).items()}
    names = {"returns": "return", "violations": "violation_rate"}
    sums |= {name: curve[key] for key, name in names.items() if key in curve}
    return {name: _known_bins(curve, each) for name, each in sums.items()}


RETURN = Panel("return per episode", episode_means(itemgetter("returns")))


def on_common_steps(seeds: Sequence[Series]) -> tuple[np.ndarray, np.ndarray]:
    """The steps that all seeds span, and their values there as `[seed, step]`."""
    first, last = max(each.steps[0] for each in seeds), min(each.steps[-1] for each in seeds)
    steps = np.unique(np.concatenate([each.steps for each in seeds]))
    steps = steps[(first <= steps) & (steps <= last)]
    if len(steps) > _GRID_POINTS:
        steps = np.linspace(first, last, _GRID_POINTS)
    return steps, np.array([np.interp(steps, *each) for each in seeds])


def variant_colours(task: TaskResults) -> tuple[dict[str, str], str]:
    """The variants that can be drawn, with their colours, and what a caption says of the rest."""
    variants = task.study_variants
    if len(variants) > len(COLOURS):
        variants = tuple(dict.fromkeys(arm.variant for arm in task.arms))
    cut = left_out(len(variants), len(COLOURS), "variants")
    return dict(zip(variants, COLOURS, strict=False)), cut


def curves_by_arm(
    task: TaskResults,
    name: str,
    subject: str,
    panels: list[Panel],
    cut: str = "",
    step: str = "environment steps",
    label: Callable[[ArmResults], str] = attrgetter("label"),
) -> list[Plot]:
    """A plot with all arms in each panel, or none if no profile has a curve."""
    lines = [
        _Line(arm, label(arm), colour, dashes)
        for arm, ((dashes, _), colour) in zip(task.started_arms, ARM_STYLES, strict=False)
    ]
    cut += left_out(len(task.started_arms), len(lines), "arms")
    cells = [(panel, lines) for panel in panels]
    columns = 2 if len(cells) == 4 else min(len(cells), _COLUMNS)
    return _plot(task, name, subject, cut, cells, partial(_draw, columns=columns, step=step))


def curves_by_learner(
    task: TaskResults, name: str, subject: str, panels: list[Panel], cut: str = ""
) -> list[Plot]:
    """A plot of one quantity, with a row of panels for each learner. `cut` ends its caption."""
    colours, cut_variants = variant_colours(task)
    rows: dict[str, list[_Line]] = {}
    for arm in task.started_arms:
        if (variant := arm.id.variant) in colours:
            rows.setdefault(arm.id.learner, []).append(_Line(arm, variant, colours[variant]))
    cells = [
        (panel._replace(title=f"{learner}: {panel.title}"), lines)
        for learner, lines in rows.items()
        if not panels[0].evaluated or _evaluation_sizes(lines)
        for panel in panels
    ]
    draw = partial(_draw, columns=len(panels), step="environment steps", one_scale=True)
    return _plot(task, name, subject, cut + cut_variants, cells, draw)


_Cell = tuple[Panel, list[_Line]]


def _plot(
    task: TaskResults, name: str, subject: str, cut: str, cells: list[_Cell], draw: Callable
) -> list[Plot]:
    if not any(
        panel.series(outcome)
        for panel, lines in cells
        for line in lines
        for outcome in line.arm.outcomes
    ):
        return []
    drawn = [line for _, lines in cells for line in lines]
    caption = f"{task.name}: {subject} during training. "
    if cells[0][0].evaluated:
        drawn = [line for line in drawn if _evaluation_sizes([line])]
        sizes = _evaluation_sizes(drawn)
        caption = (
            f"{task.name}: {subject} in periodic evaluations, not in training episodes. At each, "
            f"the frozen policies played {joined(f'{size:,}' for size in sizes)} "
            f"{plural('episode', max(sizes))} apart from the final evaluation's"
            f"{greedy_clause(task)}. No claim rests on these curves. "
        )
    most = max(len(line.arm.judgements) for line in drawn)
    if most == 1:
        caption += "Each line is a single seed, so there is no band."
    else:
        caption += (
            "Bold lines are means over seeds, on the steps that they all span. Bands are pointwise "
            f"{100 * (1 - task.delta):g}% t intervals of the mean, and description only."
        )
        if any(len(line.arm.judgements) == 1 for line in drawn):
            caption += " An arm with one seed has no band."
    thin = 1 < most <= MAX_SEED_LINES  # a mean of few seeds would hide one that collapsed
    caption += " Thin lines are seeds. The axis is fitted to them, and may cut a band." * thin
    return [Plot(f"{name}-{task.name}", caption + cut, partial(draw, task, cells, thin))]


def _evaluation_sizes(lines: Sequence[_Line]) -> list[int]:
    """The numbers of episodes in these arms' periodic evaluations. Empty if they made none."""
    records = (outcome.get("evaluations") for line in lines for outcome in line.arm.outcomes)
    return sorted({record["episodes"] for record in records if record and record["steps"]})


def _draw(
    task: TaskResults,
    cells: list[_Cell],
    thin: bool,
    figure: Figure,
    *,
    columns: int,
    step: str,
    one_scale: bool = False,
) -> None:
    rows = -(-len(cells) // columns)
    figure.set_size_inches(max(8, 3.2 * columns), 4 if len(cells) == 1 else 1.1 + 2.5 * rows)
    handles, rules, extents = {}, {}, []
    for number, (panel, lines) in enumerate(cells):
        axes = figure.add_subplot(rows, columns, number + 1, title=short(panel.title))
        axes.set(xlabel="steps trained" if panel.evaluated else step, ylabel=short(panel.label))
        extents.append([])
        for line in lines:
            if seeds := [each for each in map(panel.series, line.arm.outcomes) if each]:
                handles[line.label], extent = _draw_arm(axes, panel, line, seeds, task.delta, thin)
                extents[-1] += extent
        axes.xaxis.set_major_locator(
            MaxNLocator(6, steps=[1, 2, 5, 10], integer=axes.get_xlim()[1] > 2)
        )
        if axes.get_xlim()[1] >= 1000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(axis="y")
    if one_scale:
        heights = [panel.rule[1] for panel, _ in cells if panel.rule]
        extents = [_with_near([y for extent in extents for y in extent], heights)] * len(cells)
    for axes, (panel, _), extent in zip(figure.axes, cells, extents, strict=True):
        rules |= _fit(axes, panel, extent if one_scale else _with_near(extent, _heights(panel)))
    figure.suptitle(short(task.name) + ": periodic evaluations" * cells[0][0].evaluated)
    legend_below(figure, [*handles.items(), *rules.items()])


def _heights(panel: Panel) -> list[float]:
    return [panel.rule[1]] if panel.rule else []


def _with_near(extent: list[float], heights: Sequence[float]) -> list[float]:
    """The values that an axis must show, with the rules that leave the data half of its length."""
    low, high = min(extent, default=0), max(extent, default=0)
    reach = high - low or np.inf
    return [*extent, *(each for each in heights if low - reach <= each <= high + reach)]


def _fit(axes: Axes, panel: Panel, extent: list[float]) -> dict[str, Line2D]:
    """Set the vertical axis, and draw the rule or say where it lies. Gives its legend entry."""
    low, high = min(extent, default=0), max(extent, default=0)
    pad = 0.05 * (high - low or abs(high) or 1)
    axes.set_ylim(low - pad, high + pad)
    if not panel.rule:
        return {}
    name, height = panel.rule
    if low <= height <= high:
        return {name: axes.axhline(height, **RULE)}
    arrow, place = ("↑", 0.94) if height > high else ("↓", 0.02)
    axes.text(0.02, place, f"{arrow} {name} {height:g}", transform=axes.transAxes, fontsize=8)
    return {}


def _draw_arm(
    axes: Axes, panel: Panel, line: _Line, seeds: list[Series], delta: float, thin: bool
) -> tuple[Line2D, list[float]]:
    """Gives the line of the mean, and the lowest and highest value that the axis should show."""
    colour, (steps, values) = line.colour, on_common_steps(seeds)
    if not len(steps):  # the seeds share no step, so each is drawn alone
        across, up = (np.concatenate(part) for part in zip(*seeds, strict=True))
        return axes.plot(across, up, ".", color=colour, alpha=0.5)[0], [up.min(), up.max()]
    shown = mean = values.mean(axis=0)
    if len(seeds) > 1:
        half = t_half_width(1.0, len(seeds), delta) * values.std(axis=0, ddof=1)
        band = np.clip([mean - half, mean + half], *panel.bounds)
        if len(steps) > 1:
            axes.fill_between(steps, *band, fc=colour, alpha=0.15)
        else:
            axes.vlines(steps, *band, color=colour, linewidth=8, alpha=0.15)
        shown = values if thin else band
    if thin:
        axes.plot(steps, values.T, color=colour, linewidth=0.6, alpha=0.35, zorder=1.9)
    style = {"linewidth": 1.8, "linestyle": line.dashes, "marker": "o" if len(steps) == 1 else ""}
    if panel.evaluated and 1 < len(steps) <= _MAX_MARKERS:
        style |= {"marker": "o", "markersize": 4}
    return axes.plot(steps, mean, color=colour, **style)[0], [shown.min(), shown.max()]
