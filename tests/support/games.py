"""Plays the compiled games from situations that a test sets up."""

from functools import cache
from itertools import compress

import jax
import numpy as np
from studyctl.runtime.envs import make_game

NORTH, EAST, SOUTH, WEST = range(4)


@cache
def compiled(name):
    """The game, its step, and all agents' observation vectors."""
    game = make_game(name)

    def vectors(state):
        return [game.layout.expand(game.observe(state, i)) for i in range(len(game.agents))]

    return game, jax.jit(game.step), jax.jit(vectors)


@cache
def sample(name, function, count=20_000):
    """Many results of a game's `reset` or `draw`, stacked."""
    keys = jax.random.split(jax.random.key(0), count)
    return jax.device_get(jax.jit(jax.vmap(getattr(compiled(name)[0], function)))(keys))


def nth(stacked, index):
    return jax.tree.map(lambda leaf: leaf[index], stacked)


def assert_frequencies(values, expected):
    """Each value is as frequent as its probability says, to five standard errors."""
    found, counts = np.unique(values, return_counts=True)
    assert found.tolist() == sorted(expected)
    probability = np.array([expected[value] for value in found.tolist()])
    error = np.sqrt(probability * (1 - probability) / counts.sum())
    np.testing.assert_array_less(abs(counts / counts.sum() - probability), 5 * error)


def assert_uniform(values, options):
    assert_frequencies(values, dict.fromkeys(options, 1 / len(options)))


class Scene:
    """A gridworld with its agents placed at (x, y, heading), and the same luck at every step."""

    def __init__(self, name, grid, poses, chance, **changes):
        self.game, self._step, self._vectors = compiled(name)
        self.grid, self.chance = grid, chance
        x, y, heading = np.array(poses, np.int32).T
        first = nth(sample(name, "reset"), 0)
        self.state = first._replace(cell=grid.cell(x, y), heading=heading, **changes)

    def play(self, *actions, times=1):
        """Returns the last step's labels."""
        for _ in range(times):
            step = self._step(self.state, np.array(actions, np.int32), self.chance)
            self.state, labels, terminated, *_ = jax.device_get(step)
            assert not terminated
        return set(compress(self.game.propositions, labels))

    @property
    def places(self):
        return [(cell % self.grid.width, cell // self.grid.width) for cell in self.state.cell]

    def observations(self):
        return jax.device_get(self._vectors(self.state))

    def plane(self, start, divisor, viewer=0, shape=None):
        """The nonzero codes of the observation's plane at `start`, by (column, row)."""
        height, width = shape or (self.grid.height, self.grid.width)
        codes = np.rint(self.observations()[viewer][start : start + height * width] * divisor)
        return {(i % width, i // width): int(codes[i]) for i in np.flatnonzero(codes).tolist()}

    def follow(self, plain, actions, luck):
        """Play one step here and in the plain version, and require the same result."""
        assert self.play(*actions) == plain.step(actions.tolist(), luck)
        expected = [plain.observe(player) for player in plain.players]
        np.testing.assert_allclose(self.observations(), expected, rtol=0, atol=1e-6)
