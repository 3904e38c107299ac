"""`Networks` for an Mlp with large minibatches on the CPU: the same sums, in a faster layout.

A weight's gradient sums over samples. If samples are rows, XLA first transposes the activations,
which takes as long as the product itself. So here samples are columns.
"""

import math
from collections.abc import Mapping
from typing import Any

import jax

from ..learners.protocol import Agent
from ..training.program import Workload
from .plain import InputTable, Networks, Outputs, Weights

_SMALLEST_MINIBATCH = 64  # samples; with fewer, calls to XLA's libraries cost more than they save
_LARGE_MINIBATCH = 512  # from here on, the products leave little time to anything else


def _minibatch(agent: Agent) -> int:
    return math.prod(agent.rollout_shape) // agent.training.minibatches


def suits_matrix_library(agent: Agent) -> bool:
    return _minibatch(agent) >= _SMALLEST_MINIBATCH


class DenseNetworks(Networks):
    def __init__(self, agent: Agent, sizes: Mapping[str, int]) -> None:
        super().__init__(agent, sizes)
        self.workload = Workload(products=True, small_loops=_minibatch(agent) >= _LARGE_MINIBATCH)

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
