"""PPO's clipped losses (Schulman et al., 2017), and means over masked samples."""

import jax
import jax.numpy as jnp

MAX_LOG_RATIO = 25.0  # leaves float32 room for the gradient's square


def shares(mask: jax.Array) -> jax.Array:
    """Weights that turn a sum over the last axis into the mean of the masked samples."""
    return mask / jnp.maximum(mask.sum(-1, keepdims=True), 1)


def normalise(advantage: jax.Array, mask: jax.Array) -> jax.Array:
    """Standardise along the last axis. Masked-out samples give 0, whatever they hold."""
    share = shares(mask)
    mean = (share * jnp.where(mask, advantage, 0)).sum(-1, keepdims=True)
    centred = jnp.where(mask, advantage - mean, 0)
    return centred / jnp.sqrt((share * centred**2).sum(-1, keepdims=True) + 1e-8)


def clipped_surrogate(
    log_ratio: jax.Array, advantage: jax.Array, clip: float
) -> tuple[jax.Array, jax.Array]:
    """min(w A, clip(w) A) times a scale, and that scale, which is 1 unless some w is enormous.

    Clipping comes before the exponential, so that no discarded ratio overflows. Nothing clips w
    where A is negative, so there the whole minibatch is scaled down. Its gradient is still far
    above any limit on the norm, and clipping that norm undoes the scale.
    """
    floor = jnp.log1p(-jnp.minimum(clip, 1))
    gain, loss = jnp.minimum(log_ratio, jnp.log1p(clip)), jnp.maximum(log_ratio, floor)
    exponent = jnp.where(advantage >= 0, gain, loss)
    shift = jax.lax.stop_gradient(jnp.maximum(exponent.max() - MAX_LOG_RATIO, 0))
    return jnp.exp(exponent - shift) * advantage, jnp.exp(-shift)


def clipped_value_loss(
    value: jax.Array, old_value: jax.Array, target: jax.Array, clip: float
) -> jax.Array:
    """Half the squared error, with nothing gained by moving further than `clip` from the old."""
    clipped = old_value + jnp.clip(value - old_value, -clip, clip)
    return 0.5 * jnp.maximum((value - target) ** 2, (clipped - target) ** 2)
