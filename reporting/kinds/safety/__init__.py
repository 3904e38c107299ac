"""Reports on studies of learning under a limit on cost."""

from ..kind import Kind
from . import figures, judging, notes, tables

KIND = Kind(
    metrics=judging.METRICS,
    judge=judging.judge,
    unjudged={"agents": {}},
    warnings=notes.warnings,
    caveats=notes.caveats,
    legend=tables.LEGEND,
    overview=tables.overview,
    details=tables.details,
    plots_title="Reward and risk",
    plots=figures.plots,
    lower_is_better=frozenset({"violation_rate"}),
    verdicts_beside_claims=True,
)
