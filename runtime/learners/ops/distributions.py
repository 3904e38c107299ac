"""Action distributions, as functions of a network's output."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import e, log, pi, prod
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm

_LOG_STD_RANGE = (-5.0, 2.0)
_FORBIDDEN = -1e9  # finite, so that 0 * log 0 stays 0 in the entropy and its gradient


@dataclass(frozen=True)
class Categoricals:
    """Independent choices, whose logits, masks and noise lie side by side on the last axis.

    An action holds one index per choice on its last axis.
    """

    sizes: tuple[int, ...]

    @property
    def width(self) -> int:
        """The number of logits."""
        return sum(self.sizes)

    @property
    def length(self) -> int:
        """The number of entries in an action."""
        return len(self.sizes)

    @property
    def is_continuous(self) -> bool:
        """Whether an action holds real numbers."""
        return self.length > len(self.sizes)

    @property
    def joint_size(self) -> int:
        return prod(self.sizes)

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """Gumbel noise for `sample`, [*shape, width]."""
        return jax.random.gumbel(key, (*shape, self.width))

    def mask_logits(self, logits: jax.Array, mask: jax.Array | None) -> jax.Array:
        return logits if mask is None else jnp.where(mask, logits, _FORBIDDEN)

    def sample(self, logits: jax.Array, noise: jax.Array) -> jax.Array:
        """An action [..., choice], by the Gumbel-max trick."""
        return self.greedy(logits + noise)

    def greedy(self, scores: jax.Array) -> jax.Array:
        """The action [..., choice] with the highest scores. Of equal ones it takes the first."""
        return jnp.stack([part.argmax(-1) for part in self._split(scores)], -1)

    def epsilon_greedy(self, scores: jax.Array, allowed: jax.Array, epsilon: Any) -> jax.Array:
        """The logits of making each choice greedily, but uniformly with probability `epsilon`."""
        parts = []
        for own, may in zip(self._split(scores), self._split(allowed), strict=True):
            best = jnp.where(may, own, -jnp.inf).argmax(-1, keepdims=True)
            uniform = may / jnp.maximum(may.sum(-1, keepdims=True), 1)
            parts.append((1 - epsilon) * (jnp.arange(own.shape[-1]) == best) + epsilon * uniform)
        rest = scores[..., sum(self.sizes) :]  # the parameters of any Gaussians
        logits = [jnp.maximum(jnp.log(part), _FORBIDDEN) for part in parts]
        return jnp.concatenate([*logits, rest], -1)

    def total(self, scores: jax.Array, action: jax.Array) -> jax.Array:
        """The sum of the scores [..., width] of an action's choices."""
        return _picked_sum(self._split(scores), action)

    def log_probs(self, logits: jax.Array) -> list[jax.Array]:
        return [jax.nn.log_softmax(part) for part in self._split(logits)]

    def log_prob(self, logits: jax.Array, action: jax.Array) -> jax.Array:
        """From logits [..., width] and an action [..., choice] to its log-probability [...]."""
        return _picked_sum(self.log_probs(logits), action)

    def entropy(self, logits: jax.Array) -> jax.Array:
        log_probs = jnp.concatenate(self.log_probs(logits), -1)
        return -(jnp.exp(log_probs) * log_probs).sum(-1)

    def overshoot(self, logits: jax.Array) -> Any:
        """The squared distance by which the means of continuous actions pass their bounds."""
        return 0

    def probs(self, logits: jax.Array) -> jax.Array:
        return jnp.exp(jnp.concatenate(self.log_probs(logits), -1))

    def allows(self, action: jax.Array, mask: jax.Array | None) -> jax.Array:
        """Whether each of one action's indices is in range and is not masked out."""
        parts = self._split(jnp.ones(sum(self.sizes), bool) if mask is None else mask != 0)
        return jnp.stack([pick(part, action[i]) > 0 for i, part in enumerate(parts)]).all()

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
        return jnp.split(values, list(accumulate(self.sizes)), -1)[:-1]


@dataclass(frozen=True)
class Augmented(Categoricals):
    """Any choices, then unclipped Gaussians, whose means and log deviations follow the logits.

    An action holds the indices as floats, then the raw draws, so it is stored exactly as taken.
    """

    gaussians: int
    # The draws beyond which each is clipped on its way to the environment, if any is.
    bounds: tuple[tuple[float, ...], tuple[float, ...]] | None = None

    @property
    def choices(self) -> Categoricals:
        return Categoricals(self.sizes)

    @property
    def width(self) -> int:
        return self.choices.width + 2 * self.gaussians

    @property
    def length(self) -> int:
        return len(self.sizes) + self.gaussians

    def gaussian(self, outputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean, log_std = jnp.split(outputs[..., self.choices.width :], 2, -1)
        return mean, jnp.clip(log_std, *_LOG_STD_RANGE)

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        first, second = jax.random.split(key)
        normal = jax.random.normal(second, (*shape, self.gaussians))
        return jnp.concatenate([self.choices.noise(first, shape), normal], -1)

    def mask_logits(self, logits: jax.Array, mask: jax.Array | None) -> jax.Array:
        choices, rest = jnp.split(logits, [self.choices.width], -1)
        return jnp.concatenate([self.choices.mask_logits(choices, mask), rest], -1)

    def sample(self, logits: jax.Array, noise: jax.Array) -> jax.Array:
        (mean, log_std), cut = self.gaussian(logits), self.choices.width
        indices = [self.greedy(logits[..., :cut] + noise[..., :cut])] if self.sizes else []
        return jnp.concatenate([*indices, mean + jnp.exp(log_std) * noise[..., cut:]], -1)

    def log_prob(self, logits: jax.Array, action: jax.Array) -> jax.Array:
        mean, log_std = self.gaussian(logits)
        density = norm.logpdf(action[..., len(self.sizes) :], mean, jnp.exp(log_std))
        return (super().log_prob(logits, action) if self.sizes else 0) + density.sum(-1)

    def entropy(self, logits: jax.Array) -> jax.Array:
        spread = (self.gaussian(logits)[1] + log(2 * pi * e) / 2).sum(-1)
        return (super().entropy(logits) if self.sizes else 0) + spread

    def overshoot(self, logits: jax.Array) -> Any:
        if self.bounds is None:
            return 0
        mean, (low, high) = self.gaussian(logits)[0], jnp.array(self.bounds)
        return ((mean - mean.clip(low, high)) ** 2).sum(-1)

    def allows(self, action: jax.Array, mask: jax.Array | None) -> jax.Array:
        return jnp.isfinite(action).all() & (super().allows(action, mask) if self.sizes else True)


def distribution(sizes: tuple[int, ...], gaussians: int = 0, bounds: Any = None) -> Categoricals:
    return Augmented(sizes, gaussians, bounds) if gaussians else Categoricals(sizes)


def pick(values: jax.Array, index: jax.Array) -> jax.Array:
    """values[..., index], in a form whose gradient needs no scatter."""
    return jnp.where(jnp.arange(values.shape[-1]) == index[..., None], values, 0).sum(-1)


def _picked_sum(parts: Sequence[jax.Array], action: jax.Array) -> jax.Array:
    """The sum over choices of each part's entry at the action's index."""
    return jnp.stack([pick(part, action[..., i]) for i, part in enumerate(parts)]).sum(0)
