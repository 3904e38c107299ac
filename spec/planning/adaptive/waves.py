"""Which seeds a study with `until: decided` needs, going by its results so far.

A comparison reads its seeds in their declared order. So where it ends depends on those results
alone, and not on when they came in or on what else has run.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction

from ...study import Study
from ..betting import settled_at
from ..designs import Design, designs
from .choice import Scores

_SEEDS_PER_SEED_AHEAD = 8  # a wave grows with the seeds so far, which keeps long studies quick
_SEEDS_PER_QUEUED_SEED = 2  # and faster where each wave waits in a cluster's queue


@dataclass
class _Sequence:
    """How far one sequential comparison has read."""

    design: Design
    arms: tuple[str, ...]  # the names of its two
    differences: list[float] = field(default_factory=list)
    end: int | None = None  # the number of seeds that it needs, once that is known

    def items(self, start: int, stop: int | None) -> Iterator[str]:
        for seed in self.design.contrast.seeds[start:stop]:
            yield from (f"full/{arm}/seed_{seed}" for arm in self.arms)

    def advance(self, scores: Scores) -> None:
        design, before = self.design, len(self.differences)
        seeds, end = len(design.contrast.seeds), None
        while (count := len(self.differences)) < seeds:
            pair = [scores[item] for item in self.items(count, count + 1) if item in scores]
            known = [score for score in pair if score is not None]
            if len(known) < 2:
                end = count + 1 if None in pair else None  # no seed may be skipped
                break
            self.differences.append(float(known[0] - known[1]))
        else:
            end = seeds
        if len(self.differences) > before:
            end = settled_at(self.differences, design.level, design.width, design.margin) or end
        self.end = end


class Waves:
    """Follows a study's sequential comparisons as its profiles end."""

    def __init__(self, study: Study, scores: Scores) -> None:
        """`scores` has an entry for each profile that has ended, which is None if it failed."""
        self._study, self._scores = study, dict(scores)
        self._sequences = [
            _Sequence(design, tuple("/".join((c.task, *arm)) for arm in (c.arm, c.against)))
            for design in designs(study)
            if (c := design.contrast).sequential
        ]
        self._of_arm: dict[str, list[_Sequence]] = defaultdict(list)
        for sequence in self._sequences:
            sequence.advance(self._scores)
            for arm in sequence.arms:
                self._of_arm[arm].append(sequence)
        self._moved: set[str] = set()
        stopping = (arm for arm in study.stopping_arms if arm.name in self._of_arm)
        # The profiles that run only if a comparison, or a profile that learns from them, asks.
        self.optional = frozenset(arm.id_of(seed) for arm in stopping for seed in arm.seeds)

    def record(self, item: str, score: Fraction | None) -> None:
        self._scores[item] = score
        self._moved.add(item.partition("/")[2].rpartition("/")[0])

    def due(
        self, capacity: int, batch_size: Callable[[str], int] = lambda _: 1, *, queued: bool = False
    ) -> list[str]:
        """The next wave: the profiles to have under way, if `capacity` can run at once.

        `batch_size` says how many seeds of an arm train together. A wave ends with a whole batch.
        """
        self._catch_up()
        unsettled = [each for each in self._sequences if each.end is None]
        arms = {arm for each in unsettled for arm in each.arms}
        ahead = 1 + math.ceil(capacity / max(len(arms), 1))
        per_seed_ahead = _SEEDS_PER_QUEUED_SEED if queued else _SEEDS_PER_SEED_AHEAD
        wave: list[str] = []
        for each in self._sequences:
            read, stop = len(each.differences), each.end
            if stop is None:
                stop = read + max(ahead, read // per_seed_ahead)
                stop += -stop % min(batch_size(f"full/{arm}") for arm in each.arms)
            wave += each.items(read, stop)
        return [item for item in dict.fromkeys(wave) if item not in self._scores]

    def not_needed(self) -> set[str]:
        """The profiles and shared stages that nothing can ask for, whether or not they have run."""
        self._catch_up()
        study = self._study
        spare = set(self.optional).difference(*(s.items(0, s.end) for s in self._sequences))
        for profile in reversed(study.profiles):  # a teacher comes before its students
            if profile.waits_for and profile.id not in spare:
                spare -= {earlier.id for earlier in profile.waits_for.values()}
        if not study.shared:
            return spare
        needed = (profile for profile in study.runs if profile.id not in spare)
        stages = {stage.id for profile in needed for stage in study.stages_for(profile)}
        return spare | (study.shared.keys() - stages)

    def _catch_up(self) -> None:
        while self._moved:
            for sequence in self._of_arm.get(self._moved.pop(), ()):
                if sequence.end is None:
                    sequence.advance(self._scores)
