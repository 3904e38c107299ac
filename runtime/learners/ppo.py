"""The one PPO update. It is pure, and knows neither the environment nor the collector."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from . import network
from .agent import Agent, AgentState
from .batch import Samples, prepare
from .diagnostics import gradient_probes, ratio_statistics
from .learner import Outputs
from .monitor import lookup
from .network import Networks, Packed
from .optimiser import descend
from .rollout import Rollout
from .surrogate import clipped_surrogate, normalise, shares
from .workload import Forward, Rows, plan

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
    probe: jax.Array | None,
) -> tuple[AgentState, dict[str, jax.Array]]:
    """`probe` says whether gradient probes are due; None leaves out all of CER's diagnostics."""
    training = agent.training
    state = state._replace(memory=agent.learner.remember(state.memory, rollout))
    inputs, samples = prepare(agent, state, rollout)
    order = shuffle(key, len(samples.row), training.epochs, training.minibatches)
    shuffled = lookup(samples, order)
    rows, forwards = plan(agent, inputs, shuffled.row, shuffled.valid)
    copies = network.pack(agent.multiplicity, np.concatenate)
    gradients = [partial(_gradient, agent, forward) for forward in forwards]

    def step(carry: Any, data: tuple[Minibatch, Rows]) -> tuple[Any, jax.Array]:
        (params, moments), (minibatch, rows) = carry, data
        gradient, losses = jax.lax.switch(rows.size, gradients, params, minibatch, rows)
        return descend(params, moments, gradient, copies, lr, training.max_grad_norm), losses

    data = (minibatches(agent, shuffled), rows)
    (params, moments), losses = jax.lax.scan(step, (state.params, state.moments), data)
    metrics = dict(zip(LOSSES, losses.mean(0), strict=True)) | state.memory
    if probe is not None:
        metrics |= ratio_statistics(samples, agent.cer.ratio_cap)
        metrics |= gradient_probes(agent, state.params, inputs, samples, probe)
    return state._replace(params=params, moments=moments), metrics


def shuffle(key: jax.Array, size: int, epochs: int, parts: int) -> jax.Array:
    """Sample numbers for every optimiser step: each epoch is a fresh permutation, cut evenly."""
    if size <= _MAX_PACKED_SHUFFLE:
        # Sorting 20 random bits with the index packed below them is four times as fast.
        index = jnp.arange(size, dtype=jnp.uint32)
        packed = jax.random.bits(key, (epochs, size), jnp.uint32) * _MAX_PACKED_SHUFFLE + index
        order = (jax.lax.sort(packed, is_stable=False) % _MAX_PACKED_SHUFFLE).astype(jnp.int32)
    else:
        order = jax.vmap(lambda k: jax.random.permutation(k, size))(jax.random.split(key, epochs))
    return order.reshape(epochs * parts, -1)


def minibatches(agent: Agent, samples: Samples) -> Minibatch:
    advantage = samples.advantage
    if agent.learner.normalise_advantages:
        advantage = normalise(advantage, samples.actor)
    return Minibatch(
        action=samples.action,
        action_mask=samples.action_mask,
        old_log_prob=samples.old_log_prob,
        advantage=samples.weight * advantage,
        targets=samples.targets,
        actor_share=shares(samples.actor),
        critic_share=shares(samples.valid),
    )


def _gradient(
    agent: Agent, forward: Forward, params: Packed, minibatch: Minibatch, rows: Rows
) -> tuple[Packed, jax.Array]:
    def objective(networks: Networks) -> tuple[jax.Array, jax.Array]:
        return loss(agent, Outputs.of(forward(networks, rows)), minibatch)

    gradient, losses = jax.grad(objective, has_aux=True)(agent.networks(params))
    return network.pack(gradient, jnp.concatenate), losses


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
