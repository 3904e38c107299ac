"""`Networks` for an Mlp with large minibatches on the CPU: the same sums, in a faster layout.

A weight's gradient sums over samples. If samples are rows, XLA first transposes the activations,
which takes as long as the product itself. So here samples are columns.
"""

from typing import Any

import jax

from ..learners.protocol import Agent
from .plain import InputTable, Networks, Outputs, Weights

_LARGE_MINIBATCH = 512  # samples; with fewer, calls to XLA's libraries cost more than they save


def is_large(agent: Agent) -> bool:
    steps, envs = agent.rollout_shape
    return steps * envs >= _LARGE_MINIBATCH * agent.training.minibatches


class DenseNetworks(Networks):
    has_large_products = True

    def apply_minibatch(self, weights: Weights, table: InputTable, rows: jax.Array) -> Outputs:
        inputs = table.at(rows)

        def output(name: str) -> jax.Array:
            x, mlp = _transposed(self.vector(name, *inputs)), self.modules[name]
            for number in range(len(mlp.hidden) + 1):
                layer = weights[name][f"Dense_{number}"]
                x = _product(layer["kernel"], mlp.activation(x) if number else x)
                x += layer["bias"][:, None]
            return x.T

        return {name: output(name) for name in weights}


def _transposed(matrix: jax.Array) -> jax.Array:
    """Without the barrier, XLA would fold this into a product, whose kernel is then slower."""
    return jax.lax.optimization_barrier(matrix.T)


@jax.custom_vjp
def _product(kernel: jax.Array, x: jax.Array) -> jax.Array:
    """From a kernel [input, output] and x [input, sample] to [output, sample]."""
    return _transposed(kernel) @ x


def _backward(given: Any, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    kernel, x = given
    return x @ gradient.T, kernel @ gradient


_product.defvjp(lambda *given: (_product(*given), given), _backward)
