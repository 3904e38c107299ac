"""Reward-machine potential shaping (Toro Icarte et al., JAIR 2022, section 4.4)."""

import jax
import jax.numpy as jnp
import numpy as np

from .monitor import Monitor, lookup


def potentials(monitor: Monitor, discount: float) -> np.ndarray:
    """-discount**(d - 1) at distance d from acceptance; 0 in accepting and dead states."""
    values = np.zeros(monitor.num_states, np.float32)
    reached, distance = monitor.accepting.copy(), 1
    while (frontier := reached[monitor.transitions].any(1) & ~reached).any():
        values[frontier] = -(discount ** (distance - 1))
        reached |= frontier
        distance += 1
    return values


def shaping_reward(
    potential: jax.Array, state: jax.Array, successor: jax.Array, done: jax.Array, gamma: float
) -> jax.Array:
    """An episode's last potential is 0, so the discounted sum is the same for every trace."""
    return gamma * jnp.where(done, 0, lookup(potential, successor)) - lookup(potential, state)
