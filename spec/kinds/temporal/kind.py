"""The temporal kind: when its settings act, what its thresholds are, and what it returns."""

from typing import Any

from ...catalog import GAMES
from ...planning.activity import Condition, equals, for_learners
from ...settings import TemporalSettings
from ..common import (
    LEARNER_GATES,
    ON_POLICY,
    agent_kind,
    common_values,
    counts_episodes,
    curve_settings,
    environment_gates,
    has_episodes,
    keys_of_other_kinds,
    team_case,
)
from ..kind import Measure, Roles, Threshold
from .manifest import TemporalManifest
from .rules import check_arm, check_tasks

_CER = equals("cer.enabled", True)
_CORRECTED = equals("cer.update_mode", "corrected")
_ENVIRONMENT = environment_gates(GAMES)

CONDITIONS = {
    "cer.update_mode": (_CER, ON_POLICY),
    "cer.ratio_cap": (_CER, _CORRECTED, ON_POLICY),
    "cer.trace_cap": (_CER, _CORRECTED, for_learners("ippo", "mappo", users=True)),
    "shaping.discount": (equals("shaping.enabled", True),),
    **_ENVIRONMENT,
    "labeller": _ENVIRONMENT["env_args"],
    **LEARNER_GATES,
    "training.normalise_values": (  # IQL's rewards under CER are 0 or 1
        Condition(
            "learner",
            lambda name, has_cer: not (name == "iql" and has_cer),
            "for other learners than iql, or without CER",
            also=("cer.enabled",),
        ),
    ),
}


def task_values(manifest: TemporalManifest, task: str) -> dict[str, Any]:
    return common_values(manifest, task) | {"diagnostics_interval": manifest.diagnostics.interval}


def is_outcome(settings: TemporalSettings, outcome: dict[str, Any]) -> bool:
    return (
        has_episodes(outcome, ("patterns", "unseen_propositions", "flat_potential"))
        and counts_episodes(outcome, "successes")
        and outcome["agents"].keys() == settings.objectives.keys()
    )


def thresholds(manifest: TemporalManifest, task: str) -> list[Threshold]:
    path = ("tasks", task, "objectives")
    return [
        Threshold(agent, objective.comparator, objective.threshold, (*path, agent, "threshold"))
        for agent, objective in manifest.tasks[task].objectives.items()
    ]


def measures(manifest: TemporalManifest, task: str) -> dict[str, Measure]:
    return {
        "min_satisfaction": Measure(range=(0, 1)),
        "sum_satisfaction": Measure(range=(0, len(manifest.tasks[task].objectives))),
        "curve_area": Measure(range=(0, 1)),
    }


TEMPORAL = agent_kind(
    manifest=TemporalManifest,
    settings=TemporalSettings,
    conditions=CONDITIONS,
    unmatched=("reward", "cer", "shaping"),
    refused_keys=keys_of_other_kinds("temporal"),
    check_tasks=check_tasks,
    check_arm=check_arm,
    task_values=task_values,
    thresholds=thresholds,
    measures=measures,
    rough_seconds=lambda settings, steps: 15 + steps / (20_000 if settings.env in GAMES else 2_000),
    roles=Roles(
        in_training=curve_settings,
        neither=lambda _: {
            "objectives": {"__all__": {"threshold", "comparator"}},
            "exclusive": True,
            "paper_gamma": True,
            "diagnostics_interval": True,
        },
        code=("env", "labeller"),
        thresholds=("objectives.*.threshold", "objectives.*.comparator"),
    ),
    is_outcome=is_outcome,
    deep_case=lambda settings: (settings.reward, team_case(settings)),
    replayable=True,
    verifiable=True,
)
