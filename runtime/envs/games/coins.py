"""Coins: two agents, each with a colour, collect coins of both colours in a room of random size."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..features import Features
from ..game import Game, Step
from . import canvas
from .chance import below, distinct, happens
from .fields import LayoutBuilder
from .grid import Grid, look_up, turn

# The last row is always void, so that a look past the edge (index -1) finds nothing.
GRID = Grid(17, 18)
VOID, FLOOR, WALL = 0, 1, 2
SIDES = range(10, 16)
ROOMS = [(width, height) for width in SIDES for height in SIDES]
GROWTH_PROBABILITY = 0.005
COLOURS = ("#d7301f", "#0072b2", "#e6b800", "#009e73", "#7b4fa3")  # codes 1 to 5


def _build_room(width: int, height: int) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """A room's terrain, coin sites and spawns."""
    x, y = GRID.x, GRID.y
    interior = (x >= 1) & (x <= width) & (y >= 1) & (y <= height)
    enclosed = (x <= width + 1) & (y <= height + 1)
    padding = (y <= height + 1) | ((x <= 14) & (y <= 16))
    terrain = np.select([interior, enclosed, padding], [FLOOR, WALL, FLOOR], VOID)
    spawns = [GRID.cell(width - 1, 2), GRID.cell(2, height - 1)]
    sites = interior.copy()
    sites[spawns] = False
    return terrain.astype(np.int8), sites, spawns


# [room, cell], [room, cell] and [room, 2]
TERRAIN, SITES, SPAWNS = map(np.array, zip(*(_build_room(*room) for room in ROOMS), strict=True))

_VIEW = [(column - 5, 9 - row) for row in range(11) for column in range(11)]
_WINDOW = GRID.cells_at(_VIEW).astype(np.int16)  # [cell, heading, place in the view]
_PLACES = np.arange(len(_VIEW))
_VIEWER = _VIEW.index((0, 0))


def _body_plane(builder: LayoutBuilder) -> np.ndarray:
    """Add a plane with the viewer (dense) and the other agent (sparse). Returns its slots."""
    before = builder.sparse(np.ones(_VIEWER, bool))
    builder.dense(0)
    after = builder.sparse(np.ones(len(_VIEW) - _VIEWER - 1, bool))
    return np.concatenate([before, [0], after])


_BUILDER = LayoutBuilder()
_BODY_SLOTS = np.stack([_body_plane(_BUILDER) for _ in ("agent", "heading", "colour")], axis=1)
_BUILDER.dense(_PLACES)  # coin colour
_BUILDER.dense(0)  # robbed
_BUILDER.dense(_PLACES)  # terrain


class CoinsState(NamedTuple):
    room: jax.Array  # an index of ROOMS
    cell: jax.Array  # [agent]
    heading: jax.Array  # [agent]
    colour: jax.Array  # [agent]: 1 to 5
    robbed: jax.Array  # [agent]: the other agent just took a coin of this agent's colour
    coins: jax.Array  # [cell]: id + 1 of the agent whose colour the coin has, or 0


class Coins(Game):
    agents = ("player_0", "player_1")
    num_actions = (7, 7)
    propositions = tuple(
        f"{agent}_{kind}_coin_collected" for agent in agents for kind in ("matched", "mismatched")
    )
    horizon = 256
    layout = _BUILDER.layout()

    def reset(self, key: jax.Array) -> CoinsState:
        size, spawn, heading, colour = jax.random.bits(key, (4, 2))
        room = below(size[0], len(ROOMS))
        return CoinsState(
            room=room,
            cell=look_up(SPAWNS, room, distinct(spawn, 2)),
            heading=below(heading, 4),
            colour=1 + distinct(colour, len(COLOURS)),
            robbed=jnp.zeros(2, bool),
            coins=jnp.zeros(len(GRID.x), jnp.int8),
        )

    def draw(self, key: jax.Array) -> jax.Array:
        """The coin that each cell grows if it is an empty site: int8[cell], coded as `coins` is."""
        side = max(SIDES)
        words = jax.random.bits(key, (side, side))
        coins = happens(words, GROWTH_PROBABILITY).astype(jnp.int8)
        coins += happens(words, GROWTH_PROBABILITY / 2)
        return jnp.pad(coins, [(1, GRID.height - side - 1), (1, GRID.width - side - 1)]).ravel()

    def step(self, state: CoinsState, actions: jax.Array, chance: jax.Array) -> Step:
        heading = turn(state.heading, actions)
        cell = GRID.move(
            state.cell, heading, actions, lambda cells: look_up(TERRAIN, state.room, cells) != WALL
        )
        taken = state.coins[cell]
        kinds = taken[:, None] == np.array([[1, 2], [2, 1]])  # [agent, matched or mismatched]
        cells = np.arange(len(GRID.x))
        coins = jnp.where((cells == cell[0]) | (cells == cell[1]), 0, state.coins)
        coins = jnp.where(look_up(SITES, state.room) & (coins == 0), chance, coins)
        state = state._replace(cell=cell, heading=heading, robbed=kinds[::-1, 1], coins=coins)
        return Step(state, kinds.ravel(), jnp.array(False))

    def observe(self, state: CoinsState, agent: int) -> Features:
        window = look_up(_WINDOW, state.cell[agent], state.heading[agent])
        colour = state.colour / len(COLOURS)
        bodies = jnp.stack([np.array([0.5, 1]), (state.heading + 1) / 4, colour], axis=1)
        coins = state.coins[window]
        dense = [
            bodies[agent],
            jnp.where(coins == 1, colour[0], jnp.where(coins == 2, colour[1], 0)),
            state.robbed[agent, None],
            look_up(TERRAIN, state.room)[window] / 2,
        ]
        place = jnp.where(window == state.cell[1 - agent], _PLACES, -1).max()
        other = jnp.where(place >= 0, bodies[1 - agent], 0)
        return Features(jnp.concatenate(dense), look_up(_BODY_SLOTS, place), other)

    def render(self, state: CoinsState) -> np.ndarray:
        state = jax.device_get(state)
        picture = canvas.Canvas(GRID.width, GRID.height - 1)
        picture.fill(TERRAIN[state.room] == WALL, canvas.WALL)
        picture.fill(TERRAIN[state.room] == VOID, canvas.INK)
        colours = [COLOURS[code - 1] for code in state.colour]
        for agent, colour in enumerate(colours):
            picture.disc(state.coins == agent + 1, colour, size=0.5)
        for agent, colour in enumerate(colours):
            picture.arrow(state.cell[agent], state.heading[agent], colour)
        return picture.pixels()
