"""How a temporal manifest becomes the settings of its arms."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from ...catalog import GAMES, LEARNERS
from ...parsing.findings import Findings, KeyPath
from ...planning.activity import Values, equals, learner_gates
from ...settings import Cer, Shaping, TemporalSettings, Training
from ..common import (
    check_minibatches,
    counts_episodes,
    own_environment,
    pilot_settings,
    round_budget,
    task_and_learner_settings,
)
from ..kind import Kind, Roles, Threshold
from ..parts import group, matched_keys, restorer
from .manifest import OWN_SETTINGS, LearnerChanges, TemporalManifest
from .rules import check_tasks

_CER = equals("cer.enabled", True)
_CORRECTED = equals("cer.update_mode", "corrected")
_OWN_ENV = own_environment(GAMES)

GATES = learner_gates(
    {name: facts.acts_on for name, facts in LEARNERS.items()},
    {
        "cer.update_mode": (_CER,),
        "cer.ratio_cap": (_CER, _CORRECTED),
        "cer.trace_cap": (_CER, _CORRECTED),
        "shaping.discount": (equals("shaping.enabled", True),),
        "env_args": (_OWN_ENV,),
        "labeller": (_OWN_ENV,),
        "max_episode_steps": (_OWN_ENV,),
        "horizon": (_OWN_ENV,),
    },
)


# This is the default kind, so these most likely show that `kind` was forgotten.
_OTHER_KINDS = {
    "safety": ("shield", "limit", "cost_limit", "focal"),
    "cmr": ("cmr", "model", "twins"),
}
REFUSED_KEYS = {
    key: (f"this key belongs to a {kind} study", f"Set `kind: {kind}` at the top, or remove it.")
    for kind, keys in _OTHER_KINDS.items()
    for key in keys
}


def build_settings(manifest: TemporalManifest, task: str, values: Values) -> TemporalSettings:
    models = {"training": Training, "cer": Cer, "shaping": Shaping}
    groups = {name: group(values, name, model) for name, model in models.items()}
    learner = LEARNERS[values["learner"]].settings
    declared = manifest.tasks[task]
    copied = ("labeller", "max_episode_steps", "horizon", "objectives", "paper_gamma")
    settings = TemporalSettings.model_validate(
        groups
        | {key: getattr(declared, key) for key in copied}
        | {
            "env": values["env"],
            "learner": learner(**group(values, "learner", learner)),
            "episodes": manifest.evaluation.episodes,
            "diagnostics_interval": manifest.diagnostics.interval,
        }
    )
    # These two can be large, so the arms of a task share them.
    return settings.model_copy(
        update={"env_args": declared.env_args, "exclusive": declared.exclusive}
    )


def is_outcome(settings: TemporalSettings, outcome: dict[str, Any]) -> bool:
    own_keys = {"patterns", "unseen_propositions", "flat_potential"}
    is_whole = counts_episodes(outcome, "successes", own_keys)
    return is_whole and outcome["agents"].keys() == settings.objectives.keys()


def check_arm(
    settings: TemporalSettings, origins: Mapping[str, KeyPath], findings: Findings
) -> None:
    training = settings.training
    check_minibatches(training, origins, findings)
    if settings.cer.enabled and settings.shaping.enabled:
        cause = "shaping cannot be combined with CER"
        findings.error(origins["shaping.enabled"], cause, "Give each a variant of its own.")
    game = GAMES.get(settings.env)
    if training.gamma < 1 and (game is None or game.stops_early):
        premise = f"{settings.env} can stop early" if game else "if episodes differ in length"
        findings.warn(
            origins["training.gamma"],
            f"{premise}{', so' if game else ','} a gamma of {training.gamma:g} rewards short "
            "episodes as well as satisfaction. Use 1 to train on satisfaction alone.",
        )


def thresholds(manifest: TemporalManifest, task: str) -> list[Threshold]:
    path = ("tasks", task, "objectives")
    return [
        Threshold(agent, objective.comparator, objective.threshold, (*path, agent, "threshold"))
        for agent, objective in manifest.tasks[task].objectives.items()
    ]


def rough_seconds(settings: TemporalSettings, steps: int) -> float:
    """An order of magnitude: start-up and compilation, then training."""
    return 15 + steps / (20_000 if settings.env in GAMES else 2_000)


TEMPORAL = Kind(
    manifest=TemporalManifest,
    learners=tuple(LEARNERS),
    gates=GATES,
    matched_keys=matched_keys(Training, LearnerChanges),
    refused_keys=REFUSED_KEYS,
    check_tasks=check_tasks,
    base_settings=partial(task_and_learner_settings, gates=GATES),
    check_arm=check_arm,
    build_settings=build_settings,
    restore_settings=restorer(TemporalSettings, OWN_SETTINGS),
    pilot_settings=pilot_settings,
    round_budget=round_budget,
    thresholds=thresholds,
    rough_seconds=rough_seconds,
    roles=Roles(
        evaluation=("episodes",),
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
    replayable=True,
    verifiable=True,
)
