"""The plot of paired differences between arms."""

from collections.abc import Sequence
from functools import partial

from matplotlib.figure import Figure

from ..analysis import Analysis
from ..formats.plots import Plot, draw_row, left_out, legend_below, name_rows, short
from ..statistics.comparisons import Comparison
from ..text import joined

MAX_COMPARISONS = 20


def difference_plots(analysis: Analysis, task: str) -> list[Plot]:
    measured = [each for each in analysis.comparisons_of[task] if each.differences]
    if not measured:
        return []
    metrics = {metric: analysis.kind.metrics[metric] for metric in analysis.shown_metrics}
    caption = f"{task}: paired differences in {joined(metrics.values())}."
    caption += left_out(len(measured), MAX_COMPARISONS, "comparisons")
    draw = partial(_draw, task, measured[:MAX_COMPARISONS], metrics)
    return [Plot(f"differences-{task}", caption, draw)]


def _draw(
    task: str, comparisons: Sequence[Comparison], metrics: dict[str, str], figure: Figure
) -> None:
    figure.set_size_inches(7 + len(metrics), 1.3 + 0.5 * len(comparisons))
    panels = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    handles = {}
    for axes, (metric, name) in zip(panels, metrics.items(), strict=True):
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_xlabel(f"difference in {name}")
        for row, comparison in enumerate(comparisons):
            values = [float(each) for each in comparison.differences_in(metric).values()]
            ends = comparison.t_interval if metric == comparison.metric else None
            handles |= draw_row(axes, row, values, ends, "corrected t interval (description only)")
    name_rows(panels[0], [f"{short(c.arm.label)} − {short(c.against.label)}" for c in comparisons])
    figure.suptitle(short(task))
    legend_below(figure, list(handles.items()))
