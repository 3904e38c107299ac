"""Functions from letters to values, as shared multi-terminal binary decision diagrams."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Generic, TypeVar

from .limits import WorkBudget

Value = TypeVar("Value", bound=Hashable)


class Diagrams(Generic[Value]):
    """A diagram is the number of its top node, and equal functions have equal numbers.

    A node is a leaf with a value, or it tests the proposition of its level and goes on to `low` if
    that is false and to `high` if it is true. A node's number is larger than those of its children.
    """

    def __init__(self, order: Sequence[str], budget: WorkBudget) -> None:
        self.order, self.budget = order, budget  # the propositions, by level
        self.nodes: list[tuple[int, int, int]] = []  # (level, low, high); leaves are the last level
        self.values: dict[int, Value] = {}  # by leaf
        self._leaves: dict[Value, int] = {}
        self._branches: dict[tuple[int, int, int], int] = {}

    def leaf(self, value: Value) -> int:
        number = self._leaves.setdefault(value, len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append((len(self.order), number, number))
            self.values[number] = value
        return number

    def branch(self, level: int, low: int, high: int) -> int:
        if low == high:
            return low
        node = (level, low, high)
        number = self._branches.setdefault(node, len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(node)
        return number

    def operation(
        self, on_values: Callable[[Value, Value], Value], neutral: int, absorbing: int
    ) -> Callable[[int, int], int]:
        """Lifts a commutative, idempotent operation from values to diagrams, letter by letter."""
        nodes, values, branch, spend = self.nodes, self.values, self.branch, self.budget.spend
        known: dict[int, int] = {}

        def apply(left: int, right: int) -> int:
            if left > right:
                left, right = right, left
            if left in (neutral, right) or right == absorbing:
                return right
            if left == absorbing or right == neutral:
                return left
            key = left << 32 | right
            if (result := known.get(key)) is None:
                spend(4)
                level, low, high = nodes[left]
                other_level, other_low, other_high = nodes[right]
                if level < other_level:
                    result = branch(level, apply(low, right), apply(high, right))
                elif level > other_level:
                    result = branch(other_level, apply(left, other_low), apply(left, other_high))
                elif left in values:
                    result = self.leaf(on_values(values[left], values[right]))
                else:
                    result = branch(level, apply(low, other_low), apply(high, other_high))
                known[key] = result
            return result

        return apply

    def visit(self, diagram: int, seen: set[int]) -> list[int]:
        """Adds the diagram's nodes to `seen`, and returns the leaves that are new to it."""
        leaves, waiting, before = [], [diagram], len(seen)
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                if node in self.values:
                    leaves.append(node)
                else:
                    waiting += self.nodes[node][1:]
        self.budget.spend(1 + len(seen) - before)
        return leaves

    def replace_leaves(self, nodes: Sequence[int], leaves: Mapping[int, int]) -> dict[int, int]:
        """What each of `nodes` becomes with other leaves. They list children before parents."""
        self.budget.spend(2 * len(nodes))
        images = dict(leaves)
        for node in nodes:
            if node not in images:
                level, low, high = self.nodes[node]
                images[node] = self.branch(level, images[low], images[high])
        return images

    def tables(self, diagrams: Iterable[int], byte_of: Mapping[int, int]) -> list[bytes]:
        """Each diagram's leaf for every letter, whose lowest bit is the first sorted name."""
        depth, known = len(self.order), {leaf: bytes([byte]) for leaf, byte in byte_of.items()}

        def expand(node: int, start: int) -> bytes:
            level, low, high = self.nodes[node]
            if node not in known:
                known[node] = expand(low, level + 1) + expand(high, level + 1)
            return known[node] * 2 ** (level - start)

        places = [0]  # of each letter in an expansion, where level 0 is the highest bit
        for name in sorted(self.order):
            weight = 2 ** (depth - 1 - self.order.index(name))
            places += [place + weight for place in places]
        by_letter = itemgetter(*places) if depth else bytes
        return [bytes(by_letter(expand(diagram, 0))) for diagram in diagrams]
