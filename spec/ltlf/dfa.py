"""Deterministic finite automata over sets of propositions."""

import hashlib
import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from .limits import MAX_STATES, FormulaTooLargeError, WorkBudget


@dataclass(frozen=True)
class Dfa:
    """A complete automaton that starts in state 0. A letter is a bit mask of true propositions."""

    propositions: tuple[str, ...]  # sorted; the first is the lowest bit of a letter
    transitions: tuple[tuple[int, ...], ...]  # [state][letter]
    accepting: tuple[bool, ...]  # [state]

    @property
    def num_states(self) -> int:
        return len(self.accepting)

    @cached_property
    def fingerprint(self) -> str:
        """A digest that is equal for equivalent formulas over the same propositions."""
        tables = json.dumps([self.propositions, self.transitions, self.accepting])
        return hashlib.sha256(tables.encode()).hexdigest()

    def letter(self, labels: Collection[str]) -> int:
        """The letter for one step's labels. Those that the formula does not mention are ignored."""
        if isinstance(labels, str):
            raise TypeError(f"a step's labels are a set of names, such as {{{labels!r}}}")
        return sum(1 << bit for bit, name in enumerate(self.propositions) if name in labels)

    def accepts(self, trace: Iterable[Collection[str]]) -> bool:
        """Whether the formula holds on `trace`, which is one set of labels for each step."""
        state = 0
        for labels in trace:
            state = self.transitions[state][self.letter(labels)]
        return self.accepting[state]

    def outcomes(self, horizon: int | None = None, *, stops_early: bool = True) -> set[bool]:
        """Whether some episode is accepted (True is in the set), and some rejected (False is).

        Episodes have `horizon` steps, or with `stops_early` any number from 1 to that.
        """
        successors = [set(row) for row in self.transitions]
        states = {0}
        for _ in range(horizon or self.num_states):
            reached = set().union(*(successors[state] for state in states))
            if stops_early:
                reached |= successors[0]
            if reached == states:
                break
            states = reached
        return {self.accepting[state] for state in states}


def minimal_dfa(
    propositions: tuple[str, ...],
    transitions: Sequence[Sequence[int]],
    accepting: Sequence[bool],
    budget: WorkBudget,
) -> Dfa:
    """Merge equivalent states, and number the rest breadth-first with letters ascending."""
    class_of = _equivalence_classes(transitions, accepting, budget)
    representatives = [0]
    number_of = {class_of[0]: 0}
    for state in representatives:
        for successor in transitions[state]:
            if class_of[successor] not in number_of:
                number_of[class_of[successor]] = len(representatives)
                representatives.append(successor)
    if len(representatives) > MAX_STATES:
        raise FormulaTooLargeError(
            f"the formula needs {len(representatives):,} states, and the limit is {MAX_STATES}"
        )
    rows = (
        tuple(number_of[class_of[successor]] for successor in transitions[state])
        for state in representatives
    )
    return Dfa(propositions, tuple(rows), tuple(accepting[state] for state in representatives))


def _equivalence_classes(
    transitions: Sequence[Sequence[int]], accepting: Sequence[bool], budget: WorkBudget
) -> list[int]:
    """Each state's class of equivalent states, by Moore's partition refinement."""
    columns = set(zip(*transitions, strict=True))  # letters that act alike count once
    class_of = [int(accepts) for accepts in accepting]
    while True:
        budget.spend(len(accepting) * (1 + len(columns) // 8))
        successors = ([class_of[state] for state in column] for column in columns)
        numbers: dict[tuple[int, ...], int] = {}
        refined = [
            numbers.setdefault(signature, len(numbers))
            for signature in zip(class_of, *successors, strict=True)
        ]
        if len(numbers) == len(set(class_of)):
            return refined
        class_of = refined
