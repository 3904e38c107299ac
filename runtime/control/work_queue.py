"""The order in which waiting items start."""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from ...spec.records.states import arm_of
from .items import WorkItem


@dataclass(frozen=True, slots=True)
class Slot:
    """An executor's room for one more batch, of at most `size` items."""

    size: int = 1
    group: str | None = None  # what its worker ran last; `size` then holds for that group alone
    taken: frozenset[str | None] = frozenset()  # what the other workers ran last
    # If `jobs` share the work among them, this one takes its share. `free` of them can start now.
    jobs: int | None = None
    free: int = 1


class WorkQueue:
    """The waiting items, handed out block by block once their prerequisites have completed.

    Within a block a worker keeps to its group, which saves compiling. It joins another worker's
    group only when no other has work left. An `optional` item is handed out only while it is due.
    """

    def __init__(
        self,
        items: Sequence[WorkItem],
        waiting: set[str],
        completed: set[str],
        optional: Collection[str] = (),
    ) -> None:
        self._items, self._optional = items, optional
        self._reserve: dict[str, WorkItem] = {}  # the optional items that wait, and are not due
        self._due: dict[str, WorkItem] = {}  # and those that wait, and are
        self._completed = set(completed)
        self.held: set[str] = set()  # arms of which no further seed starts
        self._blocks: dict[tuple[str, str], OrderedDict[str, deque[WorkItem]]] = {}
        for item in items:
            groups = self._blocks.setdefault((item.stage, item.block), OrderedDict())
            if item.id in waiting and item.id in optional:
                self._reserve[item.id] = item
            elif item.id in waiting:
                groups.setdefault(item.group, deque()).append(item)

    def keep_to(self, due: Sequence[str]) -> None:
        """Let these optional items start, and no others."""
        for item in [self._due[each] for each in self._due.keys() - set(due)]:
            self.remove(item)
            self._reserve[item.id] = item
        arrivals = [self._reserve.pop(each) for each in due if each in self._reserve]
        for item in arrivals:
            self._due[item.id] = item
            self._blocks[item.stage, item.block].setdefault(item.group, deque()).append(item)
        # A comparison that is under way goes first, so that its workers need not change tasks.
        for item in reversed(arrivals):
            self._blocks[item.stage, item.block].move_to_end(item.group, last=False)

    def complete(self, item: WorkItem) -> None:
        self._completed.add(item.id)

    def put_back(self, item: WorkItem) -> None:
        groups = self._blocks[item.stage, item.block]
        groups.setdefault(item.group, deque()).appendleft(item)
        groups.move_to_end(item.group, last=False)
        if item.id in self._optional:
            self._due[item.id] = item

    def has_ready(self) -> bool:
        return self._next(Slot()) is not None

    def take(self, slot: Slot, batch_size: Callable[[str], int] = lambda _: 1) -> list[WorkItem]:
        """The items of the next job. `batch_size` says how many of an arm train as one program."""
        batch = []
        while len(batch) < slot.size and (item := self._next(slot)):
            if batch and slot.group and not item.group == batch[0].group == slot.group:
                break
            self.remove(item)
            batch.append(item)
            if len(batch) == 1 and (size := batch_size(arm_of(item.id))) > 1:
                batch += self._take_like(item, size - 1)
        return batch

    def ready(self, batch_size: Callable[[str], int]) -> Iterator[list[WorkItem]]:
        """All that can start, most urgent first, in the batches that train as one program.

        Optional seeds come in their order, across a task's arms, as comparisons read them so.
        """

        def turn(item: WorkItem) -> tuple[int, int, int, int]:
            block, task, seed, place = self._places[item.id]
            wave = seed // batch_size(arm_of(item.id)) if item.id in self._optional else 0
            return block, task, wave, place

        queues = (queue for groups in self._blocks.values() for queue in groups.values())
        found = sorted(
            (item for each in queues for item in each if self._can_start(item)), key=turn
        )
        for _, same in groupby(found, lambda item: item.group):
            seeds = list(same)
            size = batch_size(arm_of(seeds[0].id))
            yield from (seeds[start : start + size] for start in range(0, len(seeds), size))

    @cached_property
    def _places(self) -> dict[str, tuple[int, int, int, int]]:
        """Where each item stands: its block, its task, its seed within its arm, and itself."""
        places, firsts, seeds = {}, {}, Counter[tuple[str, str]]()
        for place, item in enumerate(self._items):
            block = firsts.setdefault((item.stage, item.block), place)
            task = firsts.setdefault((item.stage, item.block, item.group.partition("/")[0]), place)
            places[item.id] = (block, task, seeds[item.stage, item.group], place)
            seeds[item.stage, item.group] += 1
        return places

    def _can_start(self, item: WorkItem) -> bool:
        return item.prerequisites <= self._completed and arm_of(item.id) not in self.held

    def _take_like(self, first: WorkItem, most: int) -> list[WorkItem]:
        """Further seeds of an item's arm that are ready."""
        groups, found = self._blocks[first.stage, first.block], []
        while len(found) < most and first.group in groups:
            if (item := self._ready(groups[first.group])) is None:
                break
            self.remove(item)
            found.append(item)
        return found

    def remove(self, item: WorkItem) -> None:
        groups = self._blocks[item.stage, item.block]
        groups[item.group].remove(item)
        if not groups[item.group]:
            del groups[item.group]
        self._due.pop(item.id, None)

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
        return next(filter(self._can_start, queue), None)
