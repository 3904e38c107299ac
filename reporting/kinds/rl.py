"""Reports on studies of the environment's own reward: the defaults, with agents and curves."""

from functools import partial
from typing import Any

from ...spec.manifest import Families
from ..formats.elements import Element, folded
from ..formats.plots import Plot
from ..results import Metric, TaskResults
from ..sections.curves import RETURN, curves_by_arm
from ..sections.evaluations import EVALUATED_RETURN, agents_curves
from ..sections.tables import agent_table, diagnostics_table, mean_and_sd, profile_table
from ..statistics.estimates import METRIC_DIGITS
from . import cross_play, defaults
from .episodes import PACKAGES, design
from .reporter import Reporter

_LEGEND = (
    "A profile's return is the environment's undiscounted reward, summed over an episode and over "
    "the agents, and averaged over evaluation episodes with frozen policies. An sd is over those "
    "episodes."
)


def _profile_fields(outcome: dict[str, Any]) -> dict[str, Any]:
    agents = {
        agent: entry | {"diagnostics": outcome["diagnostics"].get(agent, {})}
        for agent, entry in outcome["agents"].items()
    }
    copied = ("episodes", "return_mean", "return_sd", "mean_length")
    return {"agents": agents, **{key: outcome[key] for key in copied}}


def _legend(families: Families) -> list[str]:
    return [_LEGEND, *defaults.legend(families)]


def _details(task: TaskResults) -> list[Element]:
    profiles = profile_table(task, lambda judgement: mean_and_sd(judgement.fields, "return"))
    agents = agent_table(task, partial(mean_and_sd, quantity="return"))
    return [
        *folded("Every profile and agent", profiles + agents),
        *folded("Training diagnostics", diagnostics_table(task, task.started_arms)),
    ]


def _plots(task: TaskResults) -> list[Plot]:
    curves = curves_by_arm(task, "curves", "the agents' summed return", [RETURN])
    curves += curves_by_arm(task, "evaluations", "the agents' summed return", [EVALUATED_RETURN])
    return [*curves, *defaults.plots(task)]


REPORTER = Reporter(
    metrics={"return": Metric("return", key="return_mean", significant=METRIC_DIGITS)},
    profile_fields=_profile_fields,
    pending_fields={"agents": {}},
    legend=_legend,
    setup=lambda task, declared: [design(task)],
    packages=PACKAGES,
    curves=agents_curves,
    details=_details,
    plots=_plots,
    plots_title="Return in training and in evaluation",
    verification=cross_play.verified,
)
