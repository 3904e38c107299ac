"""How many seeds of each arm a worker trains as one program."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from math import ceil
from typing import Any

from ...spec.records.states import arm_of
from .items import WorkItem

_ON_A_GPU = 256
_IF_STOPPING_EARLY = 32  # a comparison is read between batches, so most of a large one is wasted


def most_seeds(asked: int | None, *, on_gpu: bool, stops_early: bool) -> int:
    """The limit on a batch: `execution.batch_size`, or else what suits the device."""
    return asked or (1 if not on_gpu else _IF_STOPPING_EARLY if stops_early else _ON_A_GPU)


class Batching:
    """Cuts each arm's seeds into equal batches, so that one compiled program serves them all."""

    def __init__(
        self,
        items: Sequence[WorkItem] = (),
        most: int = 1,
        workers: int = 1,
        metadata: Callable[[str], Mapping[str, Any]] = lambda _: {},
        *,
        in_waves: bool = False,
    ) -> None:
        """`metadata` reads an item's metadata.json. Seeds `in_waves` fill every batch."""
        self._metadata = metadata
        self._can_batch: dict[str, bool] = {}  # by task and learner, once a result has shown it
        trained = (item for item in items if item.stage in ("tuning", "full"))
        seeds = Counter(arm_of(item.id) for item in trained if most > 1)
        self._sizes = {}
        for arm, count in seeds.items():
            batches = max(ceil(count / most), ceil(workers / len(seeds)))  # none is left idle
            self._sizes[arm] = min(count, most) if in_waves else ceil(count / batches)

    def size(self, arm: str) -> int:
        """The most seeds in a batch of this arm, as `arm_of` names it.

        A pilot has that of its arm's profiles, whose program it thus compiles and tries out.
        """
        if not (self._sizes and self._can_batch.get(_task_and_learner(arm), True)):
            return 1
        stage, _, name = arm.partition("/")
        return self._sizes.get(f"full/{name}" if stage == "pilot" else arm, 1)

    def sizes(self, items: Sequence[WorkItem]) -> dict[str, int]:
        """For a JobSpec: the sizes above 1 of these items' arms."""
        arms = dict.fromkeys(arm_of(item.id) for item in items) if self._sizes else ()
        return {arm: size for arm in arms if (size := self.size(arm)) > 1}

    def cut(self, items: Iterable[str]) -> Iterator[list[str]]:
        """A job's items, as the batches in which they train."""
        for arm, seeds in groupby(items, arm_of):
            while batch := list(islice(seeds, self.size(arm))):
                yield batch

    def note_completed(self, item: str) -> None:
        """Only a worker can tell whether an environment and a learner compile, and records it."""
        if self._sizes and (key := _task_and_learner(item)) not in self._can_batch:
            self._can_batch[key] = self._metadata(item).get("can_batch", True)


def _task_and_learner(arm: str) -> str:
    return "/".join(arm.split("/")[1:3])
