"""Advantages and value targets. Time is the first axis."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Boundaries(NamedTuple):
    discount: jax.Array  # of the next value: gamma, or 0 where the step does not bootstrap
    continues: jax.Array  # whether the next step belongs to the same episode


def boundaries(
    terminated: jax.Array, truncated: jax.Array, gamma: float, *, bootstrap_truncation: bool
) -> Boundaries:
    """A temporal objective is settled at the horizon, so its truncations do not bootstrap."""
    done = terminated | truncated
    return Boundaries(gamma * ~(terminated if bootstrap_truncation else done), ~done)


def lambda_vtrace(
    td_error: jax.Array,
    bounds: Boundaries,
    lambda_: float,
    rho: jax.Array | float = 1.0,
    trace: jax.Array | float = 1.0,
) -> tuple[jax.Array, jax.Array]:
    """The advantage, and the value target minus the value (Espeholt et al., 2018).

    `rho` and `trace` are the capped importance ratios. With both at 1 this is GAE. The advantage
    leaves out the current action's ratio, which the actor's loss applies outside PPO's clipping.
    """
    decay = jnp.broadcast_to(bounds.discount * bounds.continues * lambda_, td_error.shape)

    def back(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return step[0] + step[1] * later, later

    steps = (rho * td_error, decay * trace)
    _, later = jax.lax.scan(back, jnp.zeros_like(td_error[0]), steps, reverse=True)
    return td_error + decay * later, steps[0] + steps[1] * later


def episode_totals(
    partial: jax.Array, values: jax.Array, done: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Undiscounted sums that carry over between rollouts.

    Returns what is left unfinished, and per step the total of the episode that ends there, or 0.
    """

    def add(total: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        total += step[0]
        return jnp.where(step[1], 0, total), jnp.where(step[1], total, 0)

    return jax.lax.scan(add, partial, (values, done))
