"""What a kind of study adds to the report. Every part has a default."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...spec.manifest import Families
from ...spec.profile import Profile
from ...spec.records import StudyFolder
from ..formats.elements import Element
from ..formats.plots import Plot
from ..identical import identical_arms
from ..results import ArmResults, Judgement, Metric, TaskResults
from ..sections.curves import Series
from . import defaults


@dataclass(frozen=True)
class VerificationReport:
    """The findings of `studyctl verify` as sentences, tables and JSON. Empty if there are none."""

    conclusions: list[str] = field(default_factory=list)
    elements: list[Element] = field(default_factory=list)
    record: dict[str, Any] = field(default_factory=dict)

    @property
    def without_plots(self) -> list[Element]:
        """For the summary that `verify` writes. Only `report` draws."""
        return [each for each in self.elements if not isinstance(each, Plot)]


@dataclass(frozen=True, kw_only=True)
class Reporter:
    """How the outcomes of one kind of study are judged and shown. All its text is plain."""

    # By the names of the kind's measures. One that is not here is shown under its name.
    metrics: dict[str, Metric] = field(default_factory=dict)
    # Holds an outcome against its profile's thresholds, given the declared statistics and the size
    # of its family. Without it there are no verdicts, and metrics are read from the outcome.
    judge: Callable[[Profile, dict[str, Any], Families, int], Judgement] | None = None

    # summary.json: what a profile's entry copies from its outcome, what it holds until it has one,
    # and the kind's own part of an arm's entry.
    profile_fields: Callable[[dict[str, Any]], dict[str, Any]] = lambda outcome: {}
    pending_fields: dict[str, Any] = field(default_factory=dict)
    arm_fields: Callable[[TaskResults, ArmResults], dict[str, Any]] = defaults.arm_fields

    # Looks at a task's judgements together, and removes from their fields what they refute.
    # Its sentences say why, and come before all other warnings.
    cross_check: Callable[[TaskResults], list[str]] = lambda task: []
    # Sentences on what a task came to, given whether the study is unfinished.
    conclusions: Callable[[TaskResults, bool], list[str]] = defaults.conclusions
    # Sentences on results that may not mean what they seem to. They join the conclusions.
    own_warnings: Callable[[TaskResults], list[str]] = lambda task: []
    # Sentences on the limits of the methods that the study uses.
    caveats: Callable[[Sequence[TaskResults]], list[str]] = lambda tasks: []
    # Paragraphs that explain the intervals and the columns of the tables.
    legend: Callable[[Families], list[str]] = defaults.legend

    # What a task is, given its entry in the manifest: its environment, objectives and thresholds.
    setup: Callable[[TaskResults, Any], list[Element]] = lambda task, declared: []
    # The settings that `setup` gives in full, which the table of settings therefore leaves out.
    described_settings: tuple[str, ...] = ()
    # Phrases for the thresholds that the task's entry in the manifest leaves at their defaults.
    default_thresholds: Callable[[TaskResults, Any], list[str]] = lambda task, declared: []
    packages: tuple[str, ...] = ()  # whose versions the report names
    # What an outcome recorded over training, by quantity, for the tidy CSV of curves.
    curves: Callable[[dict[str, Any]], dict[str, Series]] = lambda outcome: {}

    # A task's tables before and after its comparisons, and its plots.
    overview: Callable[[TaskResults], list[Element]] = defaults.overview
    details: Callable[[TaskResults], list[Element]] = defaults.details
    plots: Callable[[TaskResults], list[Plot]] = defaults.plots
    plots_title: str = "Arms over seeds"

    # If an arm can win on the metric by breaking a threshold, what that threshold is called.
    # Verdicts then stand beside every comparison.
    threshold_name: str | None = None
    # Whether one metric misleads alone, so that a comparison shows them all.
    shows_all_metrics: bool = False
    # Reads and judges the findings of `studyctl verify`.
    verification: Callable[[StudyFolder, Sequence[TaskResults]], VerificationReport] = lambda *_: (
        VerificationReport()
    )

    def warnings(self, task: TaskResults) -> list[str]:
        return [*identical_arms(task), *self.own_warnings(task)]

    @property
    def has_verdicts(self) -> bool:
        return self.judge is not None
