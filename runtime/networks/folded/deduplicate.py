"""How little of the networks' work a minibatch needs, and programs of fixed sizes to match.

Padding and repeated inputs need no row of their own. Compiled shapes are fixed, so the gradient is
compiled for a few sizes and each minibatch takes the smallest that holds it. The largest holds any,
so the result is exact.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ...envs.wrappers.monitor import lookup
from ...learners.agent import Agent
from .inputs import Inputs, has_ids
from .network import Networks


class Rows(NamedTuple):
    """A minibatch's distinct inputs, at the front, and where among them each sample's is."""

    rows: jax.Array
    slot: jax.Array | None  # None: every sample has its own
    size: jax.Array  # which of the compiled sizes to use


Forward = Callable[[Networks, Rows], list[jax.Array]]


def plan(
    agent: Agent, inputs: Inputs, rows: jax.Array, valid: jax.Array, *, seldom: bool
) -> tuple[Rows, list[Forward]]:
    """For samples [minibatch, sample]: what to evaluate, and the forward pass of each size.

    Code that runs `seldom` is compiled for the largest size alone.
    """
    steps, size = rows.shape
    if inputs.size <= size:
        every = jnp.broadcast_to(jnp.arange(inputs.size), (steps, inputs.size))
        return Rows(every, rows, jnp.zeros(steps, int)), [partial(_forward, inputs, inputs.size)]
    slot, needed, capacities = (
        None,
        jnp.full(steps, size),
        [] if seldom else _capacities(agent, size),
    )
    if capacities:
        rows, slot, needed = jax.vmap(_distinct, (0, 0, None))(rows, valid, inputs.size)
    too_small = needed[:, None] > jnp.array(capacities, int)
    forwards = [partial(_forward, inputs, capacity) for capacity in (*capacities, size)]
    return Rows(rows, slot, too_small.sum(1)), list(forwards)


def _capacities(agent: Agent, size: int) -> list[int]:
    """Row counts below `size` that are worth a program of their own."""
    # Under CER one stream is usually padding.
    states = agent.monitor.num_states
    usual = size * states / (states + 1) if agent.cer.enabled else size
    shares = [1.06] if agent.cer.enabled else []
    if has_ids(agent):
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


def _forward(inputs: Inputs, capacity: int, networks: Networks, rows: Rows) -> list[jax.Array]:
    outputs = inputs.outputs(networks, rows.rows[:capacity])
    return outputs if rows.slot is None else lookup(outputs, rows.slot)
