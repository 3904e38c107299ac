"""The protocol of a game that lists its transitions, and the breadth-first search over one.

Shields search a PettingZoo environment's `transitions` this way, and exact verification an
`EnumerableGame`'s `successors`. Nothing here imports JAX.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...spec.errors import InputError
from ..heartbeat import beat

ROUNDING = 1e-6  # admits probabilities that were computed in float32


class Transitions(NamedTuple):
    """Every outcome of every playable joint action in a batch of states. Targets may repeat."""

    playable: np.ndarray  # bool[state, joint action]
    origin: np.ndarray  # int[outcome]: its state and joint action, as a flat index into `playable`
    probability: np.ndarray  # float64[outcome]
    target: np.ndarray  # [outcome]: the next state, as an integer or any hashable object
    terminated: np.ndarray  # bool[outcome], which must follow from the target
    extras: Any  # what else the caller of `search` needs to know about this batch


class ListedGame(Protocol):
    """A game that lists its transitions."""

    starts: dict[Any, float]  # the probability of each first state
    horizon: int | None  # None if episodes have no cap
    batch_size: int  # the most states to list at once

    def transitions(self, states: list[Any]) -> Transitions:
        """The outcomes of one step from each of these states."""
        ...

    def check_size(self, found: int, expanded: int) -> None:
        """Raises if finding so many states, or listing the steps from so many, passes a limit."""

    def describe(self, state: Any, joint_action: int) -> str:
        """A state and a joint action in the user's terms, for an error message."""
        ...


class StateIndex(dict[Any, int]):
    """`index[state]` is a state's number. A new state gets the next one, from 0."""

    def __init__(self, describe: Callable[[Any], str] = repr) -> None:
        self.describe = describe
        self.states: list[Any] = []  # by number
        self.terminal: dict[int, bool] = {}  # by number, where it is known

    def __missing__(self, state: Hashable) -> int:
        number = self[state] = len(self.states)
        self.states.append(state)
        return number

    def mark(self, number: int, terminal: bool) -> None:
        """Records whether episodes end in a state, and refuses one where they only sometimes do."""
        if self.terminal.setdefault(number, terminal) != terminal:
            raise InputError(
                f"The episode ends in {self.describe(self.states[number])} at some times and not "
                "at others. The state must hold all that decides this."
            )


def checked_starts(start_states: Any) -> Mapping[Any, float]:
    """What a game's method `start_states` returns. Refuses all but a distribution."""
    if not callable(start_states):
        raise InputError(f"start_states must be a method, not {start_states!r:.200}.")
    starts: Any = start_states()
    chances = starts.values() if isinstance(starts, Mapping) else ()
    if not is_distribution(chances):
        raise InputError(
            f"start_states() must map states to probabilities that sum to 1, not {starts!r:.200}."
        )
    return starts


def is_distribution(chances: Collection[float]) -> bool:
    """Whether none is negative and they sum to 1, up to rounding."""
    return abs(sum(chances) - 1) <= ROUNDING and min(chances) >= -ROUNDING


def search(game: ListedGame, index: StateIndex) -> Iterator[tuple[np.ndarray, Transitions]]:
    """Enters in an empty `index` every state that some play reaches within the horizon.

    Yields batches of the states in which agents still act: their numbers, int[state], and their
    transitions. Those keep only the outcomes of positive probability, and have numbers as targets.
    """
    for start in game.starts:
        index.mark(index[start], terminal=False)
    visited = expanded = depth = 0
    while visited < len(index) and depth != game.horizon:
        layer = [number for number in range(visited, len(index)) if not index.terminal[number]]
        visited, expanded, depth = len(index), expanded + len(layer), depth + 1
        game.check_size(len(index), expanded)
        for first in range(0, len(layer), game.batch_size):
            beat()
            numbers = layer[first : first + game.batch_size]
            step = _possible_outcomes(game, [index.states[number] for number in numbers])
            target = np.fromiter(map(index.__getitem__, step.target.tolist()), np.int32)
            game.check_size(len(index), expanded)
            for code in np.unique(2 * target + step.terminated).tolist():
                index.mark(code // 2, terminal=code % 2 == 1)
            yield np.array(numbers), step._replace(target=target)


def _possible_outcomes(game: ListedGame, states: list[Any]) -> Transitions:
    """The transitions of positive probability. Refuses probabilities that are no distribution."""
    playable, origin, probability, target, terminated, extras = game.transitions(states)
    totals = np.bincount(origin, probability, playable.size)
    wrong = playable.ravel() & ~(abs(totals - 1) <= ROUNDING)  # NaN is wrong too
    wrong[origin[probability < -ROUNDING]] = True
    if wrong.any():
        first = int(wrong.argmax())
        state, joint_action = divmod(first, playable.shape[1])
        raise InputError(
            f"From {game.describe(states[state], joint_action)}: the probabilities "
            f"{probability[origin == first].tolist()!r:.200} are negative or do not sum to 1."
        )
    outcomes = (part[probability > 0] for part in (origin, probability, target, terminated))
    return Transitions(playable, *outcomes, extras=extras)
