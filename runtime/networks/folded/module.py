"""MLPs that read the same Features, and share the work of their first layer."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from ...envs.features import Features
from ...trees import lookup
from ..modules import Activation, Mlp

FIRST = "first"  # the parameters of the first layers, beside those of each network's later ones

_VECTORISED_TERMS = 20


class FoldedMlp(nn.Module):
    """Its parameters come from `weights.fold`.

    The first layers lie side by side, in equal blocks of columns. They have rows for the `dense`
    features, for the `sparse` ones, and for the `monitor` state followed by the bias.
    """

    sizes: Sequence[tuple[str, int]]  # each network's name and number of outputs
    hidden: Sequence[int]
    activation: Activation

    @nn.compact
    def __call__(self, features: Features, monitor: jax.Array) -> dict[str, jax.Array]:
        """Leading axes broadcast, so one observation can meet several monitor states cheaply."""
        first = self.get_variable("params", FIRST)
        hidden = jnp.matmul(features.dense, first["dense"], precision="highest")
        if features.slot.shape[-1]:
            hidden += _sum_rows(first["sparse"], features.slot, features.value)
        with_bias = jnp.concatenate([monitor, jnp.ones((*monitor.shape[:-1], 1))], -1)
        hidden += jnp.matmul(with_bias, first["monitor"], precision="highest")
        blocks = jnp.split(hidden, len(self.sizes), -1)
        return {
            name: Mlp(size, self.hidden[1:], 1, self.activation, name=name)(self.activation(block))
            for (name, size), block in zip(self.sizes, blocks, strict=True)
        }


def _weighted_rows(table: jax.Array, slot: jax.Array, value: jax.Array) -> jax.Array:
    return (lookup(table, slot) * value[..., None]).sum(-2)


@jax.custom_jvp
def _sum_rows(table: jax.Array, slot: jax.Array, value: jax.Array) -> jax.Array:
    """`_weighted_rows` in short sums, which XLA vectorises; its gradient stays one scatter."""
    spans = [slice(i, i + _VECTORISED_TERMS) for i in range(0, slot.shape[-1], _VECTORISED_TERMS)]
    parts = [_weighted_rows(table, slot[..., span], value[..., span]) for span in spans]
    return sum(parts[1:], parts[0])


_sum_rows.defjvps(
    lambda change, _, __, slot, value: _weighted_rows(change, slot, value), None, None
)
