"""The safety kind: when its settings act, its thresholds and shared stages, and what it returns."""

from typing import Any

from ...planning.activity import Condition, equals, for_learners, only_in
from ...planning.shared import Need
from ...settings import UserCode
from ..common import (
    CURVE_GATES,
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
from .games import SAFETY_GAMES
from .learners import Cpo
from .manifest import SafetyManifest
from .rules import check_arm, check_tasks
from .settings import SafetySettings
from .shield import SHIELD_GATES

_COLLECTION = {"collect_steps", "graph_delta", "max_states", "max_successors", "max_triples"}
_PPO_KEYS = (
    *("epochs", "minibatches", "lr", "anneal_lr", "clip", "value_weight", "entropy_weight"),
    *("max_grad_norm", "hidden", "network", "activation"),
    *("adam_beta1", "adam_beta2", "adam_epsilon"),
)
_PPO = for_learners("ippo", "mappo", "ippo_lagrangian", users=True)
_LIMITED = for_learners("ippo_lagrangian", "cpo", "icpo", users=True)
_ENVIRONMENT_GATES = environment_gates(SAFETY_GAMES)


def _without(key: str) -> tuple[Condition]:
    return (Condition(f"learner.{key}", lambda value: value is None, f"without {key}"),)


CONDITIONS = {
    **SHIELD_GATES,
    **CURVE_GATES,
    **_ENVIRONMENT_GATES,
    "horizon_terminates": _ENVIRONMENT_GATES["horizon"],
    **dict.fromkeys(("training.monitor_encoding", "diagnostics.interval"), (only_in("temporal"),)),
    **{f"training.{key}": (_PPO,) for key in _PPO_KEYS},
    "training.anneal_lr": (
        _PPO,
        Condition(
            "learner",
            lambda name, dual_lr: name != "ippo_lagrangian" or dual_lr is not None,
            "with dual_lr if that is ippo_lagrangian, which otherwise always anneals",
            also=("learner.dual_lr",),
        ),
    ),
    "learner.dual_rate": _without("dual_lr"),
    **dict.fromkeys(("learner.initial_kl", "learner.max_batch"), _without("max_kl")),
    "range": (equals("families.metric", "return"),),
    # As a task's only limit it is the threshold, which acts on every arm.
    "cost_limit": (
        Condition(
            "learner",
            lambda name, reference, limit: limit is None or _LIMITED.holds(name, reference),
            _LIMITED.text,
            also=(*_LIMITED.also, "limit"),
        ),
    ),
}


def task_values(manifest: SafetyManifest, task: str) -> dict[str, Any]:
    derived = {"limit": manifest.limit_of(task), "families.metric": manifest.families.metric}
    return common_values(manifest, task) | derived


def untrained_limits(settings: SafetySettings) -> dict[str, Any]:
    """The limits on which training does not act, and which are thus only thresholds."""
    has_target = settings.constrained or isinstance(settings.learner, UserCode)
    keeps_to_limit = has_target and settings.cost_limit is None
    acts = {"limit": settings.shield.enabled or keeps_to_limit, "cost_limit": has_target}
    return {key: True for key in acts if not acts[key]}


def is_outcome(settings: SafetySettings, outcome: dict[str, Any]) -> bool:
    return (
        has_episodes(outcome, ("focal", "training", "collection", "shield", "exact"))
        and counts_episodes(outcome, "violations")
        and outcome["focal"] == settings.focal
        and settings.focal in outcome["agents"]
    )


def thresholds(manifest: SafetyManifest, task: str) -> list[Threshold]:
    focal, limit = manifest.tasks[task].focal, manifest.limit_of(task)
    return [] if limit is None else [Threshold(focal, "<=", limit, ("tasks", task, "limit"))]


def measures(manifest: SafetyManifest, name: str) -> dict[str, Measure]:
    task = manifest.tasks[name]
    game = SAFETY_GAMES.get(task.env or name)
    return {
        "return": Measure(range=task.range or (game.returns if game else None)),
        "violation_rate": Measure(lower_is_better=True, range=(0, 1)),
    }


def needs(settings: SafetySettings) -> list[Need]:
    if not settings.learns_graph:
        return []
    of_task = ("env", "env_args", "max_episode_steps", "horizon", "focal", "others")
    steps = settings.shield.collect_steps
    return [Need("graph", steps, dict.fromkeys(of_task, True), {"shield": _COLLECTION})]


def rough_seconds(settings: SafetySettings, steps: int) -> float:
    """A profile's rough duration: start-up and compilation, then training."""
    return 15 + steps / (5_000 if settings.env in SAFETY_GAMES else 2_000)


SAFETY = agent_kind(
    manifest=SafetyManifest,
    settings=SafetySettings,
    conditions=CONDITIONS,
    unmatched=("shield",),
    refused_keys=keys_of_other_kinds("safety"),
    check_tasks=check_tasks,
    check_arm=check_arm,
    task_values=task_values,
    thresholds=thresholds,
    measures=measures,
    rough_seconds=rough_seconds,
    counted=("violations", "allowed"),
    needs=needs,
    roles=Roles(
        in_training=curve_settings,
        moved_defaults=("learner.dual_lr", "learner.max_kl", "learner.cost_gae_lambda"),
        neither=untrained_limits,
        code=("env", "others"),
        thresholds=("limit", "cost_limit"),
        # Not `games`, which rl studies need too.
        modules=tuple(f"spec.kinds.safety.{name}" for name in ("learners", "settings", "shield")),
    ),
    is_outcome=is_outcome,
    is_cpu_only=lambda settings: isinstance(settings.learner, Cpo),
    deep_case=lambda settings: (settings.shield, team_case(settings)),
)
