"""Lets a minibatch evaluate each distinct input once, and skip its padding.

Compiled shapes are fixed, so the gradient is compiled for a few numbers of rows, and each minibatch
takes the smallest that holds it. The largest holds any, so the result is exact.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ...envs.features import Layout
from ...learners.protocol import Agent
from ...trees import lookup
from ..plain import InputTable, Minibatches

_MAX_IDS = 1 << 17  # past this, clearing a table of ids costs more than it saves


class DistinctRows(NamedTuple):
    """A minibatch's distinct rows, at the front, and where among them each sample's is."""

    rows: jax.Array
    slot: jax.Array | None  # None: every sample has its own
    size: jax.Array  # which of the compiled capacities to use


def has_ids(layout: Layout | None) -> bool:
    return layout is not None and layout.distinct is not None and layout.distinct <= _MAX_IDS


def deduplicate_table(
    table: InputTable, number: jax.Array, layout: Layout
) -> tuple[InputTable, jax.Array]:
    """Give equal observations the same number, where their ids tell."""
    features, shape, number = table.observations, number.shape, number.ravel()
    if layout.distinct is not None and has_ids(layout):
        example = jnp.zeros(layout.distinct, jnp.int32).at[features.id].max(number)
        if layout.distinct < len(number):
            features, number = lookup(features, example), features.id
        else:
            number = lookup(example, features.id)
    return table._replace(observations=features._replace(id=None)), number.reshape(shape)


def deduplicate(
    agent: Agent, table: InputTable, batches: Minibatches, *, branchless: bool
) -> tuple[DistinctRows, list[int]]:
    """The rows that each minibatch needs, and the capacities to compile for.

    With `branchless`, that is the largest alone.
    """
    rows, (steps, size) = batches.rows, batches.rows.shape
    if table.size <= size:
        every = jnp.broadcast_to(jnp.arange(table.size), (steps, table.size))
        return DistinctRows(every, rows, jnp.zeros(steps, int)), [table.size]
    slot, needed = None, jnp.full(steps, size)
    if capacities := [] if branchless else _capacities(agent, size):
        rows, slot, needed = jax.vmap(_distinct, (0, 0, None))(rows, batches.valid, table.size)
    too_small = needed[:, None] > jnp.array(capacities, int)
    return DistinctRows(rows, slot, too_small.sum(1)), [*capacities, size]


def _capacities(agent: Agent, size: int) -> list[int]:
    """Row counts below `size` that are worth a program of their own."""
    # Under CER one stream is usually padding.
    states = agent.monitor.num_states
    usual = size * states / (states + 1) if agent.cer.enabled else size
    shares = [1.06] if agent.cer.enabled else []
    if has_ids(agent.layout):
        shares = [0.625, 0.75, 0.875]
    capacities = {8 * math.ceil(share * usual / 8) for share in shares}
    return sorted(capacity for capacity in capacities if capacity < size)


def _distinct(
    rows: jax.Array, valid: jax.Array, num_inputs: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """One minibatch's distinct rows, each sample's slot among them, and their number."""
    position = jnp.arange(len(rows))
    owners = jnp.full(num_inputs, -1).at[rows].max(jnp.where(valid, position, -1))
    owner = lookup(owners, rows)
    owns = owner == position
    rank = jnp.cumsum(owns) - 1
    packed = jnp.zeros_like(rows).at[jnp.where(owns, rank, len(rows))].set(rows, mode="drop")
    return packed, jnp.where(valid, lookup(rank, jnp.maximum(owner, 0)), 0), rank[-1] + 1
