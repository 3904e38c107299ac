"""A finite game as arrays: exact probabilities, or counts from which intervals follow."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ....spec.errors import InputError
from ..protocol import state_key
from .intervals import Intervals, UpperMeanSweep, intervals_from_counts

FORMAT_VERSION = 1
MAX_TABLE = 150_000_000  # numbers in the tables over steps, states and actions of one bundle


class TooLarge(InputError):
    """A graph, or a computation on it, is past a stated limit."""


class Collection(NamedTuple):
    """The unshielded play behind a learned graph."""

    steps: int
    episodes: int  # the last of them may be unfinished
    violations: int  # episodes with a positive cost


class SuccessorSlots(NamedTuple):
    """The successors of each state under all actions, in state order, padded with the sink."""

    state: np.ndarray  # int[state, slot]
    of_outcome: np.ndarray  # int[state, action, others, outcome]
    safe: np.ndarray  # float[state, slot]: 1 or 0


class Outcomes(NamedTuple):
    """Every possible outcome as the game lists it. Those of one triple lie together."""

    triple: np.ndarray  # int[outcome]: a flat index into [state, action, others]
    target: np.ndarray  # int[outcome]
    probability: np.ndarray  # float[outcome]
    payoffs: np.ndarray  # float32[outcome, 2, agent]: rewards, then costs

    @property
    def most(self) -> int:
        """The most outcomes of one triple."""
        return int(np.bincount(self.triple).max())


@dataclass(frozen=True, eq=False)
class Graph:
    """A game's states and transitions, as seen by one focal agent.

    The axis `action` is the focal agent's, and `others` the joint action of its opponents.
    The last state is the sink: unsafe, and the end of all that is unknown. A state that is entered
    both with and without cost is listed twice, so that being unsafe belongs to states.
    """

    agents: tuple[str, ...]  # the focal agent first
    action_counts: tuple[int, ...]
    horizon: int | None
    keys: Sequence[str]  # of every state but the sink
    unsafe: np.ndarray  # bool[state]
    terminal: np.ndarray  # bool[state]
    start: np.ndarray  # float[state]
    allowed: np.ndarray  # bool[state, action]
    others_allowed: np.ndarray  # bool[state, others]
    successor: np.ndarray  # int32[state, action, others, outcome], padded with the sink
    weight: np.ndarray  # float, of that shape: probabilities, or counts in a learned graph
    reward: np.ndarray  # float[agent, state, action, others]
    collection: Collection | None = None  # None for an exact graph
    max_successors: int = 0
    interval_error: float = 0.0  # the probability that one given interval is wrong
    declared_horizon: int | None = None  # the environment's attribute, which may not be its cap
    states: Sequence[Hashable] | None = field(default=None, repr=False)  # None in a stored graph
    outcomes: Outcomes | None = field(default=None, repr=False)  # kept on request; never stored

    @cached_property
    def is_exact(self) -> bool:
        return self.collection is None

    @cached_property
    def sink(self) -> int:
        return len(self.keys)

    @property
    def layers(self) -> int:
        """Tables have a layer for each number of steps left. With no cap that number stays 0."""
        return (self.horizon or 0) + 1

    def find(self, state: Hashable, unsafe: bool = False) -> int:
        """The number of a state, or the sink's."""
        number = self._found.get((state, unsafe))
        if number is None:
            number = self.numbers.get((state_key(state), unsafe), self.sink)
            if number != self.sink:
                self._found[state, unsafe] = number
        return number

    def numbers_of(self, other: "Graph") -> np.ndarray:
        """int[state of another graph of this game]: its number here, or the sink's."""
        return np.array([*(self.numbers.get(node, self.sink) for node in other.numbers), self.sink])

    def describe(self, state: int) -> str:
        return "an unknown state" if state == self.sink else f"the state {self.keys[state]:.200}"

    @cached_property
    def numbers(self) -> dict[tuple[str, bool], int]:
        nodes = zip(self.keys, self.unsafe.tolist(), strict=False)
        return {node: number for number, node in enumerate(nodes)}

    @cached_property
    def _found(self) -> dict[tuple[Hashable, bool], int]:
        return {}

    @cached_property
    def visited(self) -> np.ndarray:
        """bool[state]: whether any transition from it is listed."""
        return self.weight.max((1, 2, 3)) > 0

    @cached_property
    def uniform(self) -> np.ndarray:
        """float[state, others]: opponents who pick uniformly among their allowed actions."""
        return np.asfortranarray(self.others_allowed / self.others_allowed.sum(1, keepdims=True))

    @cached_property
    def intervals(self) -> Intervals:
        playable = self.allowed[:, :, None] & self.others_allowed[:, None, :]
        return intervals_from_counts(
            self.weight, playable, self.max_successors, self.interval_error
        )

    @cached_property
    def slots(self) -> SuccessorSlots:
        listed = self.successor.reshape(self.sink + 1, -1)
        order = listed.argsort(1)
        ascending = np.take_along_axis(listed, order, 1)
        rank = (np.diff(ascending, axis=1, prepend=ascending[:, :1]) != 0).cumsum(1)
        state = np.full((len(listed), rank.max() + 1), self.sink, np.int32)
        np.put_along_axis(state, rank, ascending, 1)
        of_outcome = np.empty_like(rank)
        np.put_along_axis(of_outcome, order, rank, 1)
        return SuccessorSlots(
            state, of_outcome.reshape(self.successor.shape), 1.0 - self.unsafe[state]
        )

    @cached_property
    def slot_count(self) -> int:
        """The most successors that any state has."""
        return max(1, int((self.slots.state != self.sink).sum(1).max()))

    @cached_property
    def _matrix(self) -> csr_array:
        """Estimated probabilities [triple, next state], with a triple's state running fastest."""
        weight, successor = (table.transpose(1, 2, 0, 3) for table in (self.weight, self.successor))
        listed = weight > 0
        lengths = listed.sum(-1, np.int32).ravel()
        mass = weight[listed]
        if not self.is_exact:
            mass /= np.repeat(weight.sum(-1).ravel(), lengths)
        starts = np.concatenate([[0], lengths]).cumsum(dtype=np.int32)
        return csr_array((mass, successor[listed], starts), (lengths.size, self.sink + 1))

    @cached_property
    def _sweep(self) -> UpperMeanSweep:
        *bounds, successor = (t.transpose(1, 2, 0, 3) for t in (*self.intervals, self.successor))
        return UpperMeanSweep(Intervals(*bounds), successor)

    def by_action(self, table: np.ndarray) -> np.ndarray:
        """[state, action, others] as [action, state, others], laid out like `mean`'s result."""
        return np.ascontiguousarray(table.transpose(1, 2, 0)).swapaxes(1, 2)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """[action, state, others]: the mean next value by point estimates; 0 where unvisited."""
        return (
            (self._matrix @ values).reshape(self.action_counts[0], -1, len(values)).swapaxes(1, 2)
        )

    def upper_mean(self, values: np.ndarray) -> np.ndarray:
        """[action, state, others]: the largest mean next value that the graph allows."""
        if self.is_exact:
            return self.mean(values)
        return self._sweep(values).swapaxes(1, 2)

    def check_tables(self, count: int) -> None:
        """Refuse `count` tables over steps, states and actions if they would not fit."""
        actions = max(self.action_counts[0], prod(self.action_counts[1:]))
        if (size := count * self.layers * (self.sink + 1) * actions) > MAX_TABLE:
            raise TooLarge(
                f"{self.sink:,} states at horizon {self.horizon} need tables of {size:,} numbers, "
                f"past the limit of {MAX_TABLE:,}. Use fewer states, steps or opponent levels."
            )

    def to_record(self) -> dict[str, Any]:
        """NumPy arrays, and builtins that JSON can hold."""
        record = {each.name: getattr(self, each.name) for each in fields(self)}
        del record["states"], record["outcomes"]
        lists = {key: list(value) for key, value in record.items() if isinstance(value, tuple)}
        return record | lists | {"format_version": FORMAT_VERSION}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Graph":
        values = dict(record)
        if (version := values.pop("format_version", None)) != FORMAT_VERSION:
            raise InputError(f"A stored graph has format {version}, not {FORMAT_VERSION}.")
        values |= {key: tuple(values[key]) for key in ("agents", "action_counts")}
        if values["collection"] is not None:
            values["collection"] = Collection(*values["collection"])
        return cls(**values)
