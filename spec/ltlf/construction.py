"""From a formula to its automaton, part by part, minimising each part before it is used.

A state says what the rest of the trace must do. It is a disjunction of clauses, each a conjunction
of obligations. An obligation says whether the trace may end here, and has edges: a decision diagram
from the next letter to the next state. States are named by their leaves in those diagrams.

A subformula's edges follow from its operands' by progression (Bacchus and Kabanza, 2000). The
states that they reach are then minimised, and each that remains becomes a single obligation. So
the operator above works on small automata, however its operands were written.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import reduce
from itertools import permutations

from .dfa import Dfa, canonical_dfa
from .diagrams import Diagrams
from .limits import MAX_PROPOSITIONS, MAX_STATES, FormulaTooLargeError, WorkBudget
from .syntax import Formula

Clause = frozenset[int]  # of obligations
Dnf = frozenset[Clause]
Operation = Callable[[int, int], int]  # on edges

WEAK = ("WX", "G", "R", "W")  # the operators that let the trace end

# A larger part stays as it is, and only those of its states are built that the whole reaches.
PART_STATES = 4 * MAX_STATES
# Comparing a part's states takes time quadratic in its diagrams, so larger parts go without.
COMPARED_NODES = 300


def build_dfa(formula: Formula) -> Dfa:
    # Propositions that are written near each other tend to interact, which keeps diagrams small.
    order = list(dict.fromkeys(part.name for part in formula.parts() if part.operator == "atom"))
    if len(order) > MAX_PROPOSITIONS:
        raise FormulaTooLargeError(
            f"the formula has {len(order)} propositions, and the limit is {MAX_PROPOSITIONS}"
        )
    builder = _Builder(order)
    start = builder.obligation(builder.part(formula, True), may_end=_holds_when_empty(formula))
    states, _ = builder.reachable(builder.minimised(start, most=None))
    if len(states) > MAX_STATES:
        raise FormulaTooLargeError(
            f"the formula needs {len(states):,} states, and the limit is {MAX_STATES}"
        )
    numbers = {state: number for number, state in enumerate(states)}
    table = builder.diagrams.tables(map(builder.edges, states), numbers)
    return canonical_dfa(tuple(sorted(order)), table, list(map(builder.accepts, states)))


class _Builder:
    def __init__(self, order: list[str]) -> None:
        self.budget = WorkBudget()
        self.diagrams = Diagrams[Dnf](order, self.budget)
        self.true = self.diagrams.leaf(frozenset({Clause()}))
        self.false = self.diagrams.leaf(frozenset())
        self.conjoin = self.diagrams.operation(self.conjunction, self.true, self.false)
        self.disjoin = self.diagrams.operation(self.disjunction, self.false, self.true)
        self.may_end: set[int] = set()  # an obligation is named by the state that is just it
        self.weaker: dict[int, set[int]] = {}  # what an obligation is known to strictly imply
        self.state_edges: dict[int, int] = {}
        self.clause_edges: dict[Clause, int] = {}
        self.parts: dict[tuple[Formula, bool], int] = {}

    # From formulas to edges

    def part(self, formula: Formula, holds: bool) -> int:
        """The edges of a formula, or with `holds` false those of its negation."""
        if (formula, holds) not in self.parts:
            self.parts[formula, holds] = self.progress(formula, holds)
        return self.parts[formula, holds]

    def progress(self, formula: Formula, holds: bool) -> int:
        # Negation swaps each operator for its dual.
        both, either = (self.conjoin, self.disjoin) if holds else (self.disjoin, self.conjoin)
        true, false = (self.true, self.false) if holds else (self.false, self.true)

        def now(operand: Formula, sign: bool = True) -> int:
            return self.part(operand, holds == sign)

        def loop(left: int, right: int, outer: Operation, inner: Operation) -> int:
            """A formula that unfolds to itself, as `a U b` does to `b | (a & X (a U b))`."""
            self.compare_states(left)
            self.compare_states(right)
            itself = self.obligation(false, may_end=(formula.operator in WEAK) == holds)
            self.state_edges[itself] = outer(right, inner(left, itself))
            return self.minimised(self.state_edges[itself])

        match formula.operator, formula.operands:
            case "atom", _:
                return self.diagrams.branch(self.diagrams.order.index(formula.name), false, true)
            case "true", _:
                return true
            case "false", _:
                return false
            case "last", _:
                return self.obligation(false, may_end=holds)
            case "!", (operand,):
                return now(operand, False)
            case "&", operands:
                return self.join(both, map(now, operands))
            case "|", operands:
                return self.join(either, map(now, operands))
            case "->", (left, right):
                return self.join(either, [now(left, False), now(right)])
            case "<->", (left, right):
                cases = (both(now(left, sign), now(right, sign)) for sign in (True, False))
                return self.join(either, cases)
            case "X" | "X[!]" | "WX", (operand,):
                return self.obligation(now(operand), may_end=(formula.operator in WEAK) == holds)
            case ("F", (Formula("|", terms),)) | ("G", (Formula("&", terms),)):
                # Term by term, since G (F a & F b & ...) is small and its operand is not.
                parts = (now(Formula(formula.operator, (term,))) for term in terms)
                return self.join(both if formula.operator == "G" else either, parts)
            case "F", (operand,):
                return loop(true, now(operand), either, both)
            case "G", (operand,):
                return loop(false, now(operand), both, either)
            case "U" | "W", (left, right):
                return loop(now(left), now(right), either, both)
            case "M" | "R", (left, right):
                return loop(now(left), now(right), both, either)
        raise AssertionError(formula.operator)

    def join(self, operation: Operation, parts: Iterable[int]) -> int:
        return reduce(lambda left, right: self.minimised(operation(left, right)), parts)

    # States

    def obligation(self, edges: int, *, may_end: bool) -> int:
        """A new obligation, which is also the state that demands nothing else."""
        state = self.diagrams.leaf(frozenset({Clause({len(self.diagrams.nodes)})}))
        self.state_edges[state] = edges
        if may_end:
            self.may_end.add(state)
        return state

    def accepts(self, state: int) -> bool:
        return any(clause <= self.may_end for clause in self.diagrams.values[state])

    def edges(self, state: int) -> int:
        if state not in self.state_edges:
            clauses = sorted(self.diagrams.values[state], key=sorted)
            for clause in clauses:
                self.budget.spend(4 + len(clause))
                if clause not in self.clause_edges:
                    members = (self.state_edges[each] for each in sorted(clause))
                    self.clause_edges[clause] = reduce(self.conjoin, members, self.true)
            members = (self.clause_edges[clause] for clause in clauses)
            self.state_edges[state] = reduce(self.disjoin, members, self.false)
        return self.state_edges[state]

    def conjunction(self, left: Dnf, right: Dnf) -> Dnf:
        self.budget.spend(len(left) * sum(2 + len(clause) // 8 for clause in right))
        return self.simplified({first | second for first in left for second in right})

    def disjunction(self, left: Dnf, right: Dnf) -> Dnf:
        return self.simplified(left | right)

    def simplified(self, clauses: set[Clause] | Dnf) -> Dnf:
        """Drops obligations that their clause implies anyway, and clauses that imply another."""
        consequences = {}
        for clause in clauses:
            implied = Clause().union(*filter(None, map(self.weaker.get, clause)))
            consequences[clause - implied] = clause | implied
            self.budget.spend(8 + len(clauses) // 3 + (len(clause) + len(implied)) // 4)
        return frozenset(
            clause
            for clause, implied in consequences.items()
            if sum(map(implied.issuperset, consequences)) == 1
        )

    # Automata

    def reachable(self, edges: int, most: int | None = None) -> tuple[list[int], set[int]]:
        """The states that edges lead to in the end, and their nodes. Stops past `most` states."""
        nodes: set[int] = set()
        states = self.diagrams.visit(edges, nodes)
        for state in states:
            if most and len(states) > most:
                break
            states += self.diagrams.visit(self.edges(state), nodes)
        return states, nodes

    def minimised(self, edges: int, most: int | None = PART_STATES) -> int:
        """Equivalent edges into a minimal automaton, unless they reach more than `most` states."""
        states, nodes = self.reachable(edges, most)
        if most and len(states) > most:
            return edges
        states = list(dict.fromkeys([self.true, self.false, *states]))
        branches = sorted(nodes.difference(states))
        class_of = self.equivalence_classes(states, branches)
        merged = {class_of[self.true]: self.true, class_of[self.false]: self.false}
        originals = {}
        for state in states:
            if class_of[state] not in merged:
                merged[class_of[state]] = self.obligation(self.false, may_end=self.accepts(state))
                originals[merged[class_of[state]]] = state
        images = self.diagrams.replace_leaves(branches, {s: merged[class_of[s]] for s in states})
        self.state_edges |= {new: images[self.edges(old)] for new, old in originals.items()}
        return images[edges]

    def equivalence_classes(self, states: list[int], branches: list[int]) -> dict[int, int]:
        """Each state's class, by Moore's partition refinement on the diagrams."""
        class_of = {state: int(self.accepts(state)) for state in states}
        tests = [(node, *self.diagrams.nodes[node]) for node in branches]
        edges = {state: self.edges(state) for state in states}
        while True:
            self.budget.spend(8 + len(states) + len(branches))
            # Two nodes get the same label if every letter takes them to the same class.
            label, labels = dict(class_of), {}
            for node, level, low, high in tests:
                low, high = label[low], label[high]
                label[node] = low if low == high else labels.setdefault((level, low, high), -node)
            classes: dict[tuple[int, int], int] = {}
            refined = {s: classes.setdefault((class_of[s], label[edges[s]]), s) for s in states}
            if len(classes) in (len(states), len(set(class_of.values()))):
                return refined
            class_of = refined

    def compare_states(self, edges: int) -> None:
        """Finds which of a part's states imply which, for `simplified` to use.

        A temporal operator starts a copy of its operand at every step, so its states are sets of
        the operand's. Of all pending deadlines, say, this lets it keep only the nearest.
        """
        states, nodes = self.reachable(edges, COMPARED_NODES)
        if len(nodes) > COMPARED_NODES:
            return
        pairs = list(permutations(set(states) - {self.true, self.false}, 2))
        waiting, sources, refuted = list(pairs), defaultdict(list, {p: [] for p in pairs}), []
        for pair in waiting:
            self.budget.spend(4)
            left, right = pair
            if left in (right, self.false) or right == self.true:
                continue
            level, low, high = self.diagrams.nodes[left]
            other_level, other_low, other_high = self.diagrams.nodes[right]
            if level < other_level:
                following = [(low, right), (high, right)]
            elif level > other_level:
                following = [(left, other_low), (left, other_high)]
            elif left not in self.diagrams.values:
                following = [(low, other_low), (high, other_high)]
            elif self.accepts(left) and not self.accepts(right):
                following = []
                refuted.append(pair)
            else:
                following = [(self.edges(left), self.edges(right))]
            for successor in following:
                if successor not in sources:
                    waiting.append(successor)
                sources[successor].append(pair)
        for pair in refuted:  # a pair fails if it leads to one that fails
            refuted += sources.pop(pair, ())
        for left, right in pairs:
            if (left, right) in sources and (right, left) not in sources:
                self.weaker.setdefault(left, set()).add(right)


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
    return formula.operator in ("true", "last", *WEAK)
