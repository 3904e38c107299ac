"""Pictures of games: a grid of square tiles, with cells numbered row by row."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

FLOOR, WALL, INK = "#f4f1ea", "#4a4e57", "#1c1e22"
PLAYERS = ("#0072b2", "#d55e00", "#7b4fa3", "#009e73")
ZAP_BEAM = "#f5c518"


class Canvas:
    """An image to draw on. `cells` is indices, of which negative ones are skipped, or a mask."""

    def __init__(self, width: int, height: int, tile: int = 16) -> None:
        self._width, self._tile = width, tile
        self._image = Image.new("RGB", (width * tile, height * tile), FLOOR)
        self._pen = ImageDraw.Draw(self._image)

    def fill(self, cells: ArrayLike, colour: str, size: float = 1.0) -> None:
        for box in self._boxes(cells, size):
            self._pen.rectangle(box, colour)

    def disc(self, cells: ArrayLike, colour: str, size: float = 0.6) -> None:
        for box in self._boxes(cells, size):
            self._pen.ellipse(box, colour)

    def arrow(self, cells: ArrayLike, heading: ArrayLike, colour: str) -> None:
        """An arrowhead that points north, east, south or west for headings 0 to 3."""
        outline = np.array([-1j, 0.9 + 1j, 0.5j, -0.9 + 1j]) * 1j ** np.asarray(heading)
        for left, top, right, bottom in self._boxes(cells, 1.0):
            points = (complex(left + right, top + bottom) + outline * (right - left)) / 2
            self._pen.polygon([(point.real, point.imag) for point in points], colour, INK)

    def write(self, cells: ArrayLike, text: str) -> None:
        for left, top, right, bottom in self._boxes(cells, 1.0):
            centre = ((left + right) / 2, (top + bottom) / 2)
            self._pen.text(centre, text, INK, anchor="mm", font_size=self._tile / 4.5)

    def pixels(self) -> np.ndarray:
        return np.array(self._image)

    def _boxes(self, cells: ArrayLike, size: float) -> list[tuple[int, int, int, int]]:
        cells = np.ravel(cells)
        cells = np.flatnonzero(cells) if cells.dtype == bool else cells[cells >= 0]
        margin = round(self._tile * (1 - size) / 2)
        side = self._tile - 2 * margin - 1
        corners = np.transpose(np.divmod(cells, self._width)) * self._tile + margin
        return [(left, top, left + side, top + side) for top, left in corners.tolist()]
