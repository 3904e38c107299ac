"""What Boxes mean beyond their size: bounded continuous actions, and observations as images."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

_UNBOUNDED = 1e30  # many environments write the largest float for an infinite bound


class ActionBox:
    """Turns a policy's Gaussian draws into members of a Box.

    In an entry with both bounds, -1 and 1 stand for those bounds. Draws past a bound are clipped.
    """

    def __init__(self, space: spaces.Box) -> None:
        self.space, self.size = space, prod(space.shape)
        self._low, self._high = low, high = space.low.astype(float), space.high.astype(float)
        is_bounded = (low > -_UNBOUNDED) & (high < _UNBOUNDED)
        low, high = np.where(is_bounded, low, -1), np.where(is_bounded, high, 1)
        self._centre, self._radius = (low + high) / 2, (high - low) / 2
        ends = np.where(is_bounded, -1, self._low), np.where(is_bounded, 1, self._high)
        self.draw_bounds = tuple(tuple(end.ravel().tolist()) for end in ends)  # lowest and highest

    def __call__(self, draws: Any) -> Any:
        """From [size] to the Box's shape and type, for NumPy's arrays and for traced ones."""
        action = draws.reshape(self.space.shape) * self._radius + self._centre
        if self.space.dtype.kind != "f":
            action = action.round()
        return action.clip(self._low, self._high).astype(self.space.dtype)


class Image(NamedTuple):
    """The part of a flat observation that is an array with two or three axes."""

    start: int
    shape: tuple[int, ...]

    @classmethod
    def among(cls, parts: Sequence[tuple[int, tuple[int, ...]]]) -> "Image | None":
        """The largest image among an observation's parts, each given by its start and shape."""
        images = (cls(start, shape) for start, shape in parts if len(shape) in (2, 3))
        return max(images, key=lambda image: prod(image.shape), default=None)

    @property
    def entries(self) -> slice:
        return slice(self.start, self.start + prod(self.shape))

    @property
    def has_channels_first(self) -> bool:
        """As in a stack of frames, whose first axis is shorter than both others."""
        return len(self.shape) == 3 and self.shape[0] < min(self.shape[1:])

    @property
    def channels(self) -> int:
        return self.shape[0] if self.has_channels_first else (*self.shape, 1)[2]

    def pixels(self, vector: Any) -> Any:
        """From observations [batch, size] to [batch, height, width, channel]."""
        pixels = vector[:, self.entries].reshape(len(vector), *(*self.shape, 1)[:3])
        return pixels.transpose(0, 2, 3, 1) if self.has_channels_first else pixels
