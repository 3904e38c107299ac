"""Reports on studies of Common-Mode Rejection. Drift is never shown without skill and AUC."""

from ..kind import Kind
from . import arms, figures, judging, notes, tables

KIND = Kind(
    metrics=judging.METRICS,
    judge=judging.judge,
    unjudged={"families": {}},
    conclusions=notes.conclusions,
    warnings=notes.warnings,
    caveats=notes.caveats,
    legend=tables.legend,
    overview=tables.overview,
    details=tables.details,
    plots_title="Propensity, skill and discrimination",
    plots=figures.plots,
    lower_is_better=frozenset({"abs_drift"}),
    metrics_go_together=True,
    arm_fields=arms.describe,
)
