"""Counterfactual experience replay: a rollout replayed from every monitor state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ...envs.wrappers.monitor import Monitor
from ..rollout import Rollout


class Streams(NamedTuple):
    """Arrays are [step, stream, environment]; stream 0 is the factual one.

    A stream stays on its environment's axis, so it keeps that environment's actions and behaviour
    probabilities. One that repeats the factual stream stays in place as padding.
    """

    monitor: jax.Array  # one step longer: it ends with the state at the last observation
    successor: jax.Array  # the state that each step led to, before any restart
    reward: jax.Array
    valid: jax.Array
    factual: jax.Array


def factual_stream(monitor: Monitor, rollout: Rollout) -> Streams:
    successor = monitor.step(rollout.monitor, rollout.labels)
    last = jnp.where(rollout.done[-1], 0, successor[-1])
    states = jnp.concatenate([rollout.monitor, last[None]])
    every = jnp.ones_like(rollout.done)
    return Streams(*(x[:, None] for x in (states, successor, rollout.reward, every, every)))


def relabel(monitor: Monitor, rollout: Rollout) -> Streams:
    """The factual stream, then one per state, which restarts in that state after every episode."""
    factual = factual_stream(monitor, rollout)
    shape = (monitor.num_states, rollout.done.shape[1])
    start = jnp.broadcast_to(jnp.arange(monitor.num_states)[:, None], shape)

    def advance(state: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        letter, done = step
        return jnp.where(done, start, monitor.step(state, letter)), state

    last, states = jax.lax.scan(advance, start, (rollout.labels, rollout.done))
    successor = monitor.step(states, rollout.labels[:, None])
    reward = (rollout.done[:, None] & monitor.accepts(successor)).astype(jnp.float32)
    states = jnp.concatenate([states, last[None]])
    # Equal states give equal rewards, and two synthetic streams differ in their first state.
    valid = jnp.broadcast_to((states != factual.monitor).any(0), reward.shape)
    synthetic = Streams(states, successor, reward, valid, jnp.zeros_like(valid))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), factual, synthetic)
