"""All that the report needs to know about a kind of study."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...spec.manifest import Families
from ...spec.profile import Profile
from ..plots import Plot
from ..results import Judgement, TaskResults


@dataclass(frozen=True)
class Kind:
    # Each metric's name in running text.
    metrics: dict[str, str]
    # From a profile, its raw outcome, the declared statistics and the size of its family.
    judge: Callable[[Profile, dict[str, Any], Families, int], Judgement]
    # The fields of a profile's entry in summary.json while it has no outcome.
    unjudged: dict[str, Any]
    # Plain sentences on results that may not mean what they seem to. They join the conclusions.
    warnings: Callable[[TaskResults], list[str]]
    # Plain sentences on how to read the results.
    caveats: Callable[[Sequence[TaskResults]], list[str]]
    # Plain text that explains the columns of the tables.
    legend: str
    # Markdown blocks about one task: those shown at once, and those that follow its comparisons.
    overview: Callable[[TaskResults], list[str]]
    details: Callable[[TaskResults], list[str]]
    # The title of the plots' section, and one task's plots.
    plots_title: str
    plots: Callable[[TaskResults], list[Plot]]
    # On every other metric, higher is better.
    lower_is_better: frozenset[str] = frozenset()
    # Whether an arm can win on the metric by breaking its threshold, so that both must be shown.
    verdicts_beside_claims: bool = False
