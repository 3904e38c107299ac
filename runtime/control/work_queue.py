"""The order in which waiting items start."""

from collections import OrderedDict, deque
from collections.abc import Iterable
from dataclasses import dataclass

from ...spec.records.states import arm_of
from .items import WorkItem


@dataclass(frozen=True, slots=True)
class Slot:
    """An executor's room for one more batch, of at most `size` items."""

    size: int = 1
    group: str | None = None  # what its worker ran last; `size` then holds for that group alone
    taken: frozenset[str | None] = frozenset()  # what the other workers ran last


class WorkQueue:
    """The waiting items, handed out block by block once their prerequisites have completed.

    Within a block a worker keeps to its group, which saves compiling. It joins another worker's
    group only when no other has work left.
    """

    def __init__(self, items: Iterable[WorkItem], waiting: set[str], completed: set[str]) -> None:
        self._completed = set(completed)
        self.held: set[str] = set()  # arms of which no further seed starts
        self._blocks: dict[tuple[str, str], OrderedDict[str, deque[WorkItem]]] = {}
        for item in items:
            groups = self._blocks.setdefault((item.stage, item.block), OrderedDict())
            if item.id in waiting:
                groups.setdefault(item.group, deque()).append(item)

    def complete(self, item: WorkItem) -> None:
        self._completed.add(item.id)

    def put_back(self, item: WorkItem) -> None:
        groups = self._blocks[item.stage, item.block]
        groups.setdefault(item.group, deque()).appendleft(item)
        groups.move_to_end(item.group, last=False)

    def has_ready(self) -> bool:
        return self._next(Slot()) is not None

    def take(self, slot: Slot) -> list[WorkItem]:
        batch = []
        while len(batch) < slot.size and (item := self._next(slot)):
            if batch and slot.group and not item.group == batch[0].group == slot.group:
                break
            groups = self._blocks[item.stage, item.block]
            groups[item.group].remove(item)
            if not groups[item.group]:
                del groups[item.group]
            batch.append(item)
        return batch

    def _next(self, slot: Slot) -> WorkItem | None:
        for groups in self._blocks.values():
            if slot.group in groups and (item := self._ready(groups[slot.group])):
                return item
            shared = []
            for name, queue in groups.items():
                if item := self._ready(queue):
                    if name not in slot.taken:
                        return item
                    shared.append(item)
            if shared:
                return max(shared, key=lambda item: (item.steps or 1) * len(groups[item.group]))
        return None

    def _ready(self, queue: deque[WorkItem]) -> WorkItem | None:
        if self.held and queue[0].stage != "shared" and arm_of(queue[0].id) in self.held:
            return None  # the group is that one arm, and may have thousands of seeds
        ready = (item for item in queue if item.prerequisites <= self._completed)
        return next((item for item in ready if arm_of(item.id) not in self.held), None)
