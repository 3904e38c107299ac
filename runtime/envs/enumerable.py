"""Games small enough to list every state, for exact graphs and verification."""

from abc import abstractmethod
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .game import Game


class Successors(NamedTuple):
    """The outcomes of a step. A state may be listed twice, or with probability 0."""

    state: np.ndarray  # int[..., outcomes]
    probability: np.ndarray  # float64[..., outcomes]
    labels: np.ndarray  # bool[..., outcomes, propositions]
    terminated: np.ndarray  # bool[..., outcomes]


class EnumerableGame(Game):
    """A game whose state is one integer below `num_states`, and which starts in `start`.

    Some of those integers may be out of any episode's reach; observations of them mean nothing.
    """

    num_states: int
    start: int

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.int32(self.start)

    @abstractmethod
    def successors(self, state: ArrayLike, actions: ArrayLike) -> Successors:
        """The distribution that `step` samples; state[...] and actions[..., agents] broadcast."""
