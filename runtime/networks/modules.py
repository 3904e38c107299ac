"""The built-in Flax modules: `mlp`, `gru` and `cnn`."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ..envs.boxes import Image
from .recurrence import Gates, product, recur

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


def _dense(size: int, gain: float = _HIDDEN_GAIN, dot_general: Any = None) -> nn.Dense:
    # Without this precision a GPU would round the inputs to 10 bits.
    initialiser = nn.initializers.orthogonal(gain)
    return nn.Dense(size, kernel_init=initialiser, precision="highest", dot_general=dot_general)


def _initial_layer(
    random: np.random.Generator, shape: tuple[int, int], gain: float
) -> dict[str, np.ndarray]:
    q, r = np.linalg.qr(random.standard_normal((max(shape), min(shape))))
    q = (gain * q * np.sign(np.diag(r))).astype(np.float32)
    return {"kernel": q if q.shape == shape else q.T, "bias": np.zeros(shape[1], np.float32)}


class Mlp(nn.Module):
    """Hidden layers, then a linear one, with orthogonal first weights (Saxe et al., 2014)."""

    outputs: int
    hidden: Sequence[int]
    gain: float = 1.0  # of the last layer's first weights
    activation: Activation = nn.tanh
    dot_general: Any = None  # as in `nn.Dense`

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for size in self.hidden:
            x = self.activation(_dense(size, dot_general=self.dot_general)(x))
        return _dense(self.outputs, self.gain, self.dot_general)(x)

    @nn.nowrap
    def initial_weights(self, random: np.random.Generator, inputs: int) -> DenseWeights:
        """Parameters as `init` draws them, but by NumPy, so that nothing has to be compiled."""
        shapes = pairwise((inputs, *self.hidden, self.outputs))
        gains = [_HIDDEN_GAIN] * len(self.hidden) + [self.gain]
        layers = (_initial_layer(random, *each) for each in zip(shapes, gains, strict=True))
        return {f"Dense_{number}": layer for number, layer in enumerate(layers)}


class _GateInputs(nn.Module):
    """A dense layer of three times its input's width, whose output is an array for each gate."""

    @nn.compact
    def __call__(self, x: jax.Array) -> Gates:
        width = x.shape[-1]
        kernel = self.param("kernel", nn.initializers.orthogonal(), (width, 3 * width))
        bias = self.param("bias", nn.initializers.zeros, (3 * width,))
        parts = zip(jnp.split(kernel, 3, -1), jnp.split(bias, 3), strict=True)
        return [product(x, kernel) + bias for kernel, bias in parts]


class Gru(nn.Module):
    """A dense layer and a GRU (Cho et al., 2014) of the first hidden width, then an Mlp."""

    outputs: int
    hidden: Sequence[int]
    gain: float = 1.0
    activation: Activation = nn.tanh

    @nn.nowrap
    def initial_memory(self) -> np.ndarray:
        return np.zeros(self.hidden[0], np.float32)

    @nn.nowrap
    def initial_weights(self, random: np.random.Generator, inputs: int) -> dict[str, Any]:
        """As `Mlp.initial_weights`."""
        width, head = self.hidden[0], Mlp(self.outputs, self.hidden[1:], self.gain, parent=None)
        return {
            "Dense_0": _initial_layer(random, (inputs, width), _HIDDEN_GAIN),
            "gates": _initial_layer(random, (width, 3 * width), 1.0),
            "kernel": _initial_layer(random, (width, 3 * width), 1.0)["kernel"],
            "bias": np.zeros(width, np.float32),
            "Mlp_0": head.initial_weights(random, width),
        }

    @nn.compact
    def __call__(
        self, memory: jax.Array, x: jax.Array, first: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The outputs and the memory after each step, [step, batch, ...].

        `memory` is that before the sequence, [batch, width]. It is cleared before a `first` step.
        """
        width, dot_general = self.hidden[0], lambda x, kernel, *_, **__: product(x, kernel)
        embedded = self.activation(_dense(width, dot_general=dot_general)(x))
        # Flax's GRUCell would multiply each step's input by itself, which takes longer.
        gates = _GateInputs(name="gates")(embedded)
        kernel = self.param("kernel", nn.initializers.orthogonal(), (width, 3 * width))
        bias = self.param("bias", nn.initializers.zeros, (width,))
        memories = recur(jnp.split(kernel, 3, -1), bias, memory, gates, first)
        head = Mlp(self.outputs, self.hidden[1:], self.gain, self.activation, dot_general)
        return head(memories), memories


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
