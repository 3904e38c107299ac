"""Geometry, movement and zapping in the gridworlds: Territory, Coins and Harvest.

Cells are numbered row by row. Headings 0 to 3 are north, east, south and west. An offset (r, f)
lies r cells to an agent's right and f ahead. Arguments such as `cell` have the shape [agent].
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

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
        """The cells after all agents move at once, each into a free cell that no other aims at."""
        held = jnp.where(present, cell, NOWHERE)
        target = jnp.where(present, look_up(self._targets, cell, heading, actions), NOWHERE)
        others = ~np.eye(len(cell), dtype=bool)
        taken = (target[:, None] == held) | (others & (target[:, None] == target))
        return jnp.where(present & passable(target) & ~taken.any(axis=1), target, cell)


class ZapResult(NamedTuple):
    marks: jax.Array  # [agent, offset]: the cell that the agent's beam reached, or NOWHERE
    hit: jax.Array  # bool[agent]
    cooldown: jax.Array  # [agent]: steps until it can zap again


class Zapper:
    """A weapon of independent rays, each a list of offsets from the shooter outward."""

    def __init__(
        self,
        grid: Grid,
        walls: np.ndarray,
        rays: Sequence[Sequence[tuple[int, int]]],
        cooldown: int,
    ) -> None:
        self.cooldown = cooldown
        self.offsets = [offset for ray in rays for offset in ray]
        ray = np.repeat(np.arange(len(rays)), [len(ray) for ray in rays])
        self._behind = np.tril(ray[:, None] == ray, -1)  # [i, j]: j comes before i on one ray
        cells = grid.cells_at(self.offsets)
        walled = walls[cells] | (walls[cells] @ self._behind.T)
        self.reach = np.where(walled, NOWHERE, cells)  # [cell, heading, offset]

    def readiness(self, cooldown: jax.Array, can_act: jax.Array) -> jax.Array:
        return jnp.where(can_act, 1 - cooldown / self.cooldown, 0)

    def fire(
        self,
        cell: jax.Array,
        heading: jax.Array,
        actions: jax.Array,
        cooldown: jax.Array,
        *,
        present: jax.Array,
        can_act: jax.Array,
        absorbs: Callable[[jax.Array], jax.Array] | None = None,
    ) -> ZapResult:
        """Agents that chose ZAP and `can_act` shoot in id order, unless they have just been hit.

        `absorbs(cells)` tells which cells hold something that stops the first ray to meet it.
        """
        reach = look_up(self.reach, cell, heading)
        triggered = can_act & (cooldown == 0) & (actions == ZAP)
        hit = jnp.zeros_like(present)
        marks, skipped = [], []
        for shooter, cells in enumerate(reach):
            meets = (cells[:, None] == cell) & present & ~hit
            stops = meets.any(axis=1)
            if absorbs is not None:
                solid = absorbs(cells)
                for earlier in marks:
                    solid &= (cells[:, None] != earlier).all(axis=1)
                stops |= solid
            reached = triggered[shooter] & ~hit[shooter] & ~(self._behind & stops).any(axis=1)
            marks.append(jnp.where(reached, cells, NOWHERE))
            skipped.append(hit[shooter])
            hit |= (meets & reached[:, None]).any(axis=0)
        cooled = jnp.where(triggered, self.cooldown, jnp.maximum(cooldown - 1, 0))
        return ZapResult(
            jnp.stack(marks), hit, jnp.where(can_act & ~jnp.stack(skipped), cooled, cooldown)
        )


def once_per_cell(cells: jax.Array, codes: jax.Array) -> jax.Array:
    """Zero all of a cell's beam codes but the highest, since observation slots add up."""
    rank = codes * len(codes) + np.arange(len(codes))
    outranked = (cells[:, None] == cells) & (rank[:, None] < rank)
    return jnp.where(outranked.any(axis=1), 0, codes)
