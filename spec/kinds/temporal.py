"""How a temporal manifest becomes the settings of its arms."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..activity import Condition, Setting, Values, equals, learner_gates, written
from ..catalog import GAMES, LEARNERS
from ..findings import Findings, KeyPath
from ..settings import TemporalSettings, Training
from .kind import Kind, Threshold
from .temporal_manifest import LearnerChanges, TemporalManifest
from .temporal_rules import check_tasks

_CER = equals("cer.enabled", True)
_CORRECTED = equals("cer.update_mode", "corrected")
_OWN_ENV = Condition("env", lambda env: env not in GAMES, "with an env of the form module:factory")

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
    },
)


def base_settings(manifest: TemporalManifest, task: str, learner: str) -> Iterator[Setting]:
    declared = manifest.tasks[task]
    yield Setting("env", declared.env or task, ("tasks", task, "env"), is_default=True)
    for setting in written(declared, ("tasks", task)):
        if setting.key in GATES or setting.key.startswith("training."):
            yield setting
    yield from written(getattr(manifest.learners, learner), ("learners", learner), "learner.")


def build_settings(manifest: TemporalManifest, task: str, values: Values) -> TemporalSettings:
    groups: dict[str, dict[str, Any]] = {"training": {}, "learner": {}, "cer": {}, "shaping": {}}
    for key, value in values.items():
        group, _, name = key.partition(".")
        if name:
            groups[group][name] = value
    learner = LEARNERS[values["learner"]].settings
    own = {key: value for key, value in groups["learner"].items() if key in learner.model_fields}
    declared = manifest.tasks[task]
    copied = ("labeller", "max_episode_steps", "objectives", "paper_gamma")
    settings = TemporalSettings.model_validate(
        groups
        | {key: getattr(declared, key) for key in copied}
        | {
            "env": values["env"],
            "learner": learner(**own),
            "episodes": manifest.evaluation.episodes,
            "diagnostics_interval": manifest.diagnostics.interval,
        }
    )
    # These two can be large, so the arms of a task share them.
    return settings.model_copy(
        update={"env_args": declared.env_args, "exclusive": declared.exclusive}
    )


def restore_settings(record: dict[str, Any], learner: str) -> TemporalSettings:
    own = LEARNERS[learner].settings.model_validate(record.get("learner", {}))
    return TemporalSettings.model_validate(record | {"learner": own})


def check_arm(
    settings: TemporalSettings, origins: Mapping[str, KeyPath], findings: Findings
) -> None:
    training = settings.training
    if _rollout_size(settings) % training.minibatches:
        keys = ("minibatches", "rollout_steps", "num_envs")
        paths = [origins[f"training.{key}"] for key in keys if f"training.{key}" in origins]
        findings.error(
            max(paths, key=lambda path: path[0] == "variants"),
            f"{training.minibatches} minibatches do not divide a rollout of {training.num_envs} × "
            f"{training.rollout_steps} = {_rollout_size(settings)} samples",
            "Make minibatches a divisor of num_envs × rollout_steps.",
            premises=keys,
        )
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


def round_budget(settings: TemporalSettings, budget: int) -> int:
    return budget + -budget % _rollout_size(settings)


def thresholds(manifest: TemporalManifest, task: str) -> list[Threshold]:
    path = ("tasks", task, "objectives")
    return [
        Threshold(agent, objective.comparator, objective.threshold, (*path, agent, "threshold"))
        for agent, objective in manifest.tasks[task].objectives.items()
    ]


def rough_seconds(settings: TemporalSettings, steps: int) -> float:
    """An order of magnitude: start-up and compilation, then training."""
    return 15 + steps / (20_000 if settings.env in GAMES else 2_000)


def _rollout_size(settings: TemporalSettings) -> int:
    return settings.training.num_envs * settings.training.rollout_steps


TEMPORAL = Kind(
    manifest=TemporalManifest,
    learners=tuple(LEARNERS),
    gates=GATES,
    matched_keys=(
        *(f"training.{key}" for key in Training.model_fields),
        *(f"learner.{key}" for key in LearnerChanges.model_fields),
    ),
    check_tasks=check_tasks,
    base_settings=base_settings,
    check_arm=check_arm,
    build_settings=build_settings,
    restore_settings=restore_settings,
    round_budget=round_budget,
    thresholds=thresholds,
    rough_seconds=rough_seconds,
)
