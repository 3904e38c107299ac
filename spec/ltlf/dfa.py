"""Deterministic finite automata over sets of propositions."""

import hashlib
import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True)
class Dfa:
    """A complete automaton that starts in state 0. A letter is a bit mask of true propositions."""

    propositions: tuple[str, ...]  # sorted; the first is the lowest bit of a letter
    table: tuple[bytes, ...] = field(repr=False)  # [state][letter]: the next state
    accepting: tuple[bool, ...]  # [state]

    @property
    def num_states(self) -> int:
        return len(self.accepting)

    @cached_property
    def transitions(self) -> tuple[tuple[int, ...], ...]:
        """The table as tuples, which take eight times its memory."""
        return tuple(map(tuple, self.table))

    @cached_property
    def fingerprint(self) -> str:
        """A digest that is equal for equivalent formulas over the same propositions."""
        # That of the JSON of [propositions, transitions, accepting], one row at a time.
        digest = hashlib.sha256(f"[{json.dumps(self.propositions)}, [".encode())
        for state, row in enumerate(self.table):
            digest.update(f"{', ' if state else ''}{json.dumps(list(row))}".encode())
        digest.update(f"], {json.dumps(self.accepting)}]".encode())
        return digest.hexdigest()

    def letter(self, labels: Collection[str]) -> int:
        """The letter for one step's labels. Those that the formula does not mention are ignored."""
        if isinstance(labels, str):
            raise TypeError(f"a step's labels are a set of names, such as {{{labels!r}}}")
        return sum(1 << bit for bit, name in enumerate(self.propositions) if name in labels)

    def accepts(self, trace: Iterable[Collection[str]]) -> bool:
        """Whether the formula holds on `trace`, which is one set of labels for each step."""
        state = 0
        for labels in trace:
            state = self.table[state][self.letter(labels)]
        return self.accepting[state]

    def outcomes(self, horizon: int | None = None, *, stops_early: bool = True) -> set[bool]:
        """Whether some episode is accepted (True is in the set), and some rejected (False is).

        Episodes have `horizon` steps, or with `stops_early` any number from 1 to that.
        """
        successors = [set(filter(row.__contains__, range(self.num_states))) for row in self.table]
        states = {0}
        for _ in range(horizon or self.num_states):
            reached = set().union(*(successors[state] for state in states))
            if stops_early:
                reached |= successors[0]
            if reached == states:
                break
            states = reached
        return {self.accepting[state] for state in states}


def canonical_dfa(
    propositions: tuple[str, ...], table: Sequence[bytes], accepting: Sequence[bool]
) -> Dfa:
    """Renumbers the states breadth-first from state 0, with letters ascending."""
    order, others = [0], set(range(1, len(table)))
    for state in order:
        found = sorted(filter(table[state].__contains__, others), key=table[state].index)
        order += found
        others.difference_update(found)
    numbers = bytes.maketrans(bytes(order), bytes(range(len(order))))
    rows = tuple(table[state].translate(numbers) for state in order)
    return Dfa(propositions, rows, tuple(accepting[state] for state in order))
