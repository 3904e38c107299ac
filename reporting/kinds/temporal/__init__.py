"""Reports on studies of temporal objectives."""

from ..kind import Kind
from . import curves, judging, notes, tables

KIND = Kind(
    metrics=judging.METRICS,
    judge=judging.judge,
    unjudged={"agents": {}},
    warnings=notes.warnings,
    caveats=notes.caveats,
    legend=tables.LEGEND,
    overview=tables.overview,
    details=tables.details,
    plots_title="Learning curves",
    plots=curves.plots,
)
