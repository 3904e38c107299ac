"""The style that all plots share, and the plot of paired differences."""

import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from .comparisons import Comparison

# Okabe and Ito's colours, which most colour-blind readers can tell apart, after a neutral grey.
COLOURS = ("#555555", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
PLOTS_FOLDER = "plots"
MAX_COMPARISONS = 20
MAX_LABEL = 40

_STYLE = {
    "text.parse_math": False,  # users' names are text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "grid.color": "#e6e6e6",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "savefig.dpi": 130,
}


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    draw: Callable[[Figure], None]

    @property
    def file(self) -> str:
        """Its path within the study's folder."""
        return f"{PLOTS_FOLDER}/{self.name}.png"

    def png(self) -> bytes:
        image = io.BytesIO()
        with style.context(_STYLE, after_reset=True), warnings.catch_warnings():
            # The caption repeats a name whose script the bundled font lacks.
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure = Figure(layout="constrained")
            self.draw(figure)
            figure.savefig(image, format="png")
        return image.getvalue()


def short(label: str) -> str:
    """A label that leaves room for the plot."""
    half = MAX_LABEL // 2
    return label if len(label) <= MAX_LABEL else f"{label[: half - 1]}…{label[-half:]}"


def legend_below(figure: Figure, entries: Sequence[tuple[str, Artist]]) -> None:
    labels = [short(label) for label, _ in entries]
    columns = max(1, min(len(labels), 110 // (max(map(len, labels)) + 7)))
    handles = [handle for _, handle in entries]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def difference_plots(task: str, comparisons: Sequence[Comparison], metric: str) -> list[Plot]:
    measured = [comparison for comparison in comparisons if comparison.differences]
    if not measured:
        return []
    caption = f"{task}: paired differences in {metric}."
    if len(measured) > MAX_COMPARISONS:
        caption += f" The first {MAX_COMPARISONS} of {len(measured)} comparisons are drawn."
    draw = partial(_draw_differences, task, measured[:MAX_COMPARISONS], metric)
    return [Plot(f"differences-{task}", caption, draw)]


def _draw_differences(
    task: str, comparisons: Sequence[Comparison], metric: str, figure: Figure
) -> None:
    figure.set_size_inches(8, 1.3 + 0.5 * len(comparisons))
    axes = figure.subplots()
    axes.axvline(0, color="black", linewidth=0.8)
    handles = {}
    for row, comparison in enumerate(comparisons):
        values = [float(difference) for difference in comparison.differences.values()]
        heights = row + np.linspace(-0.28, 0.04, len(values))  # so that equal values all show
        size = 4.5 if len(values) <= 50 else 1.5
        dots = axes.plot(values, heights, "o", color=COLOURS[1], markersize=size, alpha=0.7)
        mean = axes.plot([comparison.mean or 0.0], [row + 0.22], "D", color=COLOURS[2], ms=5)
        handles |= {"one seed": dots[0], "mean": mean[0]}
        if comparison.t_interval:
            line = axes.plot(comparison.t_interval, [row + 0.22] * 2, color=COLOURS[2])
            handles["corrected t interval (description only)"] = line[0]
    labels = [f"{short(c.arm.label)} − {short(c.against.label)}" for c in comparisons]
    axes.set_yticks(range(len(comparisons)), labels)
    axes.set_ylim(len(comparisons) - 0.5, -0.5)
    axes.set(title=short(task), xlabel=f"difference in {metric}")
    axes.grid(axis="x")
    figure.legend(list(handles.values()), list(handles), loc="outside lower center", ncols=3)
