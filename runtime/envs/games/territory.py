"""Territory: two agents claim, damage and destroy the resources that divide nine rooms."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..features import Features
from ..game import Game, Step
from . import canvas
from .chance import below, distinct
from .fields import LayoutBuilder, numbered
from .grid import CLAIM, NOWHERE, WAIT, Grid, Zapper, look_up, once_per_cell, turn

GRID = Grid(21, 21, wraps=True)
_EDGES = np.isin([GRID.x % 7, GRID.y % 7], [0, 6]).sum(axis=0)  # [cell]: 1 on a side, 2 at a corner
WALLS = _EDGES == 2
RESOURCES = np.flatnonzero(_EDGES == 1)
SPAWNS = np.flatnonzero((GRID.x % 7 == 3) & (GRID.y % 7 == 3))
_RESOURCE_AT = numbered(_EDGES == 1)

# The claim beam follows the first ray. The brush, which claims at every step, is its first cell.
_RAYS = [[(0, 1), (0, 2)], [(-1, 1)], [(1, 1)], [(-1, 0)], [(1, 0)]]
_ZAPPER = Zapper(GRID, WALLS, _RAYS, cooldown=4)
_BEAM_CELLS = GRID.cells_at(_ZAPPER.offsets)

INTACT, DAMAGED, DESTROYED = 2, 1, 0
CLAIM_MARK, ZAP_MARK = 1, 2
SANCTION_STEPS, FROZEN_STEPS = 50, 25
DRYING_STEPS = 24
REPAIR_DELAY, REPAIR_PROBABILITY = 15, 0.1
_THAW = SANCTION_STEPS - FROZEN_STEPS  # the value of `sanction` at which an agent can act again
_IDS = np.array([1, 2], np.int32)
_CLAIMERS = (1, 2, 1, 1, 2, 2)  # owner codes in `_claim`: both brushes, then two cells per beam
_SKIP_NEGATIVE: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}


class ResourceState(NamedTuple):
    health: jax.Array  # [resource]: INTACT, DAMAGED or DESTROYED
    owner: jax.Array  # [resource]: the agent's id + 1, or 0
    dry_in: jax.Array  # [resource]: steps until its claim is dry
    repair_in: jax.Array  # [resource]: steps until it heals, drawn when it is damaged

    def health_at(self, cells: jax.Array) -> jax.Array:
        """The health of the resource on each of `cells`, or 0 where there is none."""
        index = look_up(_RESOURCE_AT, cells)
        return jnp.where(index >= 0, self.health[index], 0)


class TerritoryState(NamedTuple):
    cell: jax.Array  # [agent]
    heading: jax.Array  # [agent]
    cooldown: jax.Array  # [agent]: steps until it can zap
    sanction: jax.Array  # [agent]: steps left; it is frozen for the first FROZEN_STEPS
    present: jax.Array  # [agent]: still on the map
    expelled: jax.Array  # [agent]: hit while sanctioned: frozen, and off the map from the next step
    beams: jax.Array  # [agent, offset]: the mark at that offset of the agent, or 0
    resources: ResourceState

    @property
    def can_act(self) -> jax.Array:
        return ~self.expelled & (self.sanction <= _THAW)


_BUILDER = LayoutBuilder()
_BODY_SLOTS = np.stack([_BUILDER.sparse(~WALLS) for _ in ("agent", "heading", "status")], axis=1)
_BEAM_SLOTS = _BUILDER.sparse(np.ones_like(WALLS))  # the brush marks walls too
_BUILDER.dense(_RESOURCE_AT)  # claim age
_BUILDER.dense(0)  # ready
_BUILDER.dense(_RESOURCE_AT)  # resource
_BUILDER.dense(_RESOURCE_AT)  # owner
_SELF_SLOTS = _BUILDER.sparse(~WALLS)
_BUILDER.dense(WALLS.astype(int))  # terrain


def _run_timers(state: TerritoryState) -> TerritoryState:
    present = ~state.expelled
    owner = state.resources.owner
    evicted = ((owner == 1) & ~present[0]) | ((owner == 2) & ~present[1])
    sanction = jnp.maximum(state.sanction - 1, 0)
    return state._replace(
        cooldown=jnp.where(sanction == _THAW, _ZAPPER.cooldown, state.cooldown),
        sanction=sanction,
        present=present,
        resources=state.resources._replace(owner=jnp.where(evicted, 0, owner)),
    )


def _zap(state: TerritoryState, actions: jax.Array, repair_delays: jax.Array) -> TerritoryState:
    resources = state.resources
    marks, hit, cooldown = _ZAPPER.fire(
        state.cell,
        state.heading,
        actions,
        state.cooldown,
        present=state.present,
        can_act=state.can_act,
        absorbs=lambda cells: resources.health_at(cells) == INTACT,
    )
    struck = look_up(_RESOURCE_AT, marks.ravel())
    health = jnp.maximum(resources.health.at[struck].add(-1, **_SKIP_NEGATIVE), DESTROYED)
    repair_in = resources.repair_in.at[struck].set(repair_delays, **_SKIP_NEGATIVE)
    owner = jnp.where(health == DESTROYED, 0, resources.owner)
    sanctioned = state.sanction > 0
    return state._replace(
        cooldown=cooldown,
        sanction=jnp.where(hit, jnp.where(sanctioned, 0, SANCTION_STEPS), state.sanction),
        expelled=state.expelled | (hit & sanctioned),
        beams=jnp.where(marks == NOWHERE, 0, ZAP_MARK),
        resources=ResourceState(health, owner, resources.dry_in, repair_in),
    )


def _move(state: TerritoryState, actions: jax.Array) -> TerritoryState:
    def passable(cells: jax.Array) -> jax.Array:
        return ~look_up(WALLS, cells) & (state.resources.health_at(cells) == DESTROYED)

    actions = jnp.where(state.can_act, actions, WAIT)
    return state._replace(
        cell=GRID.move(state.cell, state.heading, actions, passable, state.present)
    )


def _claim(state: TerritoryState, actions: jax.Array) -> tuple[TerritoryState, jax.Array]:
    """Apply both brushes, then both claim beams. Also returns who won a resource, bool[agent]."""
    reach = look_up(_ZAPPER.reach, state.cell, state.heading)
    reach = jnp.where(state.present[:, None], reach, NOWHERE)
    beam = jnp.where((actions == CLAIM)[:, None], reach, NOWHERE)
    cells = jnp.concatenate([reach[:, 0], beam[:, :2].ravel()])
    standing = state.resources.health_at(cells) > DESTROYED
    index = jnp.where(standing, look_up(_RESOURCE_AT, cells), -1)
    owners, changes = state.resources.owner[index], []
    for claim, claimer in enumerate(_CLAIMERS):
        changes.append(owners[claim] != claimer)
        owners = jnp.where(cells == cells[claim], claimer, owners)
    won = standing & jnp.stack(changes)
    index = jnp.where(won, index, -1)
    owner = state.resources.owner.at[index].set(owners, **_SKIP_NEGATIVE)
    dry_in = state.resources.dry_in.at[index].set(DRYING_STEPS + 1, **_SKIP_NEGATIVE)
    offset = np.arange(len(_ZAPPER.offsets))
    marked = ((offset == 0) & state.present[:, None]) | ((offset == 1) & (beam != NOWHERE))
    state = state._replace(
        beams=jnp.maximum(state.beams, marked * CLAIM_MARK),
        resources=state.resources._replace(owner=owner, dry_in=dry_in),
    )
    return state, (won & (_IDS[:, None] == np.array(_CLAIMERS))).any(axis=1)


def _age(resources: ResourceState) -> ResourceState:
    health, owner, dry_in, repair_in = resources
    health = jnp.where((health == DAMAGED) & (repair_in == 0), INTACT, health)
    return ResourceState(health, owner, jnp.maximum(dry_in - 1, 0), jnp.maximum(repair_in - 1, 0))


class Territory(Game):
    agents = ("player_0", "player_1")
    num_actions = (9, 9)
    propositions = ("player_0_resource_claimed", "player_1_resource_claimed")
    horizon = 256
    layout = _BUILDER.layout()

    def reset(self, key: jax.Array) -> TerritoryState:
        spawn, heading = jax.random.bits(key, (2, 2))
        zeros, blank = jnp.zeros(2, jnp.int32), jnp.zeros(len(RESOURCES), jnp.int32)
        return TerritoryState(
            cell=look_up(SPAWNS, distinct(spawn, len(SPAWNS))),
            heading=below(heading, 4),
            cooldown=zeros,
            sanction=zeros,
            present=jnp.ones(2, bool),
            expelled=jnp.zeros(2, bool),
            beams=jnp.zeros((2, len(_ZAPPER.offsets)), jnp.int32),
            resources=ResourceState(blank + INTACT, blank, blank, blank),
        )

    def draw(self, key: jax.Array) -> jax.Array:
        """For each cell that a shot may damage, the steps until its repair.

        One geometric draw at the damage has the same law as a draw for every resource and step.
        """
        uniform = jax.random.uniform(key, (2 * len(_ZAPPER.offsets),))
        failures = jnp.log1p(-uniform) / np.log1p(-REPAIR_PROBABILITY)
        return REPAIR_DELAY + failures.astype(jnp.int32)

    def step(self, state: TerritoryState, actions: jax.Array, chance: jax.Array) -> Step:
        state = _run_timers(state)
        state = state._replace(heading=turn(state.heading, jnp.where(state.can_act, actions, WAIT)))
        state = _move(_zap(state, actions, chance), actions)
        state, claimed = _claim(state, actions)
        return Step(state._replace(resources=_age(state.resources)), claimed, jnp.array(False))

    def observe(self, state: TerritoryState, agent: int) -> Features:
        health, owner, dry_in, _ = state.resources
        dense = [
            jnp.where(owner == 0, 0, jnp.where(dry_in > 0, 0.5, 1)),
            _ZAPPER.readiness(state.cooldown, state.can_act)[agent, None],
            (3 - health) / 3,
            owner / 2,
            np.array([0.5, 1], np.float32),
        ]
        bodies = [_IDS / 2, (state.heading + 1) / 4, jnp.where(state.sanction > 0, 1, 0.5)]
        beam_cells = look_up(_BEAM_CELLS, state.cell, state.heading).ravel()
        index = [
            look_up(_BODY_SLOTS, state.cell).ravel(),
            look_up(_BEAM_SLOTS, beam_cells),
            look_up(_SELF_SLOTS, state.cell[agent, None]),
        ]
        value = [
            (jnp.stack(bodies, axis=1) * state.present[:, None]).ravel(),
            once_per_cell(beam_cells, state.beams.ravel()) / 2,
            jnp.ones(1),
        ]
        return Features(jnp.concatenate(dense), jnp.concatenate(index), jnp.concatenate(value))

    def render(self, state: TerritoryState) -> np.ndarray:
        state = jax.device_get(state)
        health, owner, dry_in, _ = state.resources
        picture = canvas.Canvas(GRID.width, GRID.height)
        picture.fill(WALLS, canvas.WALL)
        picture.fill(RESOURCES[health > DESTROYED], "#c4c0b4")
        for agent, colour in enumerate(canvas.PLAYERS[:2]):
            picture.fill(RESOURCES[owner == agent + 1], colour, size=0.6)
            picture.fill(RESOURCES[(owner == agent + 1) & (dry_in == 0)], colour)
        picture.disc(RESOURCES[health == DAMAGED], canvas.FLOOR, size=0.4)
        beam_cells = _BEAM_CELLS[state.cell, state.heading]
        picture.disc(beam_cells[state.beams == CLAIM_MARK], canvas.INK, size=0.25)
        picture.fill(beam_cells[state.beams == ZAP_MARK], canvas.ZAP_BEAM, size=0.6)
        picture.fill(state.cell[state.present & (state.sanction > 0)], "#f2a7a7")
        for agent in np.flatnonzero(state.present):
            picture.arrow(state.cell[agent], state.heading[agent], canvas.PLAYERS[agent])
        return picture.pixels()
