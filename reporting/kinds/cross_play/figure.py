"""Cross-play as a matrix of seeds for each arm."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from ...formats.plots import Plot, left_out, short
from .teams import SATISFACTION, CrossPlay, Quantity

MAX_ARMS, MAX_SEEDS = 12, 20
_COLUMNS = 4


def matrices(arms: Sequence[CrossPlay]) -> list[Plot]:
    """One task's figure, of the first quantity that all its arms have."""
    shared = [each for each in arms[0].quantities if all(each in arm.quantities for arm in arms)]
    if not shared:
        return []
    task, quantity, drawn = arms[0].task.name, shared[0], arms[:MAX_ARMS]
    caption = (
        f"Cross-play on {task}: the team's {quantity.label} when one agent comes from the "
        "column's seed and the rest from the row's, averaged over which agent that is. The "
        "diagonal is self-play, and blank pairs did not meet."
        + left_out(len(arms), MAX_ARMS, "arms")
        + left_out(max(len(_seeds(arm)) for arm in drawn), MAX_SEEDS, "seeds")
    )
    return [Plot(f"cross_play-{task}", caption, partial(_draw, drawn, quantity))]


def _seeds(arm: CrossPlay) -> list[int]:
    return sorted({*arm.by_seed, *(team.sibling for team in arm.teams)})


def _draw(arms: Sequence[CrossPlay], quantity: Quantity, figure: Figure) -> None:
    matrices = [arm.matrix(quantity) for arm in arms]
    values = [value for matrix in matrices for value in matrix.values()]
    scale = Normalize(0, 1) if quantity is SATISFACTION else Normalize(min(values), max(values))
    columns, rows = min(len(arms), _COLUMNS), -(-len(arms) // _COLUMNS)
    figure.set_size_inches(1 + 2.6 * columns, 0.2 + 2.7 * rows)
    images = []
    for number, (arm, matrix) in enumerate(zip(arms, matrices, strict=True), 1):
        axes, seeds = figure.add_subplot(rows, columns, number), _seeds(arm)[:MAX_SEEDS]
        cells = [[matrix.get((row, column), np.nan) for column in seeds] for row in seeds]
        images.append(axes.imshow(cells, norm=scale, cmap="viridis"))
        places = range(0, len(seeds), 1 + (len(seeds) > 10))
        labels = [str(seeds[place]) for place in places]
        axes.set_xticks(places, labels, rotation=90 * (max(map(len, labels)) > 2))
        axes.set_yticks(places, labels)
        axes.set(title=short(arm.arm.label), xlabel="Seed of one agent", ylabel="Seed of the rest")
    figure.colorbar(images[0], ax=figure.axes, label=quantity.label.capitalize(), shrink=0.8)
