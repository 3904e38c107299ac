"""Builds the Layout of an observation vector that is a concatenation of fields, such as planes."""

import numpy as np
from numpy.typing import ArrayLike

from ..features import Layout


def numbered(mask: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... where the mask holds, and -1 elsewhere."""
    return np.where(mask, np.cumsum(mask) - 1, -1)


class LayoutBuilder:
    """Add fields in the vector's order. Dense and sparse features are numbered in that order."""

    def __init__(self) -> None:
        self._features: list[int] = []
        self._is_sparse: list[bool] = []
        self._sizes = {False: 0, True: 0}

    def dense(self, features: ArrayLike) -> None:
        """Add a field whose entry i shows its dense feature `features[i]`, or zero for -1."""
        self._add(np.ravel(features), sparse=False)

    def sparse(self, possible: np.ndarray) -> np.ndarray:
        """Add a field that can be nonzero where `possible`. Returns each entry's slot index."""
        return np.maximum(self._add(numbered(possible), sparse=True), 0).astype(np.int32)

    def layout(self) -> Layout:
        features = np.array(self._features)
        shifted = np.array(self._is_sparse) & (features >= 0)
        source = features + shifted * self._sizes[False]
        return Layout(source, dense_size=self._sizes[False], sparse_size=self._sizes[True])

    def _add(self, features: np.ndarray, *, sparse: bool) -> np.ndarray:
        placed = np.where(features < 0, -1, features + self._sizes[sparse])
        self._sizes[sparse] += int(features.max()) + 1
        self._features += placed.tolist()
        self._is_sparse += [sparse] * len(placed)
        return placed
