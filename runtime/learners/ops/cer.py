"""Counterfactual experience replay: a rollout replayed from every monitor state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ....spec.settings import Cer
from ...envs.monitor import Monitor
from ..protocol import Trajectory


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


def factual_stream(monitor: Monitor, trajectory: Trajectory) -> Streams:
    """The trajectory as it happened, as the only stream."""
    successor, last = trajectory.next_inputs.monitor_state, trajectory.last_inputs.monitor_state
    states = jnp.concatenate([trajectory.inputs.monitor_state, last[None]])
    every = jnp.ones_like(trajectory.done)
    return Streams(*(x[:, None] for x in (states, successor, trajectory.reward, every, every)))


def relabel(monitor: Monitor, trajectory: Trajectory) -> Streams:
    """The factual stream, then one per state, which restarts in that state after every episode."""
    factual = factual_stream(monitor, trajectory)
    shape = (monitor.num_states, trajectory.done.shape[1])
    start = jnp.broadcast_to(jnp.arange(monitor.num_states)[:, None], shape)

    def advance(state: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        letter, done = step
        return jnp.where(done, start, monitor.step(state, letter)), state

    last, states = jax.lax.scan(advance, start, (trajectory.letter, trajectory.done))
    successor = monitor.step(states, trajectory.letter[:, None])
    reward = monitor.reward(successor, trajectory.done[:, None])
    states = jnp.concatenate([states, last[None]])
    # Equal states give equal rewards, and two synthetic streams differ in their first state.
    valid = jnp.broadcast_to((states != factual.monitor).any(0), reward.shape)
    synthetic = Streams(states, successor, reward, valid, jnp.zeros_like(valid))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), factual, synthetic)


def importance_ratios(log_ratio: jax.Array, cer: Cer) -> tuple[jax.Array, jax.Array]:
    """V-trace's rho and c, which are 1 unless the update mode is `corrected`."""
    if cer.update_mode != "corrected":
        return jnp.ones(log_ratio.shape), jnp.ones(log_ratio.shape)
    return capped(log_ratio, cer.ratio_cap), capped(log_ratio, cer.trace_cap)


def capped(log_ratio: jax.Array, cap: float) -> jax.Array:
    return jnp.exp(jnp.minimum(log_ratio, jnp.log(cap)))
