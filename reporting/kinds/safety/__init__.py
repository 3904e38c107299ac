"""Reports on studies of learning under a limit on cost."""

from ..episodes import certification
from ..kind import Kind
from ..traits import cap_fields
from . import figures, judging, notes, tables

KIND = Kind(
    metrics=judging.METRICS,
    judge=judging.judge,
    unjudged={"agents": {}},
    conclusions=certification,
    warnings=notes.warnings,
    caveats=notes.caveats,
    legend=tables.legend,
    overview=tables.overview,
    details=tables.details,
    arm_fields=cap_fields,
    plots_title="Reward and risk",
    plots=figures.plots,
    lower_is_better=frozenset({"violation_rate"}),
    verdicts_are_on="the limit",
)
