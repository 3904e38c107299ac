"""The one PPO update. It is pure, and knows neither the environment nor the collector."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from . import network
from .agent import Agent, AgentState
from .batch import Samples, prepare
from .diagnostics import gradient_probes, ratio_statistics
from .inputs import DistinctRows, Inputs, distinct_rows, has_ids
from .learner import Outputs
from .monitor import lookup
from .network import Mlp
from .optimiser import descend
from .rollout import Rollout
from .surrogate import clipped_surrogate, normalise, shares

LOSSES = ("total_loss", "actor_loss", "critic_loss", "entropy", "ppo_ratio")
_MAX_PACKED_SHUFFLE = 4096


class Minibatch(NamedTuple):
    action: jax.Array
    action_mask: jax.Array | None
    old_log_prob: jax.Array
    advantage: jax.Array  # normalised, then weighted
    targets: Any
    actor_share: jax.Array
    critic_share: jax.Array


def update(
    agent: Agent,
    state: AgentState,
    rollout: Rollout,
    *,
    key: jax.Array,
    lr: jax.Array,
    probe: jax.Array,
) -> tuple[AgentState, dict[str, jax.Array]]:
    training = agent.training
    inputs, samples = prepare(agent, state, rollout)
    order = shuffle(key, len(samples.row), training.epochs, training.minibatches)
    shuffled = lookup(samples, order)
    rows, capacities = _rows_to_evaluate(agent, inputs, shuffled)
    count = {name: network.multiplicity(mlp, agent.layout) for name, mlp in state.params.items()}

    def step(carry: Any, data: tuple[Minibatch, Any]) -> tuple[Any, jax.Array]:
        (params, moments), (minibatch, rows) = carry, data
        sizes = [partial(_gradient, agent, inputs, capacity) for capacity in capacities]
        smallest = (rows.count > jnp.array(capacities)).sum()
        gradient, losses = jax.lax.switch(smallest, sizes, params, minibatch, rows)
        return descend(params, moments, gradient, count, lr, training.max_grad_norm), losses

    data = (_minibatches(shuffled), rows)
    (params, moments), losses = jax.lax.scan(step, (state.params, state.moments), data)
    metrics = dict(zip(LOSSES, losses.mean(0), strict=True))
    metrics |= ratio_statistics(samples, agent.cer.ratio_cap)
    metrics |= gradient_probes(agent, state.params, inputs, samples, probe)
    return state._replace(params=params, moments=moments), metrics


def shuffle(key: jax.Array, size: int, epochs: int, minibatches: int) -> jax.Array:
    """Sample numbers for every optimiser step: each epoch is a fresh permutation, cut evenly."""
    if size <= _MAX_PACKED_SHUFFLE:
        # Sorting 20 random bits with the index packed below them is four times as fast.
        index = jnp.arange(size, dtype=jnp.uint32)
        packed = jax.random.bits(key, (epochs, size), jnp.uint32) * _MAX_PACKED_SHUFFLE + index
        order = (jax.lax.sort(packed, is_stable=False) % _MAX_PACKED_SHUFFLE).astype(jnp.int32)
    else:
        order = jax.vmap(lambda k: jax.random.permutation(k, size))(jax.random.split(key, epochs))
    return order.reshape(epochs * minibatches, -1)


def _minibatches(samples: Samples) -> Minibatch:
    return Minibatch(
        action=samples.action,
        action_mask=samples.action_mask,
        old_log_prob=samples.old_log_prob,
        advantage=samples.weight * normalise(samples.advantage, samples.actor),
        targets=samples.targets,
        actor_share=shares(samples.actor),
        critic_share=shares(samples.valid),
    )


def _rows_to_evaluate(
    agent: Agent, inputs: Inputs, samples: Samples
) -> tuple[DistinctRows, list[int]]:
    """Each minibatch's network inputs, and the batch sizes for which the networks are compiled."""
    steps, size = samples.row.shape
    if inputs.count <= size:
        every = jnp.broadcast_to(jnp.arange(inputs.count), (steps, inputs.count))
        return DistinctRows(every, samples.row, jnp.full(steps, inputs.count)), [inputs.count]
    if not agent.cer.enabled and not has_ids(agent):
        return DistinctRows(samples.row, None, jnp.full(steps, size)), [size]
    rows = jax.vmap(distinct_rows, (0, 0, None))(samples.row, samples.valid, inputs.count)
    import os

    return rows, [int(size * float(x)) for x in os.environ.get("CAPS", "0.75,1").split(",")]


def _gradient(
    agent: Agent,
    inputs: Inputs,
    capacity: int,
    params: dict[str, Mlp],
    minibatch: Minibatch,
    rows: DistinctRows,
) -> tuple[dict[str, Mlp], jax.Array]:
    def objective(params: dict[str, Mlp]) -> tuple[jax.Array, jax.Array]:
        outputs = inputs.outputs(agent, params, rows.rows[:capacity])
        return loss(agent, outputs if rows.slot is None else lookup(outputs, rows.slot), minibatch)

    return jax.grad(objective, has_aux=True)(params)


def loss(agent: Agent, outputs: Outputs, batch: Minibatch) -> tuple[jax.Array, jax.Array]:
    """The total loss, and the terms that LOSSES names."""
    training = agent.training
    logits = agent.actions.restrict(outputs.logits, batch.action_mask)
    log_ratio = agent.actions.log_prob(logits, batch.action) - batch.old_log_prob
    log_ratio = jnp.where(batch.actor_share > 0, log_ratio, 0)
    actor = -batch.actor_share * clipped_surrogate(log_ratio, batch.advantage, training.clip)
    critic = batch.critic_share * agent.learner.critic_loss(outputs.critic, batch.targets)
    entropy = batch.actor_share * agent.actions.entropy(logits)
    total = actor + training.value_weight * critic - training.entropy_weight * entropy
    ratio = batch.actor_share * jnp.exp(jnp.minimum(log_ratio, 80))
    return total.sum(), jnp.stack([total, actor, critic, entropy, ratio]).sum(1)
