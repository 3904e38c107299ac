"""Office World (Toro Icarte et al., "Reward Machines", JAIR 2022), as a JAX game.

The map is theirs. The game knows no task: it only labels cells, and ends when a plant breaks.
"""

import jax
import jax.numpy as jnp
import numpy as np
from studyctl.runtime.envs.game import Game, Step

# Cells have odd coordinates here, and # between two of them is a wall. The agent starts at @.
MAP = """
#########################
#     #     #     #     #
#     #     #     #     #
#  b     *     *     c  #
#     #     #     #     #
#     #f    #     #     #
### ##### ##### ##### ###
#     #     #     #     #
#     #     #     #     #
#  *  #  o  #  m  #  *  #
#     #     #     #     #
#     #     #     #     #
### ################# ###
#     #     #    f#     #
#     #     #     #     #
#  a @   *     *     d  #
#     #     #     #     #
#     #     #     #     #
#########################
"""
MARKS = {"f": "coffee", "m": "mail", "o": "office", "*": "plant", **{x: x for x in "abcd"}}
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left


class Office(Game):
    agents = ("robot",)
    num_actions = (len(MOVES),)
    propositions = tuple(MARKS.values())
    horizon = 1000

    def __init__(self) -> None:
        grid = np.array([list(row) for row in MAP.split("\n")[1:-1]])
        cells = [(y, x) for y in range(1, grid.shape[0], 2) for x in range(1, grid.shape[1], 2)]

        def after(y: int, x: int, dy: int, dx: int) -> int:
            return cells.index((y, x) if grid[y + dy, x + dx] == "#" else (y + 2 * dy, x + 2 * dx))

        self.successors = np.array([[after(*cell, *move) for move in MOVES] for cell in cells])
        self.labels = np.array([[grid[cell] == mark for mark in MARKS] for cell in cells])
        self.start = [grid[cell] for cell in cells].index("@")

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.int32(self.start)

    def step(self, state: jax.Array, actions: jax.Array, chance: jax.Array) -> Step:
        cell = jnp.asarray(self.successors)[state, actions[0]]
        labels = jnp.asarray(self.labels)[cell]
        return Step(cell, labels, labels[self.propositions.index("plant")])

    def observe(self, state: jax.Array, agent: int) -> jax.Array:
        return jax.nn.one_hot(state, len(self.labels))
