"""What the kinds that train agents in an environment have in common: temporal, safety and rl."""

import re
from collections.abc import Collection, Hashable, Mapping
from functools import partial
from typing import Any

from pydantic import ConfigDict, Field, JsonValue

from ..errors import suggest
from ..manifest import Budget, Manifest
from ..parsing.findings import Findings, KeyPath
from ..phrases import quoted
from ..planning.activity import Condition, Gates
from ..settings import (
    AgentSettings,
    Horizon,
    Ippo,
    Model,
    NamedCode,
    Pr2Ippo,
    Training,
    is_import_path,
)
from .kind import Kind
from .parts import learners_model

_OUTCOME_KEYS = {
    *("steps", "episodes", "train_seconds", "eval_seconds", "mean_length"),
    *("agents", "curve", "diagnostics"),
}
# In another kind, these keys most likely show that `kind` is wrong or was forgotten.
_OWN_KEYS = {
    "temporal": ("objectives", "labeller", "cer", "shaping", "reward", "diagnostics"),
    "safety": ("shield", "limit", "cost_limit", "focal", "others"),
    "cmr": ("cmr", "model", "twins"),
}


class AgentTask(Model):
    """The keys of a task that name its environment and say how long it trains."""

    env: str | None = Field(
        default=None, description="A built-in game or module:factory. By default the task's name."
    )
    env_args: dict[str, JsonValue] = Field(default={}, description="The factory's arguments.")
    max_episode_steps: int = Field(
        default=AgentSettings.model_fields["max_episode_steps"].default,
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
    wrappers: tuple[NamedCode, ...] = Field(
        default=(),
        description="Your own wrappers of the environment, in training only.",
        examples=[["my_wrappers:count_bonus"]],
    )


class AgentVariant(Model):
    """The keys of a variant that every kind with an environment has."""

    wrappers: tuple[NamedCode, ...] = Field(
        default=(),
        description="In place of the task's. List wrappers under varies.",
        examples=[["my_wrappers:count_bonus"]],
    )


class OpenLearners(Model):
    """Learners among which any name that is not built in stands for a user's class."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, NamedCode]  # pyright: ignore[reportIncompatibleVariableOverride]


class UserLearnerChanges(Model):
    """What a variant may change in a user's learner."""

    settings: dict[str, JsonValue] = Field(
        default={}, description="Of your own learner. Each key replaces that under learners."
    )


PpoLearners = learners_model({"ippo": Ippo, "pr2_ippo": Pr2Ippo}, OpenLearners)


class PpoLearnerChanges(UserLearnerChanges, Ippo, Pr2Ippo):
    """Any learner's own settings."""


class Diagnostics(Model):
    """Measurements that never change training."""

    interval: int = Field(
        default=0, ge=0, le=1_000_000_000, description="Updates between gradient probes; 0 is off."
    )


def environment_gates(games: Collection[str]) -> Gates:
    """The keys of a task that do nothing in these built-in games."""
    own = Condition("env", lambda env: env not in games, "with an env of the form module:factory")
    return dict.fromkeys(("env_args", "max_episode_steps", "horizon"), (own,))


def keys_of_other_kinds(own: str) -> dict[str, tuple[str, str]]:
    """The cause and the fix for each key that only another kind has."""
    return {
        key: (
            f"no profile would act on this key, which belongs to a {kind} study",
            f"Set `kind: {kind}` at the top, or remove it.",
        )
        for kind, keys in _OWN_KEYS.items()
        for key in keys
        if kind != own
    }


def environment_of(manifest: Manifest, task: str) -> dict[str, Any]:
    """A task's `env` setting, which is its name unless the manifest gives another."""
    return {"env": manifest.tasks[task].env or task}


def has_episodes(outcome: dict[str, Any], own_keys: Collection[str]) -> bool:
    """Whether an outcome has the keys of every evaluation, a kind's own, and an episode."""
    return outcome.keys() >= {*_OUTCOME_KEYS, *own_keys} and outcome["episodes"] >= 1


def counts_episodes(outcome: dict[str, Any], counted: str) -> bool:
    """Whether each agent's value under `counted` is a possible count of episodes."""
    return all(0 <= agent[counted] <= outcome["episodes"] for agent in outcome["agents"].values())


def user_code_case(settings: AgentSettings) -> Hashable:
    """For a deep check: a user's class may read any setting, so each arm with one is a case."""
    return settings.model_dump_json(exclude={"episodes"}) if settings.user_classes else None


def check_environment(
    name: str, task: AgentTask, games: Collection[str], findings: Findings
) -> None:
    env = task.env or name
    if env not in games and not is_import_path(env):
        cause = f"{quoted(env)} is neither a built-in game nor of the form module:factory"
        fix = "Write it as in `my_game:make_env`." if ":" in env else suggest(env, games)
        if "." in env and is_import_path(named := f"{env}:parallel_env"):
            fix = f"Name the factory too, as in `{named}`."
        if re.fullmatch(r"[\w:/.-]{1,70}-v\d+", env):
            fix = f"For Gymnasium, write `env: gymnasium:make` and `env_args: {{id: {env}}}`."
        if task.env is None:
            cause, fix = f"the task has no env, and {cause}", f"Add env. {fix}"
        findings.error(("tasks", name, "env"), cause, fix)
    if isinstance(task.horizon, int) and task.horizon > task.max_episode_steps:
        cause = f"this exceeds max_episode_steps, {task.max_episode_steps:,}"
        path = ("tasks", name, "horizon")
        findings.error(path, cause, "Raise that too.", premises=["max_episode_steps"])


def check_minibatches(
    settings: AgentSettings, origins: Mapping[str, KeyPath], findings: Findings
) -> None:
    training = settings.training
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


def _whole_rollouts(settings: AgentSettings, budget: int) -> int:
    return budget + -budget % _rollout_size(settings.training)


def _rollout_size(training: Training) -> int:
    return training.num_envs * training.rollout_steps


# A `Kind`, with the defaults that suit agents in an environment.
agent_kind = partial(
    Kind,
    task_values=environment_of,
    round_budget=_whole_rollouts,
    deep_case=user_code_case,
    no_policy=None,
)
