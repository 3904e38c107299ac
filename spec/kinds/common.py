"""What the kinds that train agents in a game have in common."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import Field, JsonValue

from ..activity import Condition, Gates, Setting, Values, written
from ..errors import suggest
from ..findings import Findings, KeyPath, quoted
from ..manifest import Budget, Manifest
from ..settings import Model, TemporalSettings, Training


class GameTask(Model):
    env: str | None = Field(
        default=None, description="A built-in game or module:factory. By default the task's name."
    )
    env_args: dict[str, JsonValue] = Field(default={}, description="The factory's arguments.")
    max_episode_steps: int = Field(
        default=TemporalSettings.model_fields["max_episode_steps"].default,
        ge=1,
        le=1_000_000,
        description="An episode that runs past this is an error.",
    )
    budget: Budget = Field(
        description="Joint environment steps, rounded up to whole rollouts.", examples=[20000]
    )


class Diagnostics(Model):
    """Measurements that never change training."""

    interval: int = Field(
        default=0, ge=0, le=1_000_000_000, description="Updates between gradient probes; 0 is off."
    )


def own_environment(games: Collection[str]) -> Condition:
    return Condition("env", lambda env: env not in games, "with an env of the form module:factory")


def task_and_learner_settings(
    manifest: Manifest, task: str, learner: str, gates: Gates
) -> Iterator[Setting]:
    declared = manifest.tasks[task]
    yield Setting("env", declared.env or task, ("tasks", task, "env"), is_default=True)
    for setting in written(declared, ("tasks", task)):
        if setting.key in gates or setting.key.startswith("training."):
            yield setting
    yield from written(getattr(manifest.learners, learner), ("learners", learner), "learner.")


def group(values: Values, name: str, model: type[Model]) -> dict[str, Any]:
    """An arm's written values under `name`, for the keys that the model has."""
    keys = {key: f"{name}.{key}" for key in model.model_fields}
    return {key: values[dotted] for key, dotted in keys.items() if dotted in values}


def is_import_path(text: str) -> bool:
    module, _, name = text.partition(":")
    return all(part.isidentifier() for part in (*module.split("."), *name.split(".")))


def check_environment(
    name: str, task: GameTask, games: Collection[str], findings: Findings
) -> None:
    env = task.env or name
    if env not in games and not is_import_path(env):
        cause = f"{quoted(env)} is neither a built-in game nor of the form module:factory"
        fix = "Write it as in `my_game:make_env`." if ":" in env else suggest(env, games)
        if task.env is None:
            cause, fix = f"the task has no env, and {cause}", f"Add env. {fix}"
        findings.error(("tasks", name, "env"), cause, fix)


def check_minibatches(
    training: Training, origins: Mapping[str, KeyPath], findings: Findings
) -> None:
    if _rollout_size(training) % training.minibatches:
        keys = ("minibatches", "rollout_steps", "num_envs")
        paths = [origins[f"training.{key}"] for key in keys if f"training.{key}" in origins]
        findings.error(
            max(paths, key=lambda path: path[0] == "variants"),
            f"{training.minibatches} minibatches do not divide a rollout of {training.num_envs} × "
            f"{training.rollout_steps} = {_rollout_size(training)} samples",
            "Make minibatches a divisor of num_envs × rollout_steps.",
            premises=keys,
        )


def round_budget(settings: Any, budget: int) -> int:
    return budget + -budget % _rollout_size(settings.training)


def _rollout_size(training: Training) -> int:
    return training.num_envs * training.rollout_steps
