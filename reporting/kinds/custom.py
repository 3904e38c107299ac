"""Reports on a user's own function or command: the defaults, with curves of what it logged."""

import shlex
from collections.abc import Sequence
from typing import Any

from ...spec.phrases import joined
from ..formats.cells import Row, ends
from ..formats.elements import Element, table
from ..formats.plots import Plot, left_out
from ..results import TaskResults
from ..sections.curves import Panel, Series, curves_by_arm
from . import defaults
from .reporter import Reporter

MAX_PANELS = 9


def _setup(task: TaskResults, declared: Any) -> list[Element]:
    settings = task.settings
    what = f"calls {settings.function}"
    if settings.command:
        what = f"runs {shlex.join(settings.command)}"
    rows: list[Row] = [
        {
            "Metric": name,
            "Better is": metric.better,
            "Declared range": ends(metric.range, "g"),
            "Arms are compared on it": "yes" if name == task.compared else "no",
        }
        for name, metric in declared.metrics.items()
    ]
    return table(f"metrics-{task.name}", rows, f"Each profile of {task.name} {what}.")


def _warnings(task: TaskResults) -> list[str]:
    constant = joined(
        arm.label
        for arm in task.started_arms
        if len(outcomes := arm.outcomes) > 2
        and all(each[key] == outcomes[0][key] for each in outcomes for key in ("metrics", "curves"))
    )
    warning = (
        f"On {task.name}, every seed gave the same numbers for {constant}. If the code does not "
        "draw from its seed, these are copies of one run, and no evidence about other runs."
    )
    return [warning] if constant else []


def _caveats(tasks: Sequence[TaskResults]) -> list[str]:
    return [
        "The metrics are as your code gave them. studyctl checked that each is a finite number "
        "within any declared range, and not how it was measured."
    ]


def _curves(outcome: dict[str, Any]) -> dict[str, Series]:
    return {name: Series(each["steps"], each["values"]) for name, each in outcome["curves"].items()}


def _plots(task: TaskResults) -> list[Plot]:
    def panel(name: str) -> Panel:
        return Panel(name, lambda outcome: _curves(outcome).get(name))

    outcomes = (outcome for arm in task.started_arms for outcome in arm.outcomes)
    logged = dict.fromkeys(name for outcome in outcomes for name in outcome["curves"])
    names = sorted(logged, key=lambda name: name not in task.metrics)
    panels, cut = [*map(panel, names[:MAX_PANELS])], left_out(len(names), MAX_PANELS, "quantities")
    curves = curves_by_arm(task, "curves", "what the profiles logged", panels, cut, "step")
    return [*curves, *defaults.plots(task)]


REPORTER = Reporter(
    profile_fields=lambda outcome: {"run_seconds": outcome.get("run_seconds")},
    own_warnings=_warnings,
    caveats=_caveats,
    setup=_setup,
    described_settings=("function", "command", "metrics"),
    curves=_curves,
    plots=_plots,
    plots_title="Logged curves and final metrics",
)
