"""Reports on studies of temporal objectives."""

from ..episodes import certification
from ..kind import Kind
from . import curves, judging, notes, tables, verification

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
    plots_title="Learning curves",
    plots=curves.plots,
    verification=verification.verified,
)
