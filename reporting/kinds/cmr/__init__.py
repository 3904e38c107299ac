"""Reports on studies of Common-Mode Rejection. Drift is never shown without skill and AUC."""

from ..reporter import Reporter
from . import arms, figures, judging, notes, tables

REPORTER = Reporter(
    metrics=judging.METRICS,
    judge=judging.judge,
    pending_fields={"families": {}},
    conclusions=notes.conclusions,
    own_warnings=notes.warnings,
    caveats=notes.caveats,
    legend=tables.legend,
    setup=tables.setup,
    described_settings=("twins",),
    default_thresholds=tables.default_thresholds,
    packages=("torch", "transformers"),
    curves=figures.curves,
    overview=tables.overview,
    details=tables.details,
    plots_title="Propensity, skill and discrimination",
    plots=figures.plots,
    shows_all_metrics=True,
    arm_fields=arms.describe,
)
