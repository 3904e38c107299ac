"""Operations on pytrees of arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def lookup(table: Any, index: Any) -> Any:
    """Rows of an array, or of every array in a pytree, at indices known to be in range."""
    return jax.tree.map(
        lambda leaf: (
            jnp.asarray(leaf).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
        ),
        table,
    )


def choose(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """One of two pytrees of equal shapes, by a scalar that may be traced."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def stack(trees: Sequence[Any]) -> Any:
    """Pytrees of equal shapes as one with a new first axis, in host memory."""
    return jax.tree.map(lambda *x: (jnp if _is_key(x[0]) else np).stack(x), *trees)


def pick(tree: Any, index: Any) -> Any:
    """Every leaf at this index or slice."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def require_finite(tree: Any, what: str) -> None:
    if not all(np.isfinite(leaf).all() for leaf in to_arrays(tree)):
        raise FloatingPointError(f"{what} are not all finite")


def to_arrays(tree: Any) -> list[np.ndarray]:
    """The leaves in host memory, with each random key as its data."""
    return [np.asarray(jax.random.key_data(x) if _is_key(x) else x) for x in jax.tree.leaves(tree)]


def from_arrays(arrays: Iterable[np.ndarray], like: Any) -> Any:
    """The inverse of `to_arrays`, as copies. Raises ValueError unless `like` has their shapes."""
    leaves, structure = jax.tree.flatten(like)
    restored = [
        jax.random.wrap_key_data(jnp.asarray(array), impl=jax.random.key_impl(leaf))
        if _is_key(leaf)
        else np.array(array)
        for array, leaf in zip(arrays, leaves, strict=True)
    ]
    if list(map(np.shape, restored)) != list(map(np.shape, leaves)):
        raise ValueError("the saved arrays have other shapes than today's")
    return jax.tree.unflatten(structure, restored)


def named_arrays(tree: Any) -> dict[str, np.ndarray]:
    """The leaves by their paths, such as `params/Dense_0/kernel`."""
    return dict(zip(_paths(tree), to_arrays(tree), strict=True))


def from_named_arrays(arrays: Mapping[str, np.ndarray], like: Any) -> Any:
    if others := arrays.keys() ^ set(_paths(like)):
        raise ValueError(f"only one of the saved state and today's has {min(others)}")
    return from_arrays((arrays[path] for path in _paths(like)), like)


def first_difference(found: Any, wanted: Any) -> str | None:
    """A phrase for how two pytrees differ in structure, shape or type; None if they do not."""
    if (structure := jax.tree.structure(found)) != jax.tree.structure(wanted):
        return f"it is {structure!s:.300}, not {jax.tree.structure(wanted)!s:.300}"
    for path, *pair in zip(_paths(found), *map(jax.tree.leaves, (found, wanted)), strict=True):
        now, before = (f"{jnp.result_type(leaf)}{list(np.shape(leaf))}" for leaf in pair)
        if now != before:
            return f"{path or 'it'} is {now}, not {before}"
    return None


def _paths(tree: Any) -> list[str]:
    paths = (path for path, _ in jax.tree.leaves_with_path(tree))
    return [jax.tree_util.keystr(path, simple=True, separator="/") for path in paths]


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
