"""Reports on studies of learning under a limit on cost."""

from ...sections.evaluations import agents_curves
from ..episodes import PACKAGES
from ..reporter import Reporter
from . import figures, judging, model, notes, tables

REPORTER = Reporter(
    metrics=judging.METRICS,
    judge=judging.judge,
    pending_fields={"agents": {}},
    cross_check=model.cross_check,
    conclusions=judging.conclusions,
    own_warnings=notes.warnings,
    caveats=notes.caveats,
    legend=tables.legend,
    setup=tables.setup,
    default_thresholds=tables.default_thresholds,
    packages=PACKAGES,
    curves=agents_curves,
    overview=tables.overview,
    details=tables.details,
    arm_fields=lambda task, arm: {},
    plots_title="Reward and risk",
    plots=figures.plots,
    threshold_name="the limit",
)
