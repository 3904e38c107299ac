"""Operations that take a batch of arrays, or one environment's Python floats or traced arrays.

A shield steps one environment at a time, where NumPy's cost per call would dominate. Traced arrays
bring their own functions, so nothing here imports JAX.
"""

from typing import Any

import numpy as np
from scipy.special import expit

_SMALL = 1000
_CONCRETE = (float, int, np.ndarray, np.generic)


def library(value: Any) -> Any:
    """NumPy, or the like module of an array that is traced."""
    return np if isinstance(value, _CONCRETE) else value.__array_namespace__()


def may_hold(condition: Any) -> bool:
    """False only if it is known to hold in no environment."""
    return library(condition) is not np or bool(np.any(condition))


def plain(value: Any) -> Any:
    """A NumPy scalar as a Python float, and anything else unchanged."""
    return float(value) if type(value) is np.float64 else value


def larger(first: Any, second: Any) -> Any:
    if type(first) is float and type(second) is float:
        return first if first > second else second
    return library(first).maximum(first, second)


def smaller(first: Any, second: Any) -> Any:
    if type(first) is float and type(second) is float:
        return first if first < second else second
    return library(first).minimum(first, second)


def sigmoid(value: Any) -> Any:
    xp = library(value)
    return plain(expit(value)) if xp is np else 1 / (1 + xp.exp(-value))


def largest(values: np.ndarray) -> Any:
    """The maximum along the last axis."""
    is_list = values.ndim == 1 and isinstance(values, np.ndarray)
    return max(values.tolist()) if is_list else values.max(-1)


def average(values: np.ndarray, weights: np.ndarray) -> Any:
    """The weighted sum along the last axis, by whichever call is quickest at that size."""
    if not isinstance(values, np.ndarray):
        return (values * weights).sum(-1)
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


def first_true(flags: np.ndarray) -> Any:
    """The index of the first true flag along the last axis, or 0 if there is none."""
    if (xp := library(flags)) is np:
        return flags.argmax(-1)
    count = flags.shape[-1]  # JAX cannot compile a 64-bit argmax into a 32-bit program
    return xp.where(flags, np.arange(count, dtype=np.int32), count).min(-1) % count


def locate(values: np.ndarray, wanted: Any) -> tuple[Any, Any]:
    """Where along the last axis `wanted` first occurs (0 if nowhere), and whether it does."""
    if values.ndim == 1 and isinstance(values, np.ndarray):
        entries = values.tolist()
        return (entries.index(wanted), True) if wanted in entries else (0, False)
    matches = values == wanted[..., None]
    return first_true(matches), matches.any(-1)
