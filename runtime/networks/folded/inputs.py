"""The distinct network inputs of an update. Samples that share one share its computation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ...envs.features import Features
from ...envs.wrappers.monitor import Monitor, lookup
from ...learners.agent import Agent
from . import network
from .network import Networks

_MAX_IDS = 1 << 17  # past this, clearing a table of ids costs more than it saves


class Inputs(NamedTuple):
    """Input number `row` is observation `row // states` with monitor state `row % states`."""

    observations: Features
    monitor: Monitor

    @property
    def size(self) -> int:
        return len(self.observations.dense) * self.monitor.num_states

    def outputs(self, networks: Networks, rows: jax.Array) -> list[jax.Array]:
        states = self.monitor.num_states
        observation = lookup(self.observations, jax.lax.div(rows, states))
        return network.apply(networks, observation, self.monitor.encode(jax.lax.rem(rows, states)))

    def outputs_of_many(self, networks: Networks, rows: jax.Array) -> list[jax.Array]:
        """The same, by way of every input once where that is less work."""
        if rows.size < self.size:
            flat = self.outputs(networks, rows.ravel())
            return [output.reshape(*rows.shape, -1) for output in flat]
        observation = jax.tree.map(lambda leaf: leaf[:, None], self.observations)
        states = self.monitor.encode(jnp.arange(self.monitor.num_states))
        tables = network.apply(networks, observation, states)
        return lookup([table.reshape(self.size, -1) for table in tables], rows)


def has_ids(agent: Agent) -> bool:
    return agent.layout.distinct is not None and agent.layout.distinct <= _MAX_IDS


def catalogue(agent: Agent, observations: Features) -> tuple[Inputs, jax.Array]:
    """Number observations of shape [step, environment], equal ones alike where ids tell."""
    shape = observations.dense.shape[:2]
    size = shape[0] * shape[1]
    flat = jax.tree.map(lambda leaf: leaf.reshape(size, *leaf.shape[2:]), observations)
    number, distinct = jnp.arange(size), agent.layout.distinct
    if distinct is not None and has_ids(agent):
        example = jnp.zeros(distinct, jnp.int32).at[flat.id].max(number)
        if distinct < size:
            flat, number = lookup(flat, example), flat.id
        else:
            number = lookup(example, flat.id)
    return Inputs(flat._replace(id=None), agent.monitor), number.reshape(shape)
