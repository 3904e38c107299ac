"""Reports on studies of temporal objectives."""

from ...sections.evaluations import agents_curves
from ..episodes import PACKAGES, certification
from ..reporter import Reporter
from . import figures, judging, notes, tables, verification

REPORTER = Reporter(
    metrics=judging.METRICS,
    judge=judging.judge,
    profile_fields=judging.return_fields,
    pending_fields={"agents": {}},
    arm_fields=tables.arm_fields,
    conclusions=certification,
    own_warnings=notes.warnings,
    caveats=notes.caveats,
    legend=tables.legend,
    setup=tables.setup,
    described_settings=("objectives",),
    default_thresholds=tables.default_thresholds,
    packages=PACKAGES,
    curves=agents_curves,
    overview=tables.overview,
    details=tables.details,
    plots=figures.plots,
    plots_title="Learning curves",
    verification=verification.verified,
)
