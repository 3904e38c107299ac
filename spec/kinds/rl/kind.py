"""How an rl manifest becomes the settings of its arms."""

from functools import partial
from typing import Any

from ...catalog import GAMES, LEARNERS
from ...parsing.findings import Findings
from ...planning.activity import Condition, Values, learner_gates
from ...settings import Training
from ..common import (
    check_environment,
    check_minibatches,
    own_environment,
    pilot_settings,
    round_budget,
    task_and_learner_settings,
)
from ..kind import Kind, Roles
from ..parts import group, matched_keys, restorer
from ..safety.games import SAFETY_GAMES
from ..temporal.manifest import OWN_SETTINGS, LearnerChanges
from .manifest import RlManifest
from .settings import RlSettings, RlTraining

_OWN_ENV = own_environment(SAFETY_GAMES)

GATES = learner_gates(
    {
        name: [key for key in facts.acts_on if not key.startswith("cer.")]
        for name, facts in LEARNERS.items()
    },
    {
        **dict.fromkeys(("env_args", "max_episode_steps", "horizon"), (_OWN_ENV,)),
        "training.monitor_encoding": (Condition("kind", lambda _: False, "in a temporal study"),),
    },
)

_OTHER_KINDS = {
    "temporal": ("objectives", "labeller", "cer", "shaping", "reward", "diagnostics"),
    "safety": ("shield", "limit", "cost_limit", "focal", "others"),
}
REFUSED_KEYS = {
    key: (
        f"no profile would act on this setting, which acts only in a {kind} study",
        f"Remove it, or set `kind: {kind}`.",
    )
    for kind, keys in _OTHER_KINDS.items()
    for key in keys
}


def check_tasks(manifest: RlManifest, findings: Findings) -> None:
    for name, task in manifest.tasks.items():
        if (env := task.env or name) in GAMES:
            cause = f"the built-in game {env} has no rewards, only labels for formulas"
            fix = f"Set `kind: temporal`, or use {', '.join(SAFETY_GAMES)} or module:factory."
            findings.error(("tasks", name, "env"), cause, fix)
        else:
            check_environment(name, task, SAFETY_GAMES, findings)
    if manifest.families.bound != "clopper_pearson":
        cause = "no profile would act on this setting: an rl study has no thresholds to certify"
        findings.error(("families", "bound"), cause, "Remove it.")


def build_settings(manifest: RlManifest, task: str, values: Values) -> RlSettings:
    declared, learner = manifest.tasks[task], OWN_SETTINGS[values["learner"]]
    return RlSettings.model_construct(
        **{key: getattr(declared, key) for key in ("env_args", "max_episode_steps", "horizon")},
        env=values["env"],
        training=RlTraining(**group(values, "training", RlTraining)),
        learner=learner(**group(values, "learner", learner)),
        episodes=manifest.evaluation.episodes,
    )


def is_outcome(settings: RlSettings, outcome: dict[str, Any]) -> bool:
    keys = {"steps", "train_seconds", "compile_seconds", "eval_seconds", "mean_length"}
    returns = [outcome, *outcome["agents"].values()]
    return (
        outcome.keys() >= keys | {"diagnostics"}
        and outcome["curve"].keys() >= {"steps", "episodes", "returns"}
        and outcome["episodes"] >= 1
        and len(returns) > 1
        and all("return_sd" in each for each in returns)
        and all(isinstance(each["return_mean"], int | float) for each in returns)
    )


RL = Kind(
    manifest=RlManifest,
    learners=tuple(LEARNERS),
    gates=GATES,
    matched_keys=matched_keys(Training, LearnerChanges),
    refused_keys=REFUSED_KEYS,
    check_tasks=check_tasks,
    base_settings=partial(task_and_learner_settings, gates=GATES),
    check_arm=lambda settings, *rest: check_minibatches(settings.training, *rest),
    build_settings=build_settings,
    restore_settings=restorer(RlSettings, OWN_SETTINGS),
    pilot_settings=pilot_settings,
    round_budget=round_budget,
    rough_seconds=lambda _, steps: 15 + steps / 2_000,
    roles=Roles(evaluation=("episodes",), neither=lambda _: {}, code=("env",)),
    is_outcome=is_outcome,
    replayable=True,
)
