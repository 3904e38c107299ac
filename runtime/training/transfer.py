"""`Team.act` for Python environments, with one array going in and one coming out.

Passing an array to or from JAX costs more than a small network does.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..envs.protocol import Observation
from ..envs.wrappers.monitored import EnvState, TeamInput
from .program import Program
from .team.team import Behaviour, Decision, Draws, Team


class PackedTeam:
    def __init__(self, team: Team) -> None:
        self.team, self._program = team, Program(self._act)
        self._choices = sum(agent.actions.length for agent in team)
        self._mask_sizes: list[int] = []  # known from the first observations on
        self._like: Any = None  # the shapes of a Decision, known once it is compiled

    def __call__(
        self, behaviour: Behaviour, memory: Any, packed: np.ndarray, draws: Draws
    ) -> tuple[np.ndarray, Any, np.ndarray]:
        """The joint actions [environment, choice], the next memory, and the packed Decision."""
        words, memory = self._program(behaviour, memory, packed, draws)
        words = np.asarray(words)
        if words[0, 0]:
            self.team.refuse_faults(self.decisions(words).faults)
        return words[:, 1 : 1 + self._choices].view(np.float32), memory, words

    def pack(self, states: Sequence[EnvState], t: int = 0) -> np.ndarray:
        """Per environment: which draws to use, the length, the monitors, then vectors and masks."""
        parts: list[Any] = []
        for state in states:
            parts.append((t, state.length, *state.monitors))
            parts += [part for seen in state.inner for part in seen if part is not None]
        if not self._mask_sizes:
            self._mask_sizes = [0 if mask is None else len(mask) for _, mask in states[0].inner]
        return np.concatenate(parts, dtype=np.float32).reshape(len(states), -1)

    def unpack(self, packed: Any) -> TeamInput:
        """The inverse of `pack`, for NumPy's arrays and for traced ones, with any leading axes."""
        start, observations = 2 + len(self.team), []
        for agent, size in zip(self.team, self._mask_sizes, strict=True):
            middle = start + agent.observation_size
            mask = packed[..., middle : middle + size] > 0 if size else None
            observations.append(Observation(packed[..., start:middle], mask))
            start = middle + size
        length, *monitors = (packed[..., i].astype("int32") for i in range(1, 2 + len(self.team)))
        return TeamInput(tuple(observations), tuple(monitors), length)

    def decisions(self, words: np.ndarray) -> Decision:
        """From packed decisions, with any leading axes."""
        start, leaves = 1 + self._choices, []
        for like in jax.tree.leaves(self._like):
            part = words[..., start : start + like.size].view(_carrier(like.dtype))
            leaves.append(part.astype(like.dtype).reshape(*words.shape[:-1], *like.shape))
            start += like.size
        return jax.tree.unflatten(jax.tree.structure(self._like), leaves)

    def _act(self, behaviour: Behaviour, memory: Any, packed: jax.Array, draws: Draws) -> Any:
        now = jax.tree.map(lambda leaf: leaf[packed[0, 0].astype(int)], draws)
        act = jax.vmap(self.team.act, (None, 0, 0, 0))
        actions, memory, decision = act(behaviour, memory, self.unpack(packed), now)
        self._like = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), decision)
        any_fault = jnp.array([fault.any() for fault in jax.tree.leaves(decision.faults)]).any()
        parts = jnp.full(len(packed), any_fault), actions.astype(jnp.float32), decision
        words = [
            leaf.astype(_carrier(leaf.dtype)).view(jnp.int32).reshape(len(packed), -1)
            for leaf in jax.tree.leaves(parts)
        ]
        return jnp.concatenate(words, 1), memory


def _carrier(dtype: Any) -> Any:
    """A type of four bytes that holds every value of this one."""
    return dtype if dtype.itemsize == 4 else np.float32
