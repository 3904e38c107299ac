"""What the kinds that train agents in a game have in common."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import Field, JsonValue

from ..errors import suggest
from ..manifest import Budget, Manifest, Pilot
from ..parsing.findings import Findings, KeyPath, quoted
from ..planning.activity import Condition, Gates, Setting
from ..settings import Horizon, Model, TemporalSettings, Training
from .parts import is_import_path, written_for

_OUTCOME_KEYS = {
    *("steps", "episodes", "train_seconds", "eval_seconds", "mean_length"),
    *("agents", "curve", "diagnostics"),
}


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
    horizon: Horizon = Field(
        default=None,
        description="Steps after which an episode is cut, or none for no cap. By default the cap "
        "is inferred from the environment.",
        examples=[100],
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
    env = manifest.tasks[task].env or task
    yield Setting("env", env, ("tasks", task, "env"), is_default=True)
    yield from written_for(manifest, task, learner, gates)


def pilot_settings(settings: Model, pilot: Pilot) -> Model:
    return settings.model_copy(update={"episodes": pilot.episodes})


def counts_episodes(outcome: dict[str, Any], counted: str, own_keys: set[str]) -> bool:
    """Whether an outcome has its keys, and for each agent a possible count of episodes."""
    if not outcome.keys() >= _OUTCOME_KEYS | own_keys:
        return False
    episodes, agents = outcome["episodes"], outcome["agents"].values()
    return episodes >= 1 and all(0 <= agent[counted] <= episodes for agent in agents)


def check_environment(
    name: str, task: GameTask, games: Collection[str], findings: Findings
) -> None:
    env = task.env or name
    if env not in games and not is_import_path(env):
        cause = f"{quoted(env)} is neither a built-in game nor of the form module:factory"
        fix = "Write it as in `my_game:make_env`." if ":" in env else suggest(env, games)
        if "." in env and is_import_path(named := f"{env}:parallel_env"):
            fix = f"Name the factory too, as in `{named}`."
        if task.env is None:
            cause, fix = f"the task has no env, and {cause}", f"Add env. {fix}"
        findings.error(("tasks", name, "env"), cause, fix)
    if isinstance(task.horizon, int) and task.horizon > task.max_episode_steps:
        cause = f"this exceeds max_episode_steps, {task.max_episode_steps:,}"
        path = ("tasks", name, "horizon")
        findings.error(path, cause, "Raise that too.", premises=["max_episode_steps"])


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
