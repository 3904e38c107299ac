"""Action distributions, as functions of a network's output."""

from dataclasses import dataclass
from itertools import accumulate
from math import prod

import jax
import jax.numpy as jnp

_FORBIDDEN = -1e9  # finite, so that 0 * log 0 stays 0 in the entropy and its gradient


@dataclass(frozen=True)
class Categoricals:
    """Independent choices, whose logits, masks and noise lie side by side on the last axis.

    An action holds one index per choice on its last axis.
    """

    sizes: tuple[int, ...]

    @property
    def width(self) -> int:
        return sum(self.sizes)

    @property
    def joint_size(self) -> int:
        return prod(self.sizes)

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.gumbel(key, (*shape, self.width))

    def restrict(self, logits: jax.Array, mask: jax.Array | None) -> jax.Array:
        return logits if mask is None else jnp.where(mask, logits, _FORBIDDEN)

    def sample(self, logits: jax.Array, noise: jax.Array) -> jax.Array:
        return jnp.stack([part.argmax(-1) for part in self._split(logits + noise)], -1)

    def log_probs(self, logits: jax.Array) -> list[jax.Array]:
        return [jax.nn.log_softmax(part) for part in self._split(logits)]

    def log_prob(self, logits: jax.Array, action: jax.Array) -> jax.Array:
        parts = self.log_probs(logits)
        return jnp.stack([pick(part, action[..., i]) for i, part in enumerate(parts)]).sum(0)

    def entropy(self, logits: jax.Array) -> jax.Array:
        log_probs = jnp.concatenate(self.log_probs(logits), -1)
        return -(jnp.exp(log_probs) * log_probs).sum(-1)

    def probs(self, logits: jax.Array) -> jax.Array:
        return jnp.exp(jnp.concatenate(self.log_probs(logits), -1))

    def joint_probs(self, logits: jax.Array) -> jax.Array:
        """The probability of every combination of choices, ordered as by `joint_index`."""
        joint, *rest = self.log_probs(logits)
        for part in rest:
            joint = (part[..., :, None] + joint[..., None, :]).reshape(*joint.shape[:-1], -1)
        return jnp.exp(joint)

    def joint_index(self, action: jax.Array) -> jax.Array:
        """Mixed radix, the first choice fastest."""
        strides = [prod(self.sizes[:i]) for i in range(len(self.sizes))]
        return (action * jnp.array(strides, jnp.int32)).sum(-1)

    def _split(self, values: jax.Array) -> list[jax.Array]:
        return jnp.split(values, list(accumulate(self.sizes[:-1])), -1)


def pick(values: jax.Array, index: jax.Array) -> jax.Array:
    """values[..., index], in a form whose gradient needs no scatter."""
    return jnp.where(jnp.arange(values.shape[-1]) == index[..., None], values, 0).sum(-1)
