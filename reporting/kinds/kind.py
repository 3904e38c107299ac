"""All that the report needs to know about a kind of study."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...spec.manifest import Families
from ...spec.profile import Profile
from ...spec.records import StudyFolder
from ..formats.blocks import Block
from ..formats.plots import Plot
from ..results import ArmResults, Judgement, TaskResults


@dataclass(frozen=True)
class Verified:
    """What is made of the findings of `studyctl verify`. Empty where there are none."""

    conclusions: list[str] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    record: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Kind:
    # Each metric's name in running text.
    metrics: dict[str, str]
    # From a profile, its raw outcome, the declared statistics and the size of its family.
    judge: Callable[[Profile, dict[str, Any], Families, int], Judgement]
    # The fields of a profile's entry in summary.json while it has no outcome.
    unjudged: dict[str, Any]
    # Plain sentences on what a task came to, given whether the study is unfinished.
    conclusions: Callable[[TaskResults, bool], list[str]]
    # Plain sentences on results that may not mean what they seem to. They join the conclusions.
    warnings: Callable[[TaskResults], list[str]]
    # Plain sentences on how to read the results.
    caveats: Callable[[Sequence[TaskResults]], list[str]]
    # Plain paragraphs that explain the intervals and the columns of the tables.
    legend: Callable[[Families], list[str]]
    # Blocks about one task: those shown at once, and those that follow its comparisons.
    overview: Callable[[TaskResults], list[Block]]
    details: Callable[[TaskResults], list[Block]]
    # The title of the plots' section, and one task's plots.
    plots_title: str
    plots: Callable[[TaskResults], list[Plot]]
    # On every other metric, higher is better.
    lower_is_better: frozenset[str] = frozenset()
    # If an arm can win on the metric by breaking its threshold, what that threshold is called.
    # Verdicts then stand beside every comparison.
    verdicts_are_on: str | None = None
    # Whether one metric misleads alone, so that a comparison shows them all.
    metrics_go_together: bool = False
    # The kind's own part of an arm's entry in summary.json.
    arm_fields: Callable[[TaskResults, ArmResults], dict[str, Any]] = lambda task, arm: {}
    # Reads and judges the findings of `studyctl verify`.
    verification: Callable[[StudyFolder, Sequence[TaskResults]], Verified] = lambda *_: Verified()
