"""Reports on studies of temporal objectives."""

from ..episodes import certification
from ..reporter import Reporter
from . import figures, judging, notes, tables, verification

REPORTER = Reporter(
    metrics=judging.METRICS,
    judge=judging.judge,
    profile_fields=judging.return_fields,
    pending_fields={"agents": {}},
    arm_fields=tables.arm_fields,
    conclusions=certification,
    warnings=notes.warnings,
    caveats=notes.caveats,
    legend=tables.legend,
    overview=tables.overview,
    details=tables.details,
    plots=figures.plots,
    plots_title="Learning curves",
    verification=verification.verified,
)
