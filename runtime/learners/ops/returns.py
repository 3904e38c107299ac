"""Advantages and value targets. Time is the first axis."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..protocol import Trajectory


class Boundaries(NamedTuple):
    """What the ends of episodes do to a return, per step."""

    discount: jax.Array  # of the next value: gamma, or 0 after a termination
    continues: jax.Array  # whether the next step belongs to the same episode


def boundaries(terminated: jax.Array, truncated: jax.Array, gamma: float) -> Boundaries:
    """Either end stops the trace, but a truncation still bootstraps from the next value."""
    return Boundaries(gamma * ~terminated, ~(terminated | truncated))


def gae(
    trajectory: Trajectory, value: jax.Array, next_value: jax.Array, gamma: float, lambda_: float
) -> jax.Array:
    """Generalised advantage estimates (Schulman et al., 2016), [step, environment].

    `value` and `next_value` are the critic's at `inputs` and at `next_inputs`. Adding `value` to
    the result gives the critic's target.
    """
    bounds = boundaries(trajectory.terminated, trajectory.truncated, gamma)
    td_error = trajectory.reward + bounds.discount * next_value - value
    return lambda_vtrace(td_error, bounds, lambda_)[0]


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


def running_totals(
    before: jax.Array, values: jax.Array, length: jax.Array, decay: float = 1.0
) -> jax.Array:
    """Per step, the sum of its episode's values so far, each step's times `decay` at the next.

    `before` is the last row of the previous rollout's result, and `length` is the trajectory's.
    """

    def add(total: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        total = jnp.where(step[1] == 1, 0, decay * total) + step[0]
        return total, total

    return jax.lax.scan(add, before, (values, length))[1]
