"""Geometry and movement of the games whose agents have a heading.

Cells are numbered row by row. Headings 0 to 3 are north, east, south and west. An offset (r, f)
lies r cells to an agent's right and f ahead.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

WAIT, FORWARD, BACKWARD, STEP_LEFT, STEP_RIGHT, TURN_LEFT, TURN_RIGHT, ZAP, CLAIM = range(9)
NOWHERE = -1
HEADINGS = np.array([(0, -1), (1, 0), (0, 1), (-1, 0)])
_OFFSETS = {FORWARD: (0, 1), BACKWARD: (0, -1), STEP_LEFT: (-1, 0), STEP_RIGHT: (1, 0)}
_STEPS = [_OFFSETS.get(action, (0, 0)) for action in range(CLAIM + 1)]


def look_up(table: np.ndarray, *index: ArrayLike) -> jax.Array:
    """Index a NumPy table with traced integers."""
    return jnp.asarray(table)[index]


def turn(heading: jax.Array, actions: jax.Array) -> jax.Array:
    return (heading + (actions == TURN_RIGHT) - (actions == TURN_LEFT)) & 3


class Grid:
    def __init__(self, width: int, height: int, *, wraps: bool = False) -> None:
        self.width, self.height, self.wraps = width, height, wraps
        self.y, self.x = np.divmod(np.arange(width * height), width)
        self._targets = self.cells_at(_STEPS)

    def cell(self, x: int, y: int) -> int:
        return y * self.width + x

    def cells_at(self, offsets: Sequence[tuple[int, int]]) -> np.ndarray:
        """The cell at each offset, as a table [cell, heading, offset]; NOWHERE past the edge."""
        right, ahead = np.transpose(offsets)
        dx, dy = HEADINGS.T[..., None]
        x = self.x[:, None, None] + ahead * dx - right * dy
        y = self.y[:, None, None] + ahead * dy + right * dx
        column, row = x % self.width, y % self.height
        inside = self.wraps | ((column == x) & (row == y))
        return np.where(inside, row * self.width + column, NOWHERE).astype(np.int32)

    def move(
        self,
        cell: jax.Array,
        heading: jax.Array,
        actions: jax.Array,
        passable: Callable[[jax.Array], jax.Array],
        present: jax.Array | bool = True,
    ) -> jax.Array:
        """Move all agents at once, each only into a free cell that nobody else aims at."""
        held = jnp.where(present, cell, NOWHERE)
        target = jnp.where(present, look_up(self._targets, cell, heading, actions), NOWHERE)
        others = ~np.eye(len(cell), dtype=bool)
        taken = (target[:, None] == held) | (others & (target[:, None] == target))
        return jnp.where(present & passable(target) & ~taken.any(axis=1), target, cell)
