"""A table in place of a network, as the paper's Q-learning has."""

import flax.linen as nn
import jax
import jax.numpy as jnp

CELLS = 108


class Table(nn.Module):
    """One row for each cell and monitor state, both of which the input has one-hot."""

    outputs: int
    start: float = 2.0  # above every true value, so that untried actions look best

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        cell, state = x[:, :CELLS], x[:, CELLS:]
        shape = (CELLS, state.shape[1], self.outputs)
        table = self.param("table", nn.initializers.constant(self.start), shape)
        return jnp.einsum("bc,bs,csa->ba", cell, state, table)
