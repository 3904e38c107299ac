"""The distinct network inputs of an update. Samples that share one share its computation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..envs.features import Features
from .agent import Agent
from .learner import Outputs
from .monitor import lookup
from .network import Mlp

_MAX_IDS = 1 << 17  # past this, clearing a table of ids costs more than it saves


class Inputs(NamedTuple):
    """Input number `row` is observation `row // states` with monitor state `row % states`."""

    observations: Features
    states: int

    @property
    def count(self) -> int:
        return len(self.observations.dense) * self.states

    def outputs(self, agent: Agent, params: dict[str, Mlp], rows: jax.Array) -> Outputs:
        observation = lookup(self.observations, jax.lax.div(rows, self.states))
        return _outputs(agent, params, observation, jax.lax.rem(rows, self.states))

    def outputs_of_many(self, agent: Agent, params: dict[str, Mlp], rows: jax.Array) -> Outputs:
        """The same, by way of every input once where that is less work."""
        if rows.size <= self.count and not agent.cer.enabled:
            return self.outputs(agent, params, rows)
        observation = jax.tree.map(lambda leaf: leaf[:, None], self.observations)
        table = _outputs(agent, params, observation, jnp.arange(self.states))
        return lookup(jax.tree.map(lambda leaf: leaf.reshape(self.count, -1), table), rows)


def _outputs(
    agent: Agent, params: dict[str, Mlp], observation: Features, monitor: jax.Array
) -> Outputs:
    return Outputs(*(agent.outputs(params[k], observation, monitor) for k in ("actor", "critic")))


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
    return Inputs(flat._replace(id=None), agent.monitor.num_states), number.reshape(shape)


class DistinctRows(NamedTuple):
    """Per minibatch: its distinct inputs first, and where among them each sample's is."""

    rows: jax.Array
    slot: jax.Array
    count: jax.Array


def distinct_rows(rows: jax.Array, valid: jax.Array, num_inputs: int) -> DistinctRows:
    """For one minibatch. Padding needs no row of its own, and points at the first."""
    position = jnp.arange(len(rows))
    owners = jnp.full(num_inputs, -1).at[rows].max(jnp.where(valid, position, -1))
    owner = lookup(owners, rows)
    owns = owner == position
    rank = jnp.cumsum(owns) - 1
    packed = jnp.zeros_like(rows).at[jnp.where(owns, rank, len(rows))].set(rows, mode="drop")
    return DistinctRows(
        packed, jnp.where(valid, lookup(rank, jnp.maximum(owner, 0)), 0), rank[-1] + 1
    )
