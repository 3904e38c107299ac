"""The zap phase of Territory and Harvest."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .grid import NOWHERE, ZAP, Grid, look_up


class Volley(NamedTuple):
    marks: jax.Array  # [agent, offset]: the cell that the agent's beam reached, or NOWHERE
    hit: jax.Array
    cooldown: jax.Array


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
        self._behind = np.tril(ray[:, None] == ray, -1)  # [far, near], on one ray
        cells = grid.cells_at(self.offsets)
        walled = walls[cells] | (walls[cells] @ self._behind.T)
        self.reach = np.where(walled, NOWHERE, cells)  # [cell, heading, offset]

    def readiness(self, cooldown: jax.Array, able: jax.Array) -> jax.Array:
        return jnp.where(able, 1 - cooldown / self.cooldown, 0)

    def fire(
        self,
        cell: jax.Array,
        heading: jax.Array,
        actions: jax.Array,
        cooldown: jax.Array,
        *,
        present: jax.Array,
        able: jax.Array,
        absorbs: Callable[[jax.Array], jax.Array] | None = None,
    ) -> Volley:
        """Let the able agents shoot in id order. One who is hit takes no further part.

        `absorbs` tells which cells hold something that stops the first ray to meet it.
        """
        reach = look_up(self.reach, cell, heading)
        triggered = able & (cooldown == 0) & (actions == ZAP)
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
        return Volley(
            jnp.stack(marks), hit, jnp.where(able & ~jnp.stack(skipped), cooled, cooldown)
        )


def once_per_cell(cells: jax.Array, codes: jax.Array) -> jax.Array:
    """Zero all of a cell's beam codes but the highest, since observation slots add up."""
    rank = codes * len(codes) + np.arange(len(codes))
    outranked = (cells[:, None] == cells) & (rank[:, None] < rank)
    return jnp.where(outranked.any(axis=1), 0, codes)
