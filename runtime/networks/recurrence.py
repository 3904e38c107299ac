"""A GRU's steps through a sequence (Cho et al., 2014), with a backward pass that suits the CPU.

JAX's own would add to the kernel's gradient at every step. Here one product does that at the end.
The three gates are separate arrays, since XLA does not vectorise work on slices of a row.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

Gates = list[jax.Array]  # reset, keep and candidate

_times = partial(jnp.matmul, precision="highest")
# This keeps XLA from folding a transposition into a product, whose kernel is then slower, and from
# recomputing an array for each product that reads it.
_once = jax.lax.optimization_barrier


def _kernel_gradient(x: jax.Array, d_output: jax.Array) -> jax.Array:
    """Here and below, `d_y` is the loss's gradient with respect to y."""
    return _times(_once(jax.lax.collapse(x, 0, -1).T), jax.lax.collapse(d_output, 0, -1))


@jax.custom_vjp
def product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`x @ kernel`, for x [step, batch, input]."""
    return _times(x, kernel)


product.defvjp(
    lambda x, kernel: (_times(x, kernel), (x, kernel)),
    lambda kept, d_output: (_times(d_output, kept[1].T), _kernel_gradient(kept[0], d_output)),
)


def _cell(memory: jax.Array, given: Gates, recalled: Gates) -> jax.Array:
    reset, keep = (jax.nn.sigmoid(given[gate] + recalled[gate]) for gate in (0, 1))
    return keep * memory + (1 - keep) * jnp.tanh(given[2] + reset * recalled[2])


def _forward(
    kernels: Gates, bias: jax.Array, memory: jax.Array, given: Gates, first: jax.Array
) -> tuple[jax.Array, Any]:
    def step(memory: jax.Array, now: Any) -> Any:
        given, first = now
        memory = jnp.where(first[:, None], 0, memory)
        recalled = [_times(memory, kernel) for kernel in kernels]
        recalled[2] += bias
        memory = _cell(memory, given, recalled)
        return memory, (memory, recalled)

    _, (memories, recalled) = jax.lax.scan(step, memory, (given, first))
    before = jnp.where(first[..., None], 0, jnp.concatenate([memory[None], memories[:-1]]))
    return memories, (kernels, before, given, recalled, first)


def _backward(kept: Any, d_memories: jax.Array) -> tuple[Any, ...]:
    kernels, before, given, recalled, first = kept
    transposed = _once([kernel.T for kernel in kernels])

    def step(d_later: jax.Array, now: Any) -> Any:
        *arguments, first, d_now = now
        d_memory, d_given, d_recalled = jax.vjp(_cell, *arguments)[1](d_later + d_now)
        d_candidate, d_recalled = _once((d_given[2], d_recalled))
        d_memory += sum(map(_times, d_recalled, transposed))
        return jnp.where(first[:, None], 0, d_memory), (d_candidate, d_recalled)

    steps = before, given, recalled, first, d_memories
    d_memory, (d_candidate, d_recalled) = jax.lax.scan(
        step, jnp.zeros_like(before[0]), steps, reverse=True
    )
    d_kernels = [_kernel_gradient(before, each) for each in d_recalled]
    d_given = [*d_recalled[:2], d_candidate]  # the first two gates add both their inputs
    return d_kernels, d_recalled[2].sum((0, 1)), d_memory, d_given, None


@jax.custom_vjp
def recur(
    kernels: Gates, bias: jax.Array, memory: jax.Array, given: Gates, first: jax.Array
) -> jax.Array:
    """The memory after each step, [step, batch, width]. `given` is each gate's input."""
    return _forward(kernels, bias, memory, given, first)[0]


recur.defvjp(_forward, _backward)
