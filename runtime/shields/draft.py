"""A graph while it is being explored or collected."""

from array import array
from collections.abc import Hashable
from math import prod
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from ...spec.errors import InputError
from .graph import Graph, check_size
from .protocol import Subject, hashable, state_key


class Draft:
    """States are numbered as they are met, and a triple is state × joint actions + joint action.

    Within a joint action the opponents' index runs fastest.
    """

    def __init__(self, subject: Subject, max_states: int) -> None:
        self.subject, self.max_states = subject, max_states
        self.horizon = subject.horizon()
        self.joint_actions = prod(subject.counts)
        self.nodes: list[tuple[Hashable, bool]] = []  # each state, and whether it is unsafe
        self.terminal: dict[int, bool] = {}
        self.start: dict[int, float] = {}
        self.masks: dict[int, np.ndarray] = {}  # bool[action, others], where some is forbidden
        self.triples, self.targets, self.weights = array("q"), array("i"), array("d")
        self.rewards: dict[int, np.ndarray] = {}  # float[joint action, agent] of a state
        self.width = 1  # the most successors of one triple
        self._numbers: dict[tuple[Hashable, bool], int] = {}

    def number(self, state: Any, unsafe: bool = False) -> int:
        try:
            return self._numbers[state, unsafe]
        except (KeyError, TypeError):
            node = (hashable(state, "The environment"), unsafe)
        self._numbers[node] = len(self.nodes)
        self.nodes.append(node)
        self.widen(self.width)
        return len(self.nodes) - 1

    def widen(self, successors: int) -> None:
        self.width = max(self.width, successors)
        check_size(len(self.nodes), self.joint_actions, self.width, self.max_states)

    def mark(self, state: int, terminal: bool) -> None:
        if self.terminal.setdefault(state, terminal) != terminal:
            raise self.not_markov(state, "The episode ends in {} at some times and not at others")

    def not_markov(self, state: int, fault: str) -> InputError:
        return InputError(
            f"{fault.format(self.describe(state))}. The state must hold all that decides this."
        )

    def describe(self, state: int) -> str:
        return f"the state {self.nodes[state][0]!r:.200}"

    def add(self, triple: int, successors: dict[int, Any]) -> None:
        self.triples.extend([triple] * len(successors))
        self.targets.extend(successors)
        self.weights.extend(successors.values())
        if len(successors) > self.width:
            self.widen(len(successors))

    def finish(self, *, sink_column: bool, **learned: Any) -> Graph:
        """Lay the states out in their own order, or as they were met if they have none."""
        sink = len(self.nodes)
        try:
            order = sorted(range(sink), key=self.nodes.__getitem__)
        except TypeError:
            order = list(range(sink))
        place = np.argsort(order).astype(np.int32)
        states, unsafe = zip(*(self.nodes[number] for number in order), strict=True)
        shape = (sink + 1, self.subject.counts[0], prod(self.subject.counts[1:]))

        def table(values: dict[int, Any], default: Any, *axes: int) -> np.ndarray:
            result = np.full((sink + 1, *axes), default)
            for number, value in values.items():
                result[place[number]] = value
            return result

        playable = table(self.masks, True, *shape[1:])
        rewards = table(self.rewards, 0.0, self.joint_actions, len(self.subject.players))
        successor, weight = self._outcomes(place, self.width + sink_column)
        return Graph(
            agents=self.subject.names,
            action_counts=self.subject.counts,
            horizon=self.horizon,
            declared_horizon=self.subject.declared_horizon(),
            keys=[state_key(state) for state in states],
            unsafe=np.array([*unsafe, True]),
            terminal=table(self.terminal, False),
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
        sink, joint = len(place), self.joint_actions
        triples = np.asarray(self.triples)
        rows = place[triples // joint] * np.int32(joint) + (triples % joint).astype(np.int32)
        entries = np.asarray(self.weights), (rows, place[np.asarray(self.targets)])
        matrix = coo_array(entries, ((sink + 1) * joint, sink)).tocsr()
        listed = np.arange(width) < np.diff(matrix.indptr)[:, None]
        successor, weight = np.full(listed.shape, sink, np.int32), np.zeros(listed.shape)
        successor[listed], weight[listed] = matrix.indices, matrix.data
        return successor, weight
