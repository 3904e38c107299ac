"""Operations that take either a batch of arrays or one environment's Python floats.

A shield steps one environment at a time, where NumPy's cost per call would dominate.
"""

from typing import Any

import numpy as np

_SMALL = 1000


def plain(value: Any) -> Any:
    """A NumPy scalar as a Python float, and anything else unchanged."""
    return float(value) if type(value) is np.float64 else value


def larger(first: Any, second: Any) -> Any:
    if type(first) is float and type(second) is float:
        return first if first > second else second
    return np.maximum(first, second)


def smaller(first: Any, second: Any) -> Any:
    if type(first) is float and type(second) is float:
        return first if first < second else second
    return np.minimum(first, second)


def largest(values: np.ndarray) -> Any:
    """The maximum along the last axis."""
    return max(values.tolist()) if values.ndim == 1 else values.max(-1)


def average(values: np.ndarray, weights: np.ndarray) -> Any:
    """The weighted sum along the last axis, by whichever call is quickest at that size."""
    if values.ndim == 1:
        return float(values.dot(weights))
    if values.size < _SMALL:
        return np.vecdot(values, weights)
    return np.einsum("...i,...i->...", values, weights)


def pick(values: np.ndarray, indices: Any) -> Any:
    """Each environment's values[..., entry] at its own indices."""
    if values.ndim == 1:
        return plain(values[indices])
    flat = indices.reshape(len(indices), -1)
    return np.take_along_axis(values, flat, 1).reshape(indices.shape)


def locate(values: np.ndarray, wanted: Any) -> tuple[Any, Any]:
    """Where along the last axis `wanted` first occurs (0 if nowhere), and whether it does."""
    if values.ndim == 1:
        entries = values.tolist()
        return (entries.index(wanted), True) if wanted in entries else (0, False)
    matches = values == wanted[:, None]
    return matches.argmax(1), matches.any(1)
