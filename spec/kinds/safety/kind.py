"""How a safety manifest becomes the settings of its arms."""

from collections.abc import Iterator
from typing import Any

from ...planning.activity import Condition, Setting, Values, learner_gates, written
from ...planning.shared import Need
from ..common import (
    counts_episodes,
    own_environment,
    pilot_settings,
    round_budget,
    task_and_learner_settings,
)
from ..kind import Kind, Roles, Threshold
from ..parts import group, matched_keys, restorer
from .games import SAFETY_GAMES
from .learners import SAFETY_LEARNERS
from .manifest import OWN_SETTINGS, LearnerChanges, SafetyManifest
from .rules import check_arm, check_tasks
from .settings import SafetySettings, SafetyTraining
from .shield import SHIELD_GATES, Shield

_OWN_ENV = own_environment(SAFETY_GAMES)
_NEVER = Condition("kind", lambda _: False, "in a temporal study")
_COLLECTION = {"collect_steps", "graph_delta", "max_states", "max_successors", "max_triples"}

GATES = learner_gates(
    {name: facts.acts_on for name, facts in SAFETY_LEARNERS.items()},
    {
        **SHIELD_GATES,
        "env_args": (_OWN_ENV,),
        "max_episode_steps": (_OWN_ENV,),
        "horizon": (_OWN_ENV,),
        "training.monitor_encoding": (_NEVER,),
        "diagnostics.interval": (_NEVER,),
    },
)


def base_settings(manifest: SafetyManifest, task: str, learner: str) -> Iterator[Setting]:
    # The learners differ in this default, so a variant's value is compared with the arm's own.
    if field := SAFETY_LEARNERS[learner].settings.model_fields.get("cost_gae_lambda"):
        yield Setting("learner.cost_gae_lambda", field.default, ("learners",), is_default=True)
    for setting in task_and_learner_settings(manifest, task, learner, GATES):
        # As the only limit it is the threshold, which acts on every arm.
        if setting.key != "cost_limit" or manifest.limit_of(task) is not None:
            yield setting
    yield from written(manifest.diagnostics, ("diagnostics",), "diagnostics.")


def build_settings(manifest: SafetyManifest, task: str, values: Values) -> SafetySettings:
    declared, learner = manifest.tasks[task], SAFETY_LEARNERS[values["learner"]].settings
    copied = ("env_args", "max_episode_steps", "horizon", "focal", "others", "cost_limit")
    # Each value is valid already, and check_arm sees to their combinations.
    return SafetySettings.model_construct(
        **{key: getattr(declared, key) for key in copied},
        env=values["env"],
        limit=manifest.limit_of(task),
        training=SafetyTraining(**group(values, "training", SafetyTraining)),
        learner=learner.model_construct(**group(values, "learner", learner)),
        shield=Shield(**group(values, "shield", Shield)),
        episodes=manifest.evaluation.episodes,
    )


def untrained_limits(settings: SafetySettings) -> dict[str, Any]:
    """A limit on which training does not act is a threshold like any other."""
    keeps_to_limit = settings.constrained and settings.cost_limit is None
    acts = {"limit": settings.shield.enabled or keeps_to_limit, "cost_limit": settings.constrained}
    return {key: True for key in acts if not acts[key]}


def is_outcome(settings: SafetySettings, outcome: dict[str, Any]) -> bool:
    own_keys = {"focal", "training", "collection", "shield", "exact"}
    is_whole = counts_episodes(outcome, "violations", own_keys)
    return is_whole and outcome["focal"] == settings.focal and settings.focal in outcome["agents"]


def thresholds(manifest: SafetyManifest, task: str) -> list[Threshold]:
    focal, limit = manifest.tasks[task].focal, manifest.limit_of(task)
    return [] if limit is None else [Threshold(focal, "<=", limit, ("tasks", task, "limit"))]


def needs(settings: SafetySettings) -> list[Need]:
    if not settings.learns_graph:
        return []
    of_task = ("env", "env_args", "max_episode_steps", "horizon", "focal", "others")
    steps = settings.shield.collect_steps
    return [Need("graph", steps, dict.fromkeys(of_task, True), {"shield": _COLLECTION})]


def rough_seconds(settings: SafetySettings, steps: int) -> float:
    """An order of magnitude: start-up and compilation, then training."""
    return 15 + steps / (5_000 if settings.env in SAFETY_GAMES else 2_000)


SAFETY = Kind(
    manifest=SafetyManifest,
    learners=tuple(SAFETY_LEARNERS),
    gates=GATES,
    matched_keys=matched_keys(SafetyTraining, LearnerChanges),
    check_tasks=check_tasks,
    base_settings=base_settings,
    check_arm=check_arm,
    build_settings=build_settings,
    restore_settings=restorer(SafetySettings, OWN_SETTINGS),
    pilot_settings=pilot_settings,
    round_budget=round_budget,
    thresholds=thresholds,
    rough_seconds=rough_seconds,
    counted=("violations", "allowed"),
    needs=needs,
    roles=Roles(
        evaluation=("episodes",),
        neither=untrained_limits,
        code=("env", "others"),
        thresholds=("limit", "cost_limit"),
        modules=("spec.kinds.safety",),
    ),
    is_outcome=is_outcome,
    deep_case=lambda settings: (type(settings.learner), settings.shield),
)
