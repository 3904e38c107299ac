"""Repeated Stag Hunt. The state is 0 at reset, then 1 + the last joint action read as binary."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from ..enumerable import EnumerableGame, Successors
from ..features import Features, Layout
from ..game import Step
from . import canvas

HARE, STAG = 0, 1
_JOINT_ACTIONS = [(first, second) for first in (HARE, STAG) for second in (HARE, STAG)]
_LABELS = np.array([(False, False)] + [(a == b == STAG, a != b) for a, b in _JOINT_ACTIONS])
_OBSERVATIONS = np.array(
    [[0] * 5] + [[a == HARE, a == STAG, b == HARE, b == STAG, a != b] for a, b in _JOINT_ACTIONS],
    np.float32,
)


def _next_state(actions: np.ndarray | jax.Array) -> np.ndarray | jax.Array:
    return 1 + 2 * actions[..., 0] + actions[..., 1]


class StagHunt(EnumerableGame):
    agents = ("player_0", "player_1")
    num_actions = (2, 2)
    propositions = ("both_stag", "unmirrored")
    horizon = 20
    num_states = len(_OBSERVATIONS)
    start = 0
    layout = Layout(np.arange(5), dense_size=5, distinct=num_states)

    def draw(self, key: jax.Array) -> None:
        return None

    def step(self, state: jax.Array, actions: jax.Array, chance: None) -> Step:
        after = _next_state(actions)
        return Step(after, jnp.asarray(_LABELS)[after], jnp.array(False))

    def successors(self, state: ArrayLike, actions: ArrayLike) -> Successors:
        after = np.broadcast_arrays(state, _next_state(np.asarray(actions)))[1][..., None]
        return Successors(after, np.ones(after.shape), _LABELS[after], np.zeros(after.shape, bool))

    def observe(self, state: jax.Array, agent: int) -> Features:
        return Features.plain(jnp.asarray(_OBSERVATIONS)[state])._replace(id=state)

    def render(self, state: jax.Array) -> np.ndarray:
        """A row per agent, with a disc under its last choice."""
        picture = canvas.Canvas(3, 3, tile=80)
        picture.write(1, "Hare")
        picture.write(2, "Stag")
        for agent, chosen in enumerate(_OBSERVATIONS[int(state), :4].reshape(2, 2)):
            row = 3 * (agent + 1)
            picture.write(row, self.agents[agent])
            picture.fill([row + 1, row + 2], "#e0dcd0", size=0.9)
            picture.disc(row + 1 + np.flatnonzero(chosen), canvas.PLAYERS[agent])
        return picture.pixels()
