"""How each planned comparison is tested, and what it can show. `plan` and the report share this."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ..kinds import KINDS
from ..kinds.kind import Measure
from ..phrases import joined
from ..profile import Arm
from ..study import ArmId, Contrast, Study
from .bounds import adjust, seeds_for_bet, seeds_for_claim, smallest_p_value

SUITE = "over tasks"  # the family and the task of comparisons over tasks; no name has a space
SCALED = Measure(range=(0, 1))  # a score that is scaled by its task's range, with 1 the best


@dataclass(frozen=True)
class Design:
    """A contrast with the rules of its two statements, all of which are fixed before any result."""

    contrast: Contrast
    tasks: tuple[str, ...]  # the contrast's own, or those that a comparison over tasks averages
    measure: Measure
    margin: float | None
    delta: float
    family_contrasts: int
    blocks: tuple[str, ...] = ()  # those whose seeds it pools, if there are several
    can_win: bool = True  # whether any results could give a statement on wins

    @property
    def level(self) -> float:
        """The error rate of each of its intervals."""
        return self.delta / self.family_contrasts

    @property
    def width(self) -> float | None:
        """The width of the metric's range, which no difference can exceed."""
        ends = self.measure.range
        return ends[1] - ends[0] if ends else None

    @property
    def seeds_needed(self) -> int:
        """The fewest seeds for a statement on wins, whatever the family's other results."""
        if self.contrast.sequential:
            return seeds_for_bet(self.level)
        return seeds_for_claim(self.family_contrasts, self.delta)

    @property
    def mean_seeds_needed(self) -> int | None:
        """The fewest seeds for a statement on the mean, with the most telling results possible."""
        if self.width is None:
            return None
        # With a margin above half the range, ties settle a comparison sooner than wins do.
        margin = self.margin or 0.0
        gain = margin / max(self.width - margin, 1e-9 * self.width)
        return seeds_for_bet(self.level, max(1.0, gain))

    @property
    def seeds_to_settle(self) -> int:
        """The fewest seeds at which a sequential comparison could end."""
        return self.mean_seeds_needed or self.seeds_needed

    @property
    def can_show_mean(self) -> bool:
        return len(self.contrast.seeds) >= (self.mean_seeds_needed or math.inf)


def designs(study: Study) -> list[Design]:
    """The design of each of the study's contrasts, in their order."""
    manifest, families = study.manifest, study.manifest.families
    measures = {task: KINDS[study.kind].measure(manifest, task) for task in manifest.tasks}
    sizes = Counter(contrast.family for contrast in study.contrasts)
    blocks = _Blocks(study)
    found = [
        Design(
            *(each, (each.task,), measures[each.task], families.margin_for(each.task)),
            delta=families.delta,
            family_contrasts=sizes[each.family],
            blocks=blocks.pooled(each, [each.task]),
        )
        for each in study.contrasts
    ]
    return _with_reach(found, study)


def suite_designs(study: Study, by_task: Sequence[Design]) -> list[Design]:
    """One family with each pair of arms that is compared on several tasks that have a range."""
    families, blocks, found = study.manifest.families, _Blocks(study), []
    for (arm, against), members in pairs_over_tasks([d for d in by_task if d.width]).items():
        first, *others = (each.contrast.seeds for each in members)
        common = set(first).intersection(*others)
        if not common:
            continue
        seeds, tasks = tuple(s for s in first if s in common), [d.contrast.task for d in members]
        sequential = any(each.contrast.sequential for each in members)
        contrast = Contrast(SUITE, SUITE, arm, against, seeds, sequential)
        margins = [d.margin / d.width for d in members if d.margin and d.width]
        margin = fmean(margins) if len(margins) == len(members) else None
        pooled = blocks.pooled(contrast, tasks)
        found.append(Design(contrast, tuple(tasks), SCALED, margin, families.delta, 1, pooled))
    return _with_reach([replace(each, family_contrasts=len(found)) for each in found], study)


def pairs_over_tasks(by_task: Sequence[Design]) -> dict[tuple[ArmId, ArmId], list[Design]]:
    """The pairs of arms that are compared on several tasks, in either order, with those designs."""
    pairs: dict[tuple[ArmId, ArmId], list[Design]] = {}
    for design in by_task:
        arm, against = design.contrast.arm, design.contrast.against
        pair = (against, arm) if (against, arm) in pairs else (arm, against)
        pairs.setdefault(pair, []).append(design)
    return {pair: members for pair, members in pairs.items() if len(members) > 1}


def labels_of(arms: Collection[ArmId]) -> dict[ArmId, str]:
    """Each arm's variant, with its learner if there are several. With no variants, the learner."""
    if len({arm.learner for arm in arms}) == 1:
        return {arm: arm.variant for arm in arms}
    has_variants = any(arm.variant != "default" for arm in arms)
    return {arm: "/".join(arm) if has_variants else arm.learner for arm in arms}


def arm_labels(study: Study) -> Mapping[ArmId, str]:
    arms = (ArmId(arm.learner, arm.variant) for arm in study.arms if arm.stage == "full")
    return labels_of(dict.fromkeys(arms))


def pooling_sentences(named: Sequence[tuple[str, Design]]) -> list[str]:
    """For each set of blocks that comparisons pool, a sentence with those comparisons' names."""
    by_blocks: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, design in named:
        if design.blocks:
            by_blocks[design.blocks].append(name)
    return [
        f"The seeds of {len(blocks)} blocks, {joined(blocks)}, are pooled for {joined(names)}. "
        "If one block's results guided what another runs, the error rate is not controlled."
        for blocks, names in by_blocks.items()
    ]


class _Blocks:
    def __init__(self, study: Study) -> None:
        self.arms: dict[tuple[str, ...], list[Arm]] = defaultdict(list)
        for arm in study.arms:
            if arm.stage == "full":
                self.arms[arm.task, arm.learner, arm.variant].append(arm)

    def pooled(self, contrast: Contrast, tasks: Sequence[str]) -> tuple[str, ...]:
        """The blocks among which the contrast's seeds are divided, for either arm on any task."""
        seeds, found = set(contrast.seeds), []
        for key in ((task, *side) for task in tasks for side in (contrast.arm, contrast.against)):
            blocks = [arm.block for arm in self.arms[key] if not seeds.isdisjoint(arm.seeds)]
            found += blocks if len(blocks) > 1 else []
        return tuple(dict.fromkeys(found))


def _with_reach(found: Sequence[Design], study: Study) -> list[Design]:
    """Correct the smallest possible p-values as the report would: Holm's steps help each other."""
    best = [smallest_p_value(len(d.contrast.seeds), d.contrast.sequential) for d in found]
    corrected = corrected_p_values(found, best, study.manifest.families.correction)
    return [replace(d, can_win=p <= d.delta) for d, p in zip(found, corrected, strict=True)]


def corrected_p_values(
    found: Sequence[Design], p_values: Sequence[float], correction: str
) -> list[float]:
    """Each design's p-value, corrected within its family."""
    members: dict[str, list[int]] = defaultdict(list)
    for index, design in enumerate(found):
        members[design.contrast.family].append(index)
    corrected = {}
    for indices in members.values():
        own, planned = [p_values[i] for i in indices], found[indices[0]].family_contrasts
        corrected.update(zip(indices, adjust(own, planned, correction), strict=True))
    return [corrected[index] for index in range(len(found))]
