"""Reports on studies of temporal objectives."""

from ..episodes import certification
from ..kind import Kind
from ..traits import cap_fields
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
    arm_fields=cap_fields,
    plots_title="Learning curves",
    plots=curves.plots,
    verification=verification.verified,
)
