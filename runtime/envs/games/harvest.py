"""Harvest: four agents eat apples that regrow only near other apples, and may zap each other.

A site is a cell where an apple can grow. Each half of the map has 32, none near the other half.
So a set of sites is uint32[2], whose bits rise in the order of the regrowth sweep.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..features import Features
from ..game import Game, Step
from . import canvas
from .chance import below, distinct, happens
from .fields import LayoutBuilder
from .grid import NOWHERE, Grid, Zapper, look_up, once_per_cell, turn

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
NEARBY = _CLOSE @ _BITS  # [half, site]: the set of the site and its neighbours
SITE_AT = (np.arange(len(_MAP))[:, None, None] == SITES) @ _BITS  # [cell, half]: its site's bit

_RAYS = [[(0, 1), (0, 2), (0, 3)], [(-1, 1), (-1, 2)], [(1, 1), (1, 2)], [(-1, 0)], [(1, 0)]]
_ZAPPER = Zapper(GRID, WALLS, _RAYS, cooldown=2)
_COUNT = 4
RESPAWN_STEPS = 4


class HarvestState(NamedTuple):
    cell: jax.Array  # [agent]
    heading: jax.Array  # [agent]
    cooldown: jax.Array  # [agent]: steps until it can zap
    away: jax.Array  # [agent]: steps until it returns; 0 while it is on the map
    beams: jax.Array  # [agent, offset]: marked cells, or NOWHERE
    apples: jax.Array  # uint32[2]: the set of sites that have an apple


class Chance(NamedTuple):
    spawns: jax.Array  # [4]: distinct outer spawns; returning agents take the first free ones
    headings: jax.Array  # [agent], for those who return
    regrowth: jax.Array  # uint32[3, 2], from `draw_regrowth`


def _on_sites(features: np.ndarray, elsewhere: np.ndarray | int) -> np.ndarray:
    plane = np.full(len(WALLS), elsewhere)
    plane[SITES] = features.reshape(SITES.shape)
    return plane


# Sites with the same surroundings always show the same terrain, so they share a feature.
_SURROUNDINGS, _SURROUNDINGS_OF = np.unique(
    (NEARBY[..., None] * np.eye(2, dtype=np.uint32)[:, None]).reshape(-1, 2),
    axis=0,
    return_inverse=True,
)
_BUILDER = LayoutBuilder()
_BUILDER.dense(_on_sites(np.arange(SITES.size), -1))  # apple
_BODY_SLOTS = np.stack([_BUILDER.sparse(~WALLS) for _ in ("agent", "heading")], axis=1)
_BEAM_SLOTS = _BUILDER.sparse(~WALLS)
_BUILDER.dense(0)  # ready
_SELF_SLOTS = _BUILDER.sparse(~WALLS)
_BUILDER.dense(_on_sites(2 + _SURROUNDINGS_OF, WALLS.astype(int)))  # terrain


def pack(flags: jax.Array) -> jax.Array:
    """bool[..., 32] as the bits of uint32[...]."""
    return (flags * _BITS).sum(axis=-1)


def unpack(words: jax.Array) -> jax.Array:
    return words[..., None] & _BITS != 0


def draw_regrowth(words: jax.Array) -> jax.Array:
    """From random words [2, 32]: the sets of sites that would regrow near 1, 2 and 3 apples."""
    return pack(jnp.stack([happens(words, chance) for chance in REGROWTH_PROBABILITIES]))


def regrow(apples: jax.Array, regrowth: jax.Array) -> jax.Array:
    """The apples after a sweep of the empty sites in order, skipping those that cannot regrow."""

    def visit_next(sweep: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        apples, waiting = sweep
        site = waiting & -waiting  # the lowest bit, or 0 once a half is done
        nearby = look_up(NEARBY, np.arange(2), jnp.bitwise_count(site - 1) & 31)
        count = jnp.bitwise_count(apples & nearby)
        grown = jnp.select(
            [count >= 3, count == 2, count == 1], list(regrowth[::-1]), jnp.uint32(0)
        )
        return apples | (site & grown), waiting ^ site

    start = (apples, regrowth[-1] & ~apples)
    return jax.lax.while_loop(lambda sweep: sweep[1][0] | sweep[1][1] != 0, visit_next, start)[0]


def _respawn(state: HarvestState, chance: Chance) -> HarvestState:
    returning = state.away == 1
    free = ~((chance.spawns[:, None] == state.cell) & (state.away == 0)).any(axis=1)
    up_to = np.tri(_COUNT, dtype=bool)
    takes = free & ((up_to & returning).sum(axis=1)[:, None] == (up_to & free).sum(axis=1))
    return state._replace(
        cell=jnp.where(returning, (takes * chance.spawns).sum(axis=1), state.cell),
        heading=jnp.where(returning, chance.headings, state.heading),
        cooldown=jnp.where(returning, 0, state.cooldown),
        away=jnp.maximum(state.away - 1, 0),
    )


class Harvest(Game):
    agents = tuple(f"player_{i}" for i in range(_COUNT))
    num_actions = (8,) * _COUNT
    propositions = tuple(
        f"{agent}_{event}" for agent in agents for event in ("apple_collected", "zapped")
    )
    horizon = 1000
    layout = _BUILDER.layout()

    def reset(self, key: jax.Array) -> HarvestState:
        spawn, heading = jax.random.bits(key, (2, _COUNT))
        inner = look_up(INNER_SPAWNS, distinct(spawn[:2], len(INNER_SPAWNS)))
        outer = look_up(OUTER_SPAWNS, distinct(spawn[2:], len(OUTER_SPAWNS)))
        return HarvestState(
            cell=jnp.concatenate([inner, outer]),
            heading=below(heading, 4),
            cooldown=jnp.zeros(_COUNT, jnp.int32),
            away=jnp.zeros(_COUNT, jnp.int32),
            beams=jnp.full((_COUNT, len(_ZAPPER.offsets)), NOWHERE, jnp.int32),
            apples=pack(jnp.ones(SITES.shape, bool)),
        )

    def draw(self, key: jax.Array) -> Chance:
        words = jax.random.bits(key, (2 * _COUNT + SITES.size,))
        spawns, headings, sites = jnp.split(words, [_COUNT, 2 * _COUNT])
        return Chance(
            spawns=look_up(OUTER_SPAWNS, distinct(spawns, len(OUTER_SPAWNS))),
            headings=below(headings, 4),
            regrowth=draw_regrowth(sites.reshape(SITES.shape)),
        )

    def step(self, state: HarvestState, actions: jax.Array, chance: Chance) -> Step:
        cell, heading, cooldown, away, _, apples = _respawn(state, chance)
        heading = turn(heading, actions)  # an absent agent's heading is drawn anew on its return
        beams, hit, cooldown = _ZAPPER.fire(
            cell, heading, actions, cooldown, present=away == 0, can_act=away == 0
        )
        away = jnp.where(hit, RESPAWN_STEPS, away)
        cell = GRID.move(cell, heading, actions, lambda cells: ~look_up(WALLS, cells), away == 0)
        eaten = jnp.where(away[:, None] == 0, look_up(SITE_AT, cell) & apples, 0)
        apples = regrow(apples - eaten.sum(axis=0), chance.regrowth)
        labels = jnp.stack([eaten[:, 0] | eaten[:, 1] != 0, hit], axis=1).ravel()
        return Step(
            HarvestState(cell, heading, cooldown, away, beams, apples), labels, jnp.array(False)
        )

    def observe(self, state: HarvestState, agent: int) -> Features:
        present = state.away == 0
        nearby = state.apples & _SURROUNDINGS
        dense = [
            unpack(state.apples).ravel(),
            _ZAPPER.readiness(state.cooldown, present)[agent, None],
            np.array([0.25, 0.5], np.float32),
            jnp.where(nearby[:, 0] | nearby[:, 1] != 0, 0.75, 1),
        ]
        bodies = jnp.stack([np.arange(_COUNT) + 1, state.heading + 1], axis=1) / 4
        beams = state.beams.ravel()
        index = [
            look_up(_BODY_SLOTS, state.cell).ravel(),
            look_up(_BEAM_SLOTS, beams),
            look_up(_SELF_SLOTS, state.cell[agent, None]),
        ]
        value = [
            (bodies * present[:, None]).ravel(),
            once_per_cell(beams, (beams != NOWHERE).astype(jnp.int32)),
            jnp.ones(1),
        ]
        sees = present[agent]
        return Features(
            jnp.concatenate(dense) * sees, jnp.concatenate(index), jnp.concatenate(value) * sees
        )

    def render(self, state: HarvestState) -> np.ndarray:
        apples, state = np.asarray(unpack(state.apples)), jax.device_get(state)
        picture = canvas.Canvas(GRID.width, GRID.height)
        picture.fill(WALLS, canvas.WALL)
        picture.fill(SITES, "#dbe8c8")
        picture.fill(state.beams, canvas.ZAP_BEAM, size=0.8)
        picture.disc(SITES[apples], "#c62828")
        for agent in np.flatnonzero(state.away == 0):
            picture.arrow(state.cell[agent], state.heading[agent], canvas.PLAYERS[agent])
        return picture.pixels()
