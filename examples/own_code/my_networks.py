"""A network with layer normalisation (Ba et al., 2016)."""

import flax.linen as nn
import jax


class Normed(nn.Module):
    outputs: int  # studyctl sets these two
    gain: float
    width: int = 64  # a setting

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(2):
            x = nn.relu(nn.LayerNorm()(nn.Dense(self.width)(x)))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.orthogonal(self.gain))(x)
