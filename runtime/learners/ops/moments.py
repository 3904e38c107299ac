"""Running means and variances, merged batch by batch (Chan et al., 1979)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_SMALLEST_DEVIATION = 1e-8


class Moments(NamedTuple):
    """Of all samples so far. Before the first, the mean and the variance are 0."""

    count: Any
    mean: Any
    variance: Any

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> "Moments":
        return cls(np.float32(0), np.zeros(shape, np.float32), np.zeros(shape, np.float32))

    @property
    def deviation(self) -> jax.Array:
        """The standard deviation, kept above 0 so that it can be divided by."""
        return jnp.maximum(jnp.sqrt(self.variance), _SMALLEST_DEVIATION)

    def add(self, samples: jax.Array, counted: jax.Array | None = None) -> "Moments":
        """With these samples [sample, ...] too, or with those of them that are `counted`."""
        size = len(samples) if counted is None else counted.sum()
        shifted = samples - samples[0]  # in float32, sums of large values would round
        offset = shifted.mean(0, where=counted)
        variance = ((shifted - offset) ** 2).mean(0, where=counted)
        gap, share = samples[0] + offset - self.mean, size / (self.count + size)
        variance = (1 - share) * (self.variance + share * gap * gap) + share * variance
        return Moments(self.count + size, self.mean + share * gap, variance)
