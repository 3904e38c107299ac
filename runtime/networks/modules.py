"""The built-in Flax modules: `mlp`, `gru` and `cnn`."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ..envs.boxes import Image

# {"Dense_0": {"kernel": [input, output], "bias": [output]}, ...}: the parameters of an Mlp.
DenseWeights = dict[str, dict[str, np.ndarray]]
Activation = Callable[[jax.Array], jax.Array]

_HIDDEN_GAIN = np.sqrt(2)
# Each layer's channels, kernel size and stride: for frames (Mnih et al., 2015), and for grids that
# are too small for those (Young and Tian, 2019).
_FRAME_LAYERS, _GRID_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1)), ((16, 3, 1),)
_SMALLEST_FRAME = 36


def is_recurrent(module: nn.Module | type[nn.Module]) -> bool:
    return hasattr(module, "initial_memory")


def _dense(size: int, gain: float = _HIDDEN_GAIN, name: str | None = None) -> nn.Dense:
    # Without this precision a GPU would round the inputs to 10 bits.
    initialiser = nn.initializers.orthogonal(gain)
    return nn.Dense(size, kernel_init=initialiser, precision="highest", name=name)


class Mlp(nn.Module):
    """Hidden layers, then a linear one, with orthogonal first weights (Saxe et al., 2014)."""

    outputs: int
    hidden: Sequence[int]
    gain: float = 1.0  # of the last layer's first weights
    activation: Activation = nn.tanh

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for size in self.hidden:
            x = self.activation(_dense(size)(x))
        return _dense(self.outputs, self.gain)(x)

    @nn.nowrap
    def initial_weights(self, random: np.random.Generator, inputs: int) -> DenseWeights:
        """Parameters as `init` draws them, but by NumPy, so that nothing has to be compiled."""
        shapes = pairwise((inputs, *self.hidden, self.outputs))
        gains, weights = [_HIDDEN_GAIN] * len(self.hidden) + [self.gain], {}
        for number, (shape, gain) in enumerate(zip(shapes, gains, strict=True)):
            q, r = np.linalg.qr(random.standard_normal((max(shape), min(shape))))
            q = (gain * q * np.sign(np.diag(r))).astype(np.float32)
            kernel, bias = q if q.shape == shape else q.T, np.zeros(shape[1], np.float32)
            weights[f"Dense_{number}"] = {"kernel": kernel, "bias": bias}
        return weights


class Gru(nn.Module):
    """A dense layer and a GRU (Cho et al., 2014) of the first hidden width, then an Mlp."""

    outputs: int
    hidden: Sequence[int]
    gain: float = 1.0
    activation: Activation = nn.tanh

    @nn.nowrap
    def initial_memory(self) -> np.ndarray:
        return np.zeros(self.hidden[0], np.float32)

    @nn.compact
    def __call__(
        self, memory: jax.Array, x: jax.Array, first: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The outputs and the memory after each step, [step, batch, ...].

        `memory` is that before the sequence, [batch, width]. It is cleared before a `first` step.
        """
        width = self.hidden[0]
        # Flax's GRUCell would multiply each step's input by itself, which takes longer.
        gates = _dense(3 * width, 1.0, "gates")(self.activation(_dense(width)(x)))
        kernel = self.param("kernel", nn.initializers.orthogonal(), (width, 3 * width))
        bias = self.param("bias", nn.initializers.zeros, (width,))

        def step(memory: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, ...]:
            memory = jnp.where(now[1][:, None], 0, memory)
            given = jnp.split(now[0], 3, -1)
            recalled = jnp.split(jnp.matmul(memory, kernel, precision="highest"), 3, -1)
            reset, keep = nn.sigmoid(given[0] + recalled[0]), nn.sigmoid(given[1] + recalled[1])
            memory = keep * memory + (1 - keep) * nn.tanh(given[2] + reset * (recalled[2] + bias))
            return memory, memory

        _, memories = jax.lax.scan(step, memory, (gates, first))  # pyright: ignore[reportArgumentType]
        return Mlp(self.outputs, self.hidden[1:], self.gain, self.activation)(memories), memories


class Cnn(nn.Module):
    """Convolutions over the input's image, then an Mlp on those and on the rest of the input."""

    outputs: int
    hidden: Sequence[int]
    image: Image
    gain: float = 1.0
    activation: Activation = nn.tanh

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        batch, entries = x.reshape(-1, x.shape[-1]), self.image.entries
        pixels = self.image.pixels(batch)
        layers = _FRAME_LAYERS
        if min(pixels.shape[1:3]) < _SMALLEST_FRAME:
            layers, pixels = _GRID_LAYERS, jnp.pad(pixels, ((0, 0), (1, 1), (1, 1), (0, 0)))
        for channels, size, stride in layers:
            pixels = self.activation(_dense(channels)(patches(pixels, size, stride)))
        parts = pixels.reshape(len(batch), -1), batch[:, : entries.start], batch[:, entries.stop :]
        mlp = Mlp(self.outputs, self.hidden, self.gain, self.activation)
        return mlp(jnp.concatenate(parts, 1)).reshape(*x.shape[:-1], -1)


def patches(pixels: jax.Array, size: int, stride: int) -> jax.Array:
    """From [batch, height, width, channel] to the pixels of each square window, on the last axis.

    A dense layer on those is a convolution. On the CPU it trains 6 to 11 times as fast as XLA's.
    """
    height, width = (side - size + 1 for side in pixels.shape[1:3])
    rows = jnp.concatenate([pixels[:, :, x : x + width : stride] for x in range(size)], -1)
    return jnp.concatenate([rows[:, y : y + height : stride] for y in range(size)], -1)
