"""Harvest's map, and how its apples regrow.

No site has a neighbour in the other half of the map, and each half has 32 sites. So a set of
sites is two 32-bit words, whose bits rise in the order of the regrowth sweep.
"""

import jax
import jax.numpy as jnp
import numpy as np

from .chance import happens
from .grid import Grid, look_up

GRID = Grid(24, 18)
_MAP = np.array(
    list(
        "########################"
        "#aaa....a......a....aaa#"
        "#aa....aaa....aaa....aa#"
        "#a....aaaaa..aaaaa....a#"
        "#......aaa....aaa......#"
        "#.......a......a.......#"
        "#..a................a..#"
        "#.aaa..i...##...i..aaa.#"
        "#aaaaa............aaaaa#"
        "#.aaa..##########..aaa.#"
        "#..a.......##.......a..#"
        "##########.##.##########"
        "#..........##..........#"
        "#..##################..#"
        "#..oooooooooooooooooo..#"
        "#.oooooooooooooooooooo.#"
        "#oooooooooooooooooooooo#"
        "########################"
    )
)
WALLS = _MAP == "#"
INNER_SPAWNS = np.flatnonzero(_MAP == "i")
OUTER_SPAWNS = np.flatnonzero(_MAP == "o")
SITES = np.stack([np.flatnonzero((_MAP == "a") & (GRID.x // 12 == half)) for half in range(2)])
REGROWTH_PROBABILITIES = (0.001, 0.005, 0.025)  # with 1, 2, and 3 or more apples nearby

_BITS = np.uint32(1) << np.arange(32, dtype=np.uint32)
_X, _Y = GRID.x[SITES], GRID.y[SITES]
_CLOSE = (_X[..., None] - _X[:, None]) ** 2 + (_Y[..., None] - _Y[:, None]) ** 2 <= 4
NEARBY = _CLOSE @ _BITS  # [half, site]: the site and its neighbours
SITE_AT = (np.arange(len(_MAP))[:, None, None] == SITES) @ _BITS  # [cell, half]


def pack(flags: jax.Array) -> jax.Array:
    """Flags [..., site] as words [...]."""
    return (flags * _BITS).sum(axis=-1)


def unpack(words: jax.Array) -> jax.Array:
    return words[..., None] & _BITS != 0


def draw_luck(words: jax.Array) -> jax.Array:
    """From a random word per site: the sites that would regrow beside 1, 2 and 3 apples."""
    return pack(jnp.stack([happens(words, chance) for chance in REGROWTH_PROBABILITIES]))


def regrow(apples: jax.Array, luck: jax.Array) -> jax.Array:
    """Sweep the empty sites in order, visiting only the few whose draw could succeed."""

    def visit_next(sweep: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        apples, waiting = sweep
        site = waiting & -waiting  # the lowest bit, or 0 once a half is done
        nearby = look_up(NEARBY, np.arange(2), jnp.bitwise_count(site - 1) & 31)
        count = jnp.bitwise_count(apples & nearby)
        lucky = jnp.select([count >= 3, count == 2, count == 1], list(luck[::-1]), jnp.uint32(0))
        return apples | (site & lucky), waiting ^ site

    start = (apples, luck[-1] & ~apples)
    return jax.lax.while_loop(lambda sweep: sweep[1][0] | sweep[1][1] != 0, visit_next, start)[0]
