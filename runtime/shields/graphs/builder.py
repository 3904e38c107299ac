"""Gathers the states and transitions of a graph, and lays them out as arrays."""

from collections.abc import Hashable
from math import prod
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from ...envs.transitions import StateIndex
from ..protocol import Subject, state_key
from .graph import Graph, TooLarge

MAX_ENTRIES = 40_000_000  # states × joint actions × successors

Node = tuple[Hashable, bool]  # a state of the environment, and whether it was entered at a cost


class GraphBuilder:
    """An unfinished graph, whose states are numbered in the order in which they were met.

    A triple is a state, the focal agent's action and its opponents' joint action. Its number is
    state × joint actions + joint action, and in a joint action the opponents' index runs fastest.
    """

    def __init__(self, subject: Subject, max_states: int) -> None:
        self.subject, self.max_states = subject, max_states
        self.horizon = subject.horizon()
        self.joint_actions = prod(subject.counts)
        self.index = StateIndex(lambda node: f"the state {node[0]!r:.200}")
        self.start: dict[int, float] = {}  # in proportion to each state's probability
        self.masks: dict[int, np.ndarray] = {}  # bool[action, others], where some is forbidden
        self.rewards: dict[int, np.ndarray] = {}  # float[joint action, agent] of a state
        self._parts: list[tuple[np.ndarray, ...]] = []  # triples, their successors, and weights
        self._width = 1  # the most successors of one triple

    def name(self, state: int) -> str:
        return self.index.describe(self.index.states[state])

    def add(self, triples: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        """Records all outcomes of some triples, as flat arrays. Repeated outcomes are summed."""
        pairs, which = np.unique(triples * len(self.index) + targets, return_inverse=True)
        triples, targets = np.array(np.divmod(pairs, len(self.index)), np.int32)
        self._parts.append((triples, targets, np.bincount(which, weights)))
        self._width = int(np.unique(triples, return_counts=True)[1].max(initial=self._width))
        self.check_size(len(self.index))

    def check_size(self, found: int, expanded: int = 0) -> None:
        """Raises TooLarge if a graph of `found` states is past a limit, expanded or not."""
        if found > self.max_states:
            raise TooLarge(
                f"The graph has more than {self.max_states:,} states. Leave out of the state "
                "whatever does not affect transitions, costs or rewards, or raise the shield's "
                "max_states."
            )
        if found * self.joint_actions * self._width > MAX_ENTRIES:
            raise TooLarge(
                f"The graph has at least {found:,} states × {self.joint_actions:,} joint actions × "
                f"{self._width:,} successors, past the limit of {MAX_ENTRIES:,} entries."
            )

    def finish(self, *, sink_column: bool, **learned: Any) -> Graph:
        """The graph, with its states sorted, or in the order met if they cannot be compared."""
        nodes, sink = self.index.states, len(self.index)
        try:
            order = sorted(range(sink), key=nodes.__getitem__)
        except TypeError:
            order = list(range(sink))
        place = np.argsort(order).astype(np.int32)
        states, unsafe = zip(*(nodes[number] for number in order), strict=True)
        shape = (sink + 1, self.subject.counts[0], prod(self.subject.counts[1:]))

        def table(values: dict[int, Any], default: Any, *axes: int) -> np.ndarray:
            result = np.full((sink + 1, *axes), default)
            for number, value in values.items():
                result[place[number]] = value
            return result

        playable = table(self.masks, True, *shape[1:])
        rewards = table(self.rewards, 0.0, self.joint_actions, len(self.subject.players))
        successor, weight = self._outcomes(place, self._width + sink_column)
        return Graph(
            agents=self.subject.names,
            action_counts=self.subject.counts,
            horizon=self.horizon,
            declared_horizon=self.subject.declared_horizon(),
            keys=[state_key(state) for state in states],
            unsafe=np.array([*unsafe, True]),
            terminal=table(self.index.terminal, False),
            start=table(self.start, 0.0) / sum(self.start.values()),
            allowed=playable.max(2),
            others_allowed=playable.max(1),
            successor=successor.reshape(*shape, -1),
            weight=weight.reshape(*shape, -1),
            reward=np.moveaxis(rewards, -1, 0).reshape(-1, *shape),
            states=states,
            **learned,
        )

    def _outcomes(self, place: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Successors and their weights, [triple, outcome], with the states numbered by `place`."""
        sink, joint = len(place), self.joint_actions
        triples, targets, weights = map(np.concatenate, zip(*self._parts, strict=True))
        self._parts.clear()
        rows = place[triples // joint] * joint + triples % joint
        matrix = coo_array((weights, (rows, place[targets])), ((sink + 1) * joint, sink)).tocsr()
        listed = np.arange(width) < np.diff(matrix.indptr)[:, None]
        successor, weight = np.full(listed.shape, sink, np.int32), np.zeros(listed.shape)
        successor[listed], weight[listed] = matrix.indices, matrix.data
        return successor, weight
