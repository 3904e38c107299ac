"""From a formula to its automaton, by progression (Bacchus and Kabanza, 2000).

A state says what the rest of the trace must do. It is a disjunction of clauses, each a conjunction
of obligations: "this subformula holds (or fails) from the next step on". A strong obligation also
demands that there be a next step. Clauses and sets of letters are bit masks, so a state's edges are
computed for all letters at once.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce

from .dfa import Dfa, minimal_dfa
from .limits import MAX_PROPOSITIONS, FormulaTooLargeError, WorkBudget
from .syntax import Formula

Dnf = frozenset[int]  # a state: its clauses, each with a bit for each of its obligations
Edges = dict[Dnf, int]  # each successor, with a bit for each letter that leads to it

TRUE: Dnf = frozenset({0})
FALSE: Dnf = frozenset()


def build_dfa(formula: Formula) -> Dfa:
    propositions = tuple(sorted(formula.propositions()))
    if len(propositions) > MAX_PROPOSITIONS:
        raise FormulaTooLargeError(
            f"the formula has {len(propositions)} propositions, and the limit is {MAX_PROPOSITIONS}"
        )
    budget = WorkBudget()
    progression = _Progression(propositions, budget)
    states = [progression.obligation(formula, True, strong=not _holds_when_empty(formula))]
    number_of = {states[0]: 0}
    transitions = []
    for state in states:
        row = [0] * 2 ** len(propositions)
        budget.spend(len(row))
        for successor, letters in progression.state_edges(state).items():
            if number_of.setdefault(successor, len(states)) == len(states):
                states.append(successor)
            for letter in _bits(letters):
                row[letter] = number_of[successor]
        transitions.append(row)
    accepting = [progression.accepts(state) for state in states]
    return minimal_dfa(propositions, transitions, accepting, budget)


class _Progression:
    def __init__(self, propositions: tuple[str, ...], budget: WorkBudget) -> None:
        letters = range(2 ** len(propositions))
        self.all_letters = 2 ** len(letters) - 1
        self.letters_with = {
            name: sum(1 << letter for letter in letters if letter >> bit & 1)
            for bit, name in enumerate(propositions)
        }
        self.budget = budget
        self.obligations: list[tuple[Formula, bool, bool]] = []  # (formula, holds, strong)
        self.strong = 0  # a bit for each strong obligation
        self.formula_cache: dict[tuple[Formula, bool], Edges] = {}
        self.clause_cache: dict[int, Edges] = {}

    def obligation(self, formula: Formula, holds: bool, *, strong: bool) -> Dnf:
        key = (formula, holds, strong)
        if key not in self.obligations:
            self.obligations.append(key)
        clause = 1 << self.obligations.index(key)
        if strong:
            self.strong |= clause
        return frozenset({clause})

    def accepts(self, state: Dnf) -> bool:
        return any(not clause & self.strong for clause in state)

    def state_edges(self, state: Dnf) -> Edges:
        for clause in sorted(state.difference(self.clause_cache)):
            parts = [self.formula_edges(*self.obligations[bit][:2]) for bit in _bits(clause)]
            self.clause_cache[clause] = self.join(parts, conjunction=True)
        return self.join([self.clause_cache[clause] for clause in sorted(state)], conjunction=False)

    def formula_edges(self, formula: Formula, holds: bool) -> Edges:
        if (formula, holds) not in self.formula_cache:
            self.formula_cache[formula, holds] = self.expand(formula, holds)
        return self.formula_cache[formula, holds]

    def expand(self, formula: Formula, holds: bool) -> Edges:
        """A formula's edges by the expansion laws, or with `holds` false those of its negation."""

        def now(operand: Formula, sign: bool = True) -> Edges:
            return self.formula_edges(operand, holds == sign)

        def later(operand: Formula, *, strong: bool) -> Edges:
            return {self.obligation(operand, holds, strong=strong == holds): self.all_letters}

        def both(*parts: Edges) -> Edges:
            return self.join(parts, conjunction=holds)

        def either(*parts: Edges) -> Edges:
            return self.join(parts, conjunction=not holds)

        match formula.operator, formula.operands:
            case "atom", _:
                letters = self.letters_with[formula.name]
                others = self.all_letters ^ letters
                return {TRUE: letters, FALSE: others} if holds else {TRUE: others, FALSE: letters}
            case "true", _:
                return both()
            case "false", _:
                return either()
            case "last", _:
                return later(Formula("false"), strong=False)
            case "!", (operand,):
                return now(operand, False)
            case "&", operands:
                return both(*map(now, operands))
            case "|", operands:
                return either(*map(now, operands))
            case "->", (left, right):
                return either(now(left, False), now(right))
            case "<->", (left, right):
                return either(
                    both(now(left), now(right)), both(now(left, False), now(right, False))
                )
            case "X" | "WX", (operand,):
                return later(operand, strong=formula.operator == "X")
            case "F", (operand,):
                return either(now(operand), later(formula, strong=True))
            case "G", (operand,):
                return both(now(operand), later(formula, strong=False))
            case "U", (left, right):
                return either(now(right), both(now(left), later(formula, strong=True)))
            case "R", (left, right):
                return both(now(right), either(now(left), later(formula, strong=False)))
        raise AssertionError(formula.operator)

    def join(self, parts: Iterable[Edges], *, conjunction: bool) -> Edges:
        operation = self.conjoin if conjunction else self.disjoin
        neutral = {TRUE if conjunction else FALSE: self.all_letters}
        return reduce(lambda left, right: self.product(operation, left, right), parts, neutral)

    def product(self, operation: Callable[[Dnf, Dnf], Dnf], left: Edges, right: Edges) -> Edges:
        self.budget.spend(4 + len(left) * len(right) // 4)
        edges: Edges = {}
        for first, first_letters in left.items():
            for second, second_letters in right.items():
                if letters := first_letters & second_letters:
                    successor = operation(first, second)
                    edges[successor] = edges.get(successor, 0) | letters
        return edges

    def conjoin(self, left: Dnf, right: Dnf) -> Dnf:
        self.budget.spend(len(left) * len(right))
        return self.absorb({first | second for first in left for second in right})

    def disjoin(self, left: Dnf, right: Dnf) -> Dnf:
        return self.absorb(left | right)

    def absorb(self, clauses: set[int] | Dnf) -> Dnf:
        """Drop each clause that contains another, which makes the form canonical."""
        self.budget.spend(6 + 2 * len(clauses) + len(clauses) ** 2 // 8)
        kept: list[int] = []
        for clause in sorted(clauses):  # a subset is also the smaller number
            if all(smaller & ~clause for smaller in kept):
                kept.append(clause)
        return frozenset(kept)


def _holds_when_empty(formula: Formula) -> bool:
    """The formula's value on the empty trace, which only decides whether state 0 accepts."""
    values = [_holds_when_empty(operand) for operand in formula.operands]
    match formula.operator:
        case "!":
            return not values[0]
        case "&":
            return all(values)
        case "|":
            return any(values)
        case "->":
            return values[1] or not values[0]
        case "<->":
            return values[0] == values[1]
    return formula.operator in ("true", "last", "WX", "G", "R")


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
