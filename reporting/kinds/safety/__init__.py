"""Reports on studies of learning under a limit on cost."""

from ..episodes import certification
from ..reporter import Reporter
from . import figures, judging, notes, tables

REPORTER = Reporter(
    metrics=judging.METRICS,
    judge=judging.judge,
    pending_fields={"agents": {}},
    conclusions=certification,
    warnings=notes.warnings,
    caveats=notes.caveats,
    legend=tables.legend,
    overview=tables.overview,
    details=tables.details,
    arm_fields=lambda task, arm: {},
    plots_title="Reward and risk",
    plots=figures.plots,
    threshold_name="the limit",
)
