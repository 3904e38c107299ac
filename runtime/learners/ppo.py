"""The one PPO update. It is pure, and knows neither the environment nor the collector."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..envs.wrappers.monitor import lookup
from ..networks.folded import network
from ..networks.folded.active import Focus, pays_off
from ..networks.folded.deduplicate import Forward, Rows, plan
from ..networks.folded.inputs import Inputs
from ..networks.folded.network import Networks, Packed
from ..networks.folded.optimiser import Moments, coast, descend
from .agent import Agent, AgentState
from .batch import Samples, prepare
from .learner import Outputs
from .ops.diagnostics import gradient_probes, ratio_statistics
from .ops.surrogate import MAX_LOG_RATIO, clipped_surrogate, normalise, shares
from .rollout import Rollout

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
    optimise = partial(_optimise, agent, shuffled, lr)
    copies = network.pack(agent.multiplicity, np.concatenate)
    whole = partial(optimise, inputs, None, copies)
    if pays_off(agent):
        focus = Focus.on(agent, inputs)
        focused = partial(_optimise_focused, optimise, focus, copies, lr)
        params, moments, losses = jax.lax.cond(focus.fits, focused, whole, *state[:2])
    else:
        params, moments, losses = whole(*state[:2])
    metrics = dict(zip(LOSSES, losses.mean(0), strict=True)) | state.memory
    if probe is not None:
        metrics |= ratio_statistics(samples, agent.cer.ratio_cap)
        metrics |= gradient_probes(agent, state.params, inputs, samples, probe)
    return state._replace(params=params, moments=moments), metrics


def _optimise(
    agent: Agent,
    samples: Samples,
    lr: jax.Array,
    inputs: Inputs,
    focus: Focus | None,
    copies: Packed,
    params: Packed,
    moments: Moments,
) -> tuple[Packed, Moments, jax.Array]:
    """One optimiser step for each minibatch of samples [minibatch, sample]."""
    seldom = pays_off(agent) and focus is None
    rows, forwards = plan(agent, inputs, samples.row, samples.valid, seldom=seldom)
    gradients = [partial(_gradient, agent, focus, forward) for forward in forwards]
    max_norm = agent.training.max_grad_norm

    def step(carry: Any, data: tuple[Minibatch, Rows]) -> tuple[Any, jax.Array]:
        (params, moments), (minibatch, rows) = carry, data
        gradient, losses = jax.lax.switch(rows.size, gradients, params, minibatch, rows)
        return descend(params, moments, gradient, copies, lr, max_norm), losses

    data = (minibatches(agent, samples), rows)
    (params, moments), losses = jax.lax.scan(step, (params, moments), data)
    return params, moments, losses


def _optimise_focused(
    optimise: Any, focus: Focus, copies: Packed, lr: jax.Array, params: Packed, moments: Moments
) -> tuple[Packed, Moments, jax.Array]:
    """Optimise the sparse rows that occur, and let the others coast."""
    count, mu, nu = moments
    part = [x._replace(sparse=focus.take(x.sparse)) for x in (copies, params, mu, nu)]
    moved, (after, *trained), losses = optimise(
        focus.inputs, focus, *part[:2], Moments(count, *part[2:])
    )
    idle = coast(
        params.sparse, Moments(count, mu.sparse, nu.sparse), copies.sparse, lr, len(losses)
    )
    params, mu, nu = (
        new._replace(sparse=focus.put(table, new.sparse))
        for table, new in zip(idle, (moved, *trained), strict=True)
    )
    return params, Moments(after, mu, nu), losses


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
    agent: Agent,
    focus: Focus | None,
    forward: Forward,
    params: Packed,
    minibatch: Minibatch,
    rows: Rows,
) -> tuple[Packed, jax.Array]:
    def objective(networks: Networks) -> tuple[jax.Array, jax.Array]:
        outputs = forward(focus.narrow(networks) if focus else networks, rows)
        return loss(agent, Outputs.of(outputs), minibatch)

    gradient, losses = jax.grad(objective, has_aux=True)(agent.networks(params))
    return network.pack(gradient, jnp.concatenate), losses


def loss(agent: Agent, outputs: Outputs, batch: Minibatch) -> tuple[jax.Array, jax.Array]:
    """The total loss, and the terms that LOSSES names."""
    training = agent.training
    logits = agent.actions.restrict(outputs.logits, batch.action_mask)
    log_ratio = agent.actions.log_prob(logits, batch.action) - batch.old_log_prob
    log_ratio = jnp.where(batch.actor_share > 0, log_ratio, 0)
    surrogate, scale = clipped_surrogate(log_ratio, batch.advantage, training.clip)
    actor = -batch.actor_share * surrogate
    critic = batch.critic_share * agent.learner.critic_loss(outputs.critic, batch.targets)
    entropy = batch.actor_share * agent.actions.entropy(logits)
    total = actor + scale * (training.value_weight * critic - training.entropy_weight * entropy)
    ratio = batch.actor_share * jnp.exp(jnp.minimum(log_ratio, MAX_LOG_RATIO))
    return total.sum(), jnp.stack([total, actor, critic, entropy, ratio]).sum(1)
