"""The style that all plots share."""

import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...spec.phrases import shortened
from ...spec.records.report_files import PLOTS_FOLDER

# Okabe and Ito's colours, which most colour-blind readers can tell apart, after a neutral grey.
COLOURS = ("#555555", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
RULE: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 0.9}
MAX_LABEL = 40
MAX_LINE = 110
MAX_ROWS = 20  # arms or comparisons, one below the other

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
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}


@dataclass(frozen=True)
class Plot:
    """A figure that is drawn only when a format asks for its image."""

    name: str
    caption: str
    draw: Callable[[Figure], None]
    _images: dict[str, bytes] = field(default_factory=dict, init=False, compare=False, repr=False)

    def file(self, extension: str) -> str:
        """The image's path within the study's folder."""
        return f"{PLOTS_FOLDER}/{self.name}.{extension}"

    def image(self, extension: str) -> bytes:
        if extension not in self._images:
            self._images[extension] = self._drawn(extension)
        return self._images[extension]

    def _drawn(self, extension: str) -> bytes:
        image = io.BytesIO()
        with style.context(_STYLE, after_reset=True), warnings.catch_warnings():
            # The caption repeats a name whose script the bundled font lacks.
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure = Figure(layout="constrained")
            self.draw(figure)
            # Without a date, the same results give the same bytes.
            figure.savefig(image, format=extension, metadata={"CreationDate": None})
        return image.getvalue()


def short(label: str) -> str:
    """The label, cut in the middle if it would leave no room for the plot."""
    return shortened(label, MAX_LABEL, tail=MAX_LABEL // 2)


def left_out(total: int, most: int, nouns: str) -> str:
    """The end of a caption, if the plot has no room for everything."""
    return f" The first {most} of {total} {nouns} are drawn." if total > most else ""


def legend_below(figure: Figure, entries: Sequence[tuple[str, Artist]]) -> None:
    lines = [[*map(short, label.split("\n"))] for label, _ in entries]
    labels = ["\n".join(each) for each in lines]
    widths = [max(map(len, each)) + 7 for each in lines]  # in characters, with the handle
    columns = len(labels) if sum(widths) <= MAX_LINE else MAX_LINE // max(widths)
    handles = [handle for _, handle in entries]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def name_rows(axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)


def draw_row(
    axes: Axes,
    row: int,
    values: Sequence[float],
    interval: Sequence[float] | None = None,
    name: str = "",
) -> dict[str, Artist]:
    """Draw each seed's value, their mean and an interval called `name`. Gives legend entries."""
    axes.grid(visible=True, axis="x")
    axes.locator_params(axis="x", nbins=5)
    if not values:
        return {}
    heights = row + np.linspace(-0.28, 0.04, len(values))  # so that equal values all show
    size = 4.5 if len(values) <= 50 else 1.5
    lines = {
        "one seed": axes.plot(values, heights, "o", color=COLOURS[1], markersize=size, alpha=0.7),
        "mean": axes.plot([np.mean(values)], [row + 0.22], "D", color=COLOURS[2], markersize=5),
    }
    if interval:
        lines[name] = axes.plot(interval, [row + 0.22] * 2, color=COLOURS[2])
    return {label: drawn[0] for label, drawn in lines.items()}
