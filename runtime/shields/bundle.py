"""A graph, an opponent stack, and the certificate that bounds the least risk under both.

The inductive bound follows Hamel-De le Court, Belardinelli and Goodall, arXiv:2503.07671.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..heartbeat import beat
from .graphs.graph import Graph
from .scalars import average, larger, largest
from .stack import action_values

MAX_SWEEPS = 10_000  # with no cap. Every sweep leaves a sound bound
_SETTLED = 1e-14


class Bundle:
    """Never changes: a budget means nothing under another certificate."""

    def __init__(
        self,
        graph: Graph,
        levels: Sequence[np.ndarray],
        arbitrary_share: float,
        *,
        rebuilt: bool = False,
    ) -> None:
        """Each level is float[steps left, state, others]."""
        self.graph, self.levels = graph, tuple(levels)
        self.arbitrary_share, self.rebuilt = arbitrary_share, rebuilt
        floors, states = len(self.levels), graph.sink + 1
        self.risk = np.zeros((floors, graph.layers, states))  # V[floor, steps left, state]
        # Q[floor, steps left, action, state], infinite for an action that the environment forbids
        self.action_risk = np.zeros((floors, graph.layers, graph.action_counts[0], states))
        self._barred = np.ascontiguousarray(np.where(graph.allowed.T, 0, np.inf))
        self._action_values: dict[int, np.ndarray] = {}
        for floor in range(floors):
            if graph.horizon:
                self._induce(floor)
            else:
                self._descend(floor)
        self.risk.flags.writeable = self.action_risk.flags.writeable = False

    def expectation(self, means: np.ndarray, floor: Any, where: Any) -> Any:
        """The most that opponents at the floor or above make of means[..., others].

        `where` selects from the steps left and the states.
        """
        share = self.arbitrary_share
        if share == 1:
            return largest(means)
        modelled = average(means, self.levels[-1][where])
        for level, policy in enumerate(self.levels[:-1]):
            if (possible := floor <= level) is not False:
                modelled = larger(modelled, average(means, policy[where]) * possible)
        if share == 0:
            return modelled
        return (1 - share) * modelled + share * largest(means)

    def action_values(self, floor: int) -> np.ndarray:
        """Only external policies need these, so they are computed when first asked for."""
        if floor not in self._action_values:
            self._action_values[floor] = action_values(self.graph, self.levels[floor])
        return self._action_values[floor]

    def _back_up(self, floor: int, steps_left: int, later: np.ndarray) -> np.ndarray:
        """Store Q, given the risk one step later, and return V."""
        beat()
        graph, risks = self.graph, self.action_risk[floor, steps_left]
        np.minimum(self.expectation(graph.upper_mean(later), floor, steps_left), 1, out=risks)
        risks += self._barred
        return np.where(graph.unsafe | graph.terminal, graph.unsafe, risks.min(0))

    def _induce(self, floor: int) -> None:
        risk = self.risk[floor]
        risk[0] = self.graph.unsafe
        for steps_left in range(1, self.graph.layers):
            risk[steps_left] = self._back_up(floor, steps_left, risk[steps_left - 1])

    def _descend(self, floor: int) -> None:
        """With no cap: 0 on the largest surely safe set, and down from 1 elsewhere."""
        exposed = self.graph.unsafe
        while not np.array_equal(wider := self._back_up(floor, 0, 1.0 * exposed) > 0, exposed):
            exposed = wider
        risk = 1.0 * exposed
        for _ in range(MAX_SWEEPS):
            before, risk = risk, self._back_up(floor, 0, risk)
            if (before - risk).max() <= _SETTLED:
                break
        self._back_up(floor, 0, risk)
        self.risk[floor, 0] = risk
