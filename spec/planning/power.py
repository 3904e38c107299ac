"""What a design can show, known before anything runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..kinds import KINDS
from ..kinds.kind import Threshold
from ..study import Study
from .bounds import error_rates, successes_to_certify
from .designs import Design


class Requirement(NamedTuple):
    """The successes that certify a threshold: the fewest, or for < and <= the most."""

    task: str
    threshold: Threshold
    corrected_delta: float
    nominal: int | None
    corrected: int | None


class Claims(NamedTuple):
    """A family's contrasts, and the seeds that they have and need for a statement on wins."""

    family: str
    contrasts: int
    seeds: int  # of the contrast with the fewest
    seeds_needed: int


def requirements(study: Study) -> Iterator[Requirement]:
    manifest = study.manifest
    families = manifest.families
    for task in dict.fromkeys(arm.task for arm in study.arms if arm.stage == "full"):
        thresholds = KINDS[study.kind].thresholds(manifest, task)
        size = study.families[families.name_for(task)]
        rates = error_rates(families.delta, max(len(thresholds), 1), max(size, 1))
        nominal, corrected = rates["nominal"], rates["corrected"]
        for each in thresholds:
            episodes = manifest.evaluation.episodes
            counts = [
                successes_to_certify(families.bound, episodes, delta, each.value, each.comparator)
                for delta in (nominal, corrected)
            ]
            yield Requirement(task, each, corrected, *counts)


def claims(designs: Sequence[Design]) -> list[Claims]:
    by_family: dict[str, list[Design]] = defaultdict(list)
    for design in designs:
        by_family[design.contrast.family].append(design)
    return [
        Claims(
            family,
            len(members),
            min(len(each.contrast.seeds) for each in members),
            max(each.seeds_needed for each in members),
        )
        for family, members in by_family.items()
    ]
