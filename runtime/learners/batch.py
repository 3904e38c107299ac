"""From a rollout to training samples: streams, importance ratios, masks and targets."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..envs.wrappers.shaping import shaping_reward
from ..networks.folded.inputs import Inputs, catalogue
from .agent import Agent, AgentState
from .learner import Experience, Outputs
from .ops.cer import factual_stream, relabel
from .ops.returns import boundaries
from .rollout import Rollout


class Samples(NamedTuple):
    """One entry per step, stream and environment. All stay fixed throughout the update."""

    row: jax.Array  # of the network's input
    action: jax.Array
    action_mask: jax.Array | None
    old_log_prob: jax.Array
    log_ratio: jax.Array  # of the action's probability here to that under which it was taken
    weight: jax.Array  # of the clipped surrogate
    advantage: jax.Array
    targets: Any
    valid: jax.Array  # trains the critic
    actor: jax.Array  # trains the actor
    factual: jax.Array


def capped(log_ratio: jax.Array, cap: float) -> jax.Array:
    return jnp.exp(jnp.minimum(log_ratio, jnp.log(cap)))


def prepare(agent: Agent, state: AgentState, rollout: Rollout) -> tuple[Inputs, Samples]:
    cer, gamma = agent.cer, agent.training.gamma
    streams = (relabel if cer.enabled else factual_stream)(agent.monitor, rollout)
    shape, monitor = streams.reward.shape, streams.monitor[:-1]
    inputs, rows, now, after = _look(agent, state, rollout, streams.monitor, streams.successor)

    def per_stream(values: jax.Array) -> jax.Array:
        return jnp.broadcast_to(values[:, None], (*shape, *values.shape[2:]))

    action, behaviour = per_stream(rollout.action), per_stream(rollout.log_prob)
    old_log_prob = behaviour
    if cer.enabled:
        # Where a stream agrees with the facts its ratio is exactly 1, free of rounding.
        agrees = monitor == rollout.monitor[:, None]
        old_log_prob = jnp.where(agrees, behaviour, agent.actions.log_prob(now.logits, action))
    log_ratio = old_log_prob - behaviour
    rho = trace = jnp.ones(shape)
    if cer.update_mode == "corrected":
        rho, trace = capped(log_ratio, cer.ratio_cap), capped(log_ratio, cer.trace_cap)

    terminated, truncated = rollout.terminated[:, None], rollout.truncated[:, None]
    reward, done = streams.reward, terminated | truncated
    if state.potential is not None:
        reward += shaping_reward(state.potential, monitor, streams.successor, done, gamma)
    bounds = boundaries(
        terminated, truncated, gamma, bootstrap_truncation=agent.bootstrap_truncation
    )
    others, cost = jax.tree.map(per_stream, (rollout.other_actions, rollout.cost))
    experience = Experience(now, after, action, others, reward, cost, bounds, rho, trace)
    advantage, targets = agent.learner.targets(experience, state.memory)
    samples = Samples(
        row=rows,
        action=action,
        action_mask=jax.tree.map(per_stream, rollout.mask),
        old_log_prob=old_log_prob,
        log_ratio=log_ratio,
        weight=rho,
        advantage=advantage,
        targets=targets,
        valid=streams.valid,
        actor=streams.factual if cer.update_mode == "critic_only" else streams.valid,
        factual=streams.factual,
    )
    return inputs, jax.tree.map(lambda leaf: leaf.reshape(rows.size, *leaf.shape[3:]), samples)


def _look(
    agent: Agent, state: AgentState, rollout: Rollout, monitor: jax.Array, successor: jax.Array
) -> tuple[Inputs, jax.Array, Outputs, Outputs]:
    """The inputs, each sample's row, and the networks' outputs before and after each step."""
    steps, mask = len(successor), None
    later = jax.tree.map(lambda leaf: leaf[None], rollout.last_observation)
    if agent.bootstrap_truncation:
        later, monitor = rollout.final_observation, jnp.concatenate([monitor[:-1], successor])
    observations = jax.tree.map(lambda *parts: jnp.concatenate(parts), rollout.observation, later)
    inputs, number = catalogue(agent, observations)
    rows = number[:, None] * agent.monitor.num_states + monitor
    outputs = Outputs.of(inputs.outputs_of_many(agent.networks(state.params), rows))
    if rollout.mask is not None and rollout.last_mask is not None:
        mask = jnp.concatenate([rollout.mask, rollout.last_mask[None]])[:, None]

    def part(span: slice) -> Outputs:
        allowed = None if mask is None else mask[span]
        others = None if rollout.other_masks is None else rollout.other_masks[span, None]
        logits = agent.actions.restrict(outputs.logits[span], allowed)
        return Outputs(logits, outputs.critic[span], others)

    return inputs, rows[:steps], part(slice(steps)), part(slice(-steps, None))
