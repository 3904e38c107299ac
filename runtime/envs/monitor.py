"""The automaton of an agent's formula, as arrays that Python and compiled code can step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...spec.ltlf import compile_with_warnings
from ..trees import lookup

# Past this, a record has the table's fingerprint, since the table can have millions of entries.
_RECORDED_PROPOSITIONS = 10


@dataclass(frozen=True, eq=False)
class Monitor:
    """A DFA that starts in state 0. Bit i of a letter says whether proposition i holds."""

    propositions: tuple[str, ...]
    transitions: np.ndarray  # [state, letter]
    accepting: np.ndarray
    fingerprint: str
    one_hot: bool
    shown: bool = True  # to the networks

    @classmethod
    def compile(cls, formula: str, encoding: str) -> "Monitor":
        dfa, _ = compile_with_warnings(formula)  # which `validate` has shown
        transitions = np.array([np.frombuffer(row, np.uint8) for row in dfa.table], np.int32)
        accepting = np.array(dfa.accepting)
        return cls(dfa.propositions, transitions, accepting, dfa.fingerprint, encoding == "one_hot")

    @classmethod
    def absent(cls) -> "Monitor":
        """For an agent that learns from the environment's rewards: one state, and no input."""
        return cls((), np.zeros((1, 1), np.int32), np.zeros(1, bool), "", False, shown=False)

    def to_record(self) -> dict[str, Any]:
        record = {"propositions": list(self.propositions), "accepting": self.accepting.tolist()}
        if len(self.propositions) > _RECORDED_PROPOSITIONS:
            return record | {"fingerprint": self.fingerprint}
        return record | {"transitions": self.transitions.tolist()}

    @property
    def num_states(self) -> int:
        return len(self.accepting)

    @property
    def width(self) -> int:
        """The number of network inputs that show the state."""
        return self.num_states if self.one_hot else int(self.shown)

    @cached_property
    def absorbing(self) -> np.ndarray:
        """Per state, whether no letter leaves it."""
        return (self.transitions == np.arange(self.num_states)[:, None]).all(1)

    @cached_property
    def _bytes(self) -> np.ndarray:
        """The transitions as one flat, narrow array, since compiled programs hold a copy."""
        return self.transitions.astype(np.uint8).ravel()

    def letter(self, labels: Mapping[str, Any]) -> Any:
        """The letter for truth values by proposition. One that is not listed is false."""
        return sum(labels.get(name, 0) * (1 << bit) for bit, name in enumerate(self.propositions))

    def bits(self, propositions: Sequence[str]) -> np.ndarray:
        """What each of these propositions adds to a letter."""
        return np.array([self.letter({name: True}) for name in propositions], np.int32)

    def step(self, state: Any, letter: Any) -> Any:
        index = state * self.transitions.shape[1] + letter
        if isinstance(index, jax.Array):
            return lookup(self._bytes, index).astype(jnp.int32)
        return self.transitions.ravel()[index]

    def accepts(self, state: Any) -> Any:
        return _read(self.accepting, state)

    def reward(self, state: jax.Array, done: jax.Array) -> jax.Array:
        """The formula's reward for a step into this state: 1 if it ends the episode and accepts."""
        return (done & self.accepts(state)).astype(jnp.float32)

    def is_settled(self, state: Any) -> Any:
        return _read(self.absorbing, state)

    def encode(self, state: jax.Array) -> jax.Array:
        """From states [...] to network inputs [..., width]."""
        if self.one_hot:
            return jax.nn.one_hot(state, self.num_states)
        return state[..., None].astype(jnp.float32)[..., : self.width]


def _read(table: np.ndarray, index: Any) -> Any:
    return lookup(table, index) if isinstance(index, jax.Array) else table[index]
