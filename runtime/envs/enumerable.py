"""Games small enough to list every state, for exact graphs and verification."""

from abc import abstractmethod
from typing import Any, NamedTuple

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


class Moves(NamedTuple):
    """A step in two parts: each action becomes its agent's move, and the moves decide the rest."""

    # Per agent, float64[state, action, move], drawn independently. None: the moves are the actions.
    probability: tuple[np.ndarray, ...] | None
    successors: Successors  # [state, joint move, outcome]; the last agent's move varies fastest


class EnumerableGame(Game):
    """A game whose state is one integer below `num_states`, and which starts in `start`.

    Some of those integers may be out of any episode's reach; observations of them mean nothing.
    """

    num_states: int
    start: int

    def __init_subclass__(cls, **keywords: Any) -> None:
        """An inherited `moves` describes the parent's rules, so new `successors` discard it."""
        super().__init_subclass__(**keywords)
        nearest = next(vars(c) for c in cls.__mro__ if vars(c).keys() & {"moves", "successors"})
        if "moves" not in nearest:
            cls.moves = EnumerableGame.moves

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.int32(self.start)

    @abstractmethod
    def successors(self, state: ArrayLike, actions: ArrayLike) -> Successors:
        """The distribution that `step` samples; state[...] and actions[..., agents] broadcast."""

    def moves(self, states: np.ndarray) -> Moves:
        """All outcomes from states[n]. Override it if agents move independently of each other."""
        actions = np.indices(self.num_actions).reshape(len(self.agents), -1).T
        return Moves(None, self.successors(states[:, None], actions))
