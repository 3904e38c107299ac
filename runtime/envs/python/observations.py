"""Observations as flat float32 vectors, laid out as Gymnasium does, and checked on the way."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from ....spec.errors import InputError
from ..boxes import Image

_SLACK = 3  # a value is far outside its bounds once it passes them by this many times their width
_FLOAT32 = np.dtype(np.float32)
_LARGEST = float(np.finfo(np.float32).max)
_WHOLE = 2**24  # float32 holds every integer up to this
# A cast to float16 may move a value by this much, and by this share of its bounds' width.
_ROUNDING, _ROUNDING_SHARE = 0.25, 0.01

Keys = tuple[Any, ...]  # lead to a part of a Dict or Tuple


class Flattener:
    """Unless `strict`, it lets lossy casts and values outside the bounds pass."""

    def __init__(self, agent: str, space: spaces.Space, *, strict: bool) -> None:
        self.agent, self.space, self.strict = agent, space, strict
        self._leaves = list(_leaves(space))
        sizes = [spaces.flatdim(leaf) for _, leaf in self._leaves]
        self._ends, self.size = np.cumsum(sizes), sum(sizes)
        self._parts = [
            (keys, leaf, slice(end - size, end), self._writer(leaf))
            for (keys, leaf), size, end in zip(
                self._leaves, sizes, self._ends.tolist(), strict=True
            )
        ]
        self.image = Image.among(
            [
                (part.start, leaf.shape)
                for _, leaf, part, _ in self._parts
                if isinstance(leaf, spaces.Box | spaces.MultiBinary)
            ]
        )
        self._is_plain = isinstance(space, spaces.Box) and space.dtype == _FLOAT32
        self._low, self._high = np.full((2, self.size), [[-_LARGEST], [_LARGEST]], np.float32)
        self._rounding = np.full(self.size, np.inf)
        for _, leaf, part, _ in self._parts:
            if strict and isinstance(leaf, spaces.Box | spaces.MultiBinary):
                self._low[part], self._high[part] = _tolerated(*_bounds(leaf))
                self._rounding[part] = _rounding(*_bounds(leaf))
        # Elsewhere a large integer is out of bounds, so that most spaces need no test for it.
        self._wide = {
            part.start
            for _, _, part, _ in self._parts
            if strict and np.any(np.maximum(-self._low[part], self._high[part]) > _WHOLE)
        }

    def __call__(self, observation: Any) -> np.ndarray:
        is_ready = self._is_plain and type(observation) is np.ndarray
        if is_ready and observation.dtype is _FLOAT32 and observation.size == self.size:
            vector = observation.flatten()
        else:
            vector = self._assemble(observation)
        # One test for bounds, infinities and NaN. Searching bytes is much faster than `all`.
        within = (self._low <= vector) & (vector <= self._high)
        if 0 in within.tobytes():
            raise self._outside(vector, int(within.argmin()))
        return vector

    def _assemble(self, observation: Any) -> np.ndarray:
        vector = np.zeros(self.size, np.float32)
        try:
            for keys, leaf, part, write in self._parts:
                value = observation
                for key in keys:
                    value = value[key]
                write(vector, part, leaf, value)
        except InputError:
            raise
        except (TypeError, ValueError, LookupError, OverflowError) as error:
            raise InputError(
                f"{self.agent}'s observation does not fit its space {self.space}: "
                f"{observation!r:.200}. Make observation_space describe what reset and step return."
            ) from error
        return vector

    def _writer(self, leaf: spaces.Space) -> Any:
        if isinstance(leaf, spaces.Box | spaces.MultiBinary):
            return self._write_numbers
        is_discrete = isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
        return self._write_one_hot if is_discrete else _write_other

    def _write_numbers(self, vector: np.ndarray, part: slice, leaf: Any, value: Any) -> None:
        given = np.asarray(value).ravel()
        if given.size != part.stop - part.start:
            raise ValueError("The size differs.")
        vector[part] = given if given.dtype == leaf.dtype else self._cast(given, part, leaf)
        is_whole = given.dtype.kind in "iu" or leaf.dtype.kind in "iu"
        if is_whole and part.start in self._wide and given.dtype.itemsize > 2:
            changed = vector[part] != given
            if 1 in changed.tobytes():
                entry = int(changed.argmax())
                raise InputError(
                    f"{self.agent}'s observation loses its meaning as the float32 that agents see: "
                    f"{self._found(part.start + entry, given[entry])}, which would turn into "
                    f"{vector[part][entry]:.0f}. Subtract an offset from it, or scale it."
                )

    def _write_one_hot(self, vector: np.ndarray, part: slice, leaf: Any, value: Any) -> None:
        counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
        choices = (np.asarray(each).ravel().tolist() for each in (value, leaf.start, counts))
        offset = part.start
        for choice, start, count in zip(*choices, strict=True):
            # One past the end, as in PettingZoo's tutorial, loses nothing: it alone is all zeros.
            if not start <= choice <= start + count or choice != int(choice):
                raise ValueError("There is no such choice.")
            if choice < start + count:
                vector[offset + int(choice) - start] = 1
            offset += count

    def _cast(self, given: np.ndarray, part: slice, leaf: Any) -> np.ndarray:
        is_float = leaf.dtype.kind == "f"
        if is_float and leaf.dtype.itemsize >= _FLOAT32.itemsize:
            return given.astype(leaf.dtype)  # it rounds, or overflows to an infinity that is caught
        with np.errstate(invalid="ignore", over="ignore"):
            cast = given.astype(leaf.dtype)
            changed = abs(cast - given) > self._rounding[part] if is_float else cast != given
        if self.strict and np.count_nonzero(changed):
            entry = int(changed.argmax())
            raise InputError(
                f"{self.agent}'s observation does not fit its space: "
                f"{self._found(part.start + entry, given[entry])}, which {leaf} would turn "
                f"into {cast[entry]}. Declare a Box of the values' own dtype, such as float32."
            )
        return cast

    def _outside(self, vector: np.ndarray, entry: int) -> InputError:
        found = self._found(entry, vector[entry])
        if not np.isfinite(vector[entry]):
            return InputError(f"{self.agent}'s observation is not finite: {found}.")
        _, leaf, part, _ = self._part_at(entry)
        low, high = (bound[entry - part.start] for bound in _bounds(leaf))
        return InputError(
            f"{self.agent}'s observation does not fit its space: {found}, far outside the bounds "
            f"[{low:g}, {high:g}]. Scale the observation, or correct the bounds."
        )

    def _part_at(self, entry: int) -> Any:
        return self._parts[np.searchsorted(self._ends, entry, "right")]

    def _found(self, entry: int, value: Any) -> str:
        keys, _, part, _ = self._part_at(entry)
        within = "".join(f"[{key!r}]" for key in keys)
        return f"entry {entry - part.start} is {value!s}{within and f' in {within}'}"


def require_flattenable(agent: str, space: Any) -> None:
    for _, leaf in _leaves(space):
        try:
            if isinstance(leaf, spaces.Space) and leaf.is_np_flattenable:
                spaces.flatdim(leaf)
                continue
        except (NotImplementedError, ValueError):
            pass
        kind = f"{type(leaf).__module__}.{type(leaf).__qualname__}"
        raise InputError(
            f"{agent}'s observation space cannot be flattened to a vector of fixed size, because "
            f"of a {kind}. Use Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, or a Dict "
            "or Tuple of them."
        )


def _leaves(space: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            yield from _leaves(part, (*keys, key))
    else:
        yield keys, space


def _write_other(vector: np.ndarray, part: slice, leaf: spaces.Space, value: Any) -> None:
    vector[part] = spaces.flatten(leaf, value)


def _bounds(leaf: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    box: Any = leaf if isinstance(leaf, spaces.Box) else spaces.flatten_space(leaf)
    low, high = (np.ravel(bound).astype(float) for bound in (box.low, box.high))
    return low.clip(-_LARGEST, _LARGEST), high.clip(-_LARGEST, _LARGEST)


def _rounding(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.where(low < high, np.minimum(_ROUNDING_SHARE * (high - low), _ROUNDING), _ROUNDING)


def _tolerated(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The widened bounds. Where they have no finite width, a bound's own size stands for it."""
    has_width = (low < high) & (low > -_LARGEST) & (high < _LARGEST)
    below, above = (
        _SLACK * np.where(has_width, high - low, np.maximum(abs(bound), 1)) for bound in (low, high)
    )
    return (low - below).clip(min=-_LARGEST), (high + above).clip(max=_LARGEST)
