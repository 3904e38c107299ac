"""Harvest: four agents eat apples that regrow only near other apples, and may zap each other."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..features import Features
from ..game import Game, Step
from . import canvas, orchard
from .chance import below, distinct
from .fields import Fields
from .grid import NOWHERE, look_up, turn
from .orchard import GRID, INNER_SPAWNS, OUTER_SPAWNS, SITES, WALLS
from .zap import Zapper, once_per_cell

_RAYS = [[(0, 1), (0, 2), (0, 3)], [(-1, 1), (-1, 2)], [(1, 1), (1, 2)], [(-1, 0)], [(1, 0)]]
_ZAPPER = Zapper(GRID, WALLS, _RAYS, cooldown=2)
_COUNT = 4
RESPAWN_STEPS = 4


class State(NamedTuple):
    cell: jax.Array
    heading: jax.Array
    cooldown: jax.Array
    away: jax.Array  # steps until the agent returns; 0 while it is on the map
    beams: jax.Array  # [agent, offset]: marked cells, or NOWHERE
    apples: jax.Array  # a set of sites


class Chance(NamedTuple):
    spawns: jax.Array  # different outer spawns, of which returning agents take the first free ones
    headings: jax.Array
    luck: jax.Array


def _on_sites(features: np.ndarray, elsewhere: np.ndarray | int) -> np.ndarray:
    plane = np.full(len(WALLS), elsewhere)
    plane[SITES] = features.reshape(SITES.shape)
    return plane


# Sites with the same surroundings always show the same terrain, so they share a feature.
_SURROUNDINGS, _SURROUNDINGS_OF = np.unique(
    (orchard.NEARBY[..., None] * np.eye(2, dtype=np.uint32)[:, None]).reshape(-1, 2),
    axis=0,
    return_inverse=True,
)
_FIELDS = Fields()
_FIELDS.dense(_on_sites(np.arange(SITES.size), -1))  # apple
_BODY_SLOTS = np.stack([_FIELDS.sparse(~WALLS) for _ in ("agent", "heading")], axis=1)
_BEAM_SLOTS = _FIELDS.sparse(~WALLS)
_FIELDS.dense(0)  # ready
_SELF_SLOTS = _FIELDS.sparse(~WALLS)
_FIELDS.dense(_on_sites(2 + _SURROUNDINGS_OF, WALLS.astype(int)))  # terrain


def _respawn(state: State, chance: Chance) -> State:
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
    layout = _FIELDS.layout()

    def reset(self, key: jax.Array) -> State:
        spawn, heading = jax.random.bits(key, (2, _COUNT))
        inner = look_up(INNER_SPAWNS, distinct(spawn[:2], len(INNER_SPAWNS)))
        outer = look_up(OUTER_SPAWNS, distinct(spawn[2:], len(OUTER_SPAWNS)))
        return State(
            cell=jnp.concatenate([inner, outer]),
            heading=below(heading, 4),
            cooldown=jnp.zeros(_COUNT, jnp.int32),
            away=jnp.zeros(_COUNT, jnp.int32),
            beams=jnp.full((_COUNT, len(_ZAPPER.offsets)), NOWHERE, jnp.int32),
            apples=orchard.pack(jnp.ones(SITES.shape, bool)),
        )

    def draw(self, key: jax.Array) -> Chance:
        words = jax.random.bits(key, (2 * _COUNT + SITES.size,))
        spawns, headings, sites = jnp.split(words, [_COUNT, 2 * _COUNT])
        return Chance(
            spawns=look_up(OUTER_SPAWNS, distinct(spawns, len(OUTER_SPAWNS))),
            headings=below(headings, 4),
            luck=orchard.draw_luck(sites.reshape(SITES.shape)),
        )

    def step(self, state: State, actions: jax.Array, chance: Chance) -> Step:
        cell, heading, cooldown, away, _, apples = _respawn(state, chance)
        heading = turn(heading, actions)  # an absent agent's heading is drawn anew on its return
        beams, hit, cooldown = _ZAPPER.fire(
            cell, heading, actions, cooldown, present=away == 0, able=away == 0
        )
        away = jnp.where(hit, RESPAWN_STEPS, away)
        cell = GRID.move(cell, heading, actions, lambda cells: ~look_up(WALLS, cells), away == 0)
        eaten = jnp.where(away[:, None] == 0, look_up(orchard.SITE_AT, cell) & apples, 0)
        apples = orchard.regrow(apples - eaten.sum(axis=0), chance.luck)
        labels = jnp.stack([eaten[:, 0] | eaten[:, 1] != 0, hit], axis=1).ravel()
        return Step(State(cell, heading, cooldown, away, beams, apples), labels, jnp.array(False))

    def observe(self, state: State, agent: int) -> Features:
        present = state.away == 0
        nearby = state.apples & _SURROUNDINGS
        dense = [
            orchard.unpack(state.apples).ravel(),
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

    def render(self, state: State) -> np.ndarray:
        apples, state = np.asarray(orchard.unpack(state.apples)), jax.device_get(state)
        picture = canvas.Canvas(GRID.width, GRID.height)
        picture.fill(WALLS, canvas.WALL)
        picture.fill(SITES, "#dbe8c8")
        picture.fill(state.beams, canvas.ZAP_BEAM, size=0.8)
        picture.disc(SITES[apples], "#c62828")
        for agent in np.flatnonzero(state.away == 0):
            picture.arrow(state.cell[agent], state.heading[agent], canvas.PLAYERS[agent])
        return picture.pixels()
