"""What the kinds that train agents in an environment have in common: temporal, safety and rl."""

import re
from collections.abc import Collection, Hashable, Mapping
from functools import partial
from operator import ne
from typing import Any

from pydantic import ConfigDict, Field, JsonValue

from ..errors import suggest
from ..manifest import Budget, Evaluation, Manifest
from ..parsing.findings import Findings, KeyPath
from ..phrases import quoted
from ..planning.activity import Condition, Gates, for_learners, overlaid
from ..settings import (
    AgentSettings,
    Horizon,
    Ippo,
    Iql,
    Mappo,
    Model,
    NamedCode,
    PolicyEvaluation,
    Pr2Ippo,
    Training,
    UserCode,
    is_import_path,
)
from .kind import Kind
from .parts import learners_model

NORMALISING = ("normalise_observations", "normalise_values")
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


class RewardTask(AgentTask):
    """A task with rewards, whose episodes a time limit may cut short."""

    horizon_terminates: bool = Field(
        default=False,
        description="The time limit is part of the task, so learners count nothing after a "
        "truncation. Otherwise they bootstrap there, as if the episode went on.",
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


Learners = learners_model(
    {"ippo": Ippo, "mappo": Mappo, "pr2_ippo": Pr2Ippo, "iql": Iql}, OpenLearners
)


class LearnerChanges(UserLearnerChanges, Mappo, Pr2Ippo, Iql):
    """Any learner's own settings."""


class AgentEvaluation(PolicyEvaluation, Evaluation):
    """The evaluation of the frozen policies."""


class Diagnostics(Model):
    """Measurements that never change training."""

    interval: int = Field(
        default=0, ge=0, le=1_000_000_000, description="Updates between gradient probes; 0 is off."
    )


CURVE_GATES = {
    "evaluation.curve_episodes": (Condition("evaluation.every", bool, "with evaluation.every"),),
    "evaluation.every": (),  # listed, so that the condition above is told its value
}
ON_POLICY = for_learners("ippo", "mappo", "pr2_ippo", users=True)
_PPO_KEYS = ("epochs", "minibatches", "clip", "value_weight", "entropy_weight")
# The settings that only some of `Learners` act on.
LEARNER_GATES = {
    **{f"training.{key}": (ON_POLICY,) for key in _PPO_KEYS},
    "training.gae_lambda": (for_learners("ippo", "mappo", users=True),),
    "learner.exploration_share": (
        Condition(
            "learner.initial_epsilon", ne, "if the epsilons differ", ("learner.final_epsilon",)
        ),
    ),
    **CURVE_GATES,
}


def environment_gates(games: Collection[str]) -> Gates:
    """The keys that do nothing in these built-in games."""
    own = Condition("env", lambda env: env not in games, "with an env of the form module:factory")
    return dict.fromkeys(
        ("env_args", "max_episode_steps", "horizon", "learner.global_state"), (own,)
    )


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


def common_values(manifest: Manifest, task: str) -> dict[str, Any]:
    """An arm's `evaluation`, and its `env`, which is the task's name unless it gives another."""
    evaluation = {key: vars(manifest.evaluation)[key] for key in PolicyEvaluation.model_fields}
    return {"env": manifest.tasks[task].env or task, "evaluation": PolicyEvaluation(**evaluation)}


def normalising_defaults(manifest: Manifest, task: str) -> dict[str, Any]:
    """Users' environments come in any units. Built-in games keep their published protocol."""
    is_users = is_import_path(manifest.tasks[task].env or task)
    return {f"training.{key}": is_users for key in NORMALISING}


def curve_settings(evaluation: Mapping[str, Any]) -> list[str]:
    """The settings that decide the evaluations during training, if there are any."""
    names = PolicyEvaluation.model_fields if evaluation.get("evaluation.every") else ()
    return [f"evaluation.{name}" for name in names]


def has_episodes(outcome: dict[str, Any], own_keys: Collection[str]) -> bool:
    """Whether an outcome has the keys of every evaluation, a kind's own, and an episode."""
    return outcome.keys() >= {*_OUTCOME_KEYS, *own_keys} and outcome["episodes"] >= 1


def counts_episodes(outcome: dict[str, Any], counted: str) -> bool:
    """Whether each agent's value under `counted` is a possible count of episodes."""
    return all(0 <= agent[counted] <= outcome["episodes"] for agent in outcome["agents"].values())


def team_case(settings: AgentSettings) -> Hashable:
    """For a deep check: a user's class may read any setting, so each arm with one is a case."""
    if settings.needs_rehearsal:
        return settings.model_dump_json(exclude={"episodes"})
    return type(settings.learner)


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


def check_training(
    settings: AgentSettings, origins: Mapping[str, KeyPath], findings: Findings
) -> None:
    training = settings.training
    if isinstance(settings.learner, Ippo | Pr2Ippo | UserCode):
        _check_minibatches(settings, origins, findings)
    steps = _rollout_size(training)
    if isinstance(settings.learner, Iql) and settings.learner.train_every > steps:
        cause = f"this exceeds a rollout's {steps} steps, after which iql always trains"
        findings.error(origins["learner.train_every"], cause, "Lower it, or lengthen the rollouts.")
    if training.network == "cnn" and not is_import_path(settings.env):
        cause = f"cnn needs images, and the built-in game {settings.env} gives vectors"
        findings.error(origins["training.network"], cause, "Use mlp or gru there.")


def _check_minibatches(
    settings: AgentSettings, origins: Mapping[str, KeyPath], findings: Findings
) -> None:
    training, keys = settings.training, ("minibatches", "rollout_steps", "num_envs", "network")
    if _rollout_size(training) % training.minibatches:
        keys, fix = keys[:3], "Make minibatches a divisor of num_envs × rollout_steps."
        whole = f"a rollout of {training.num_envs} × {training.rollout_steps} = "
        whole += f"{_rollout_size(training)} samples"
    elif (
        training.network == "gru"
        and training.num_envs % training.minibatches
        and not training.share_parameters  # then the number of agents counts too
        and not isinstance(settings.learner, UserCode)
    ):
        fix = "Make minibatches a divisor of num_envs."
        whole = f"{training.num_envs} environments, whose sequences gru trains on whole"
    else:
        return
    paths = [origins[f"training.{key}"] for key in keys if f"training.{key}" in origins]
    path = max(paths, key=lambda path: path[0] == "variants")
    cause = f"{training.minibatches} minibatches do not divide {whole}"
    findings.error(path, cause, fix, premises=keys)


def _with_greedy_iql(settings: AgentSettings) -> AgentSettings:
    """Q-learning's trained policy is the greedy one, and a report must say so."""
    is_iql = isinstance(settings.learner, Iql)
    return overlaid(settings, {"evaluation.actions": "greedy"}) if is_iql else settings


def _whole_rollouts(settings: AgentSettings, budget: int) -> int:
    return budget + -budget % _rollout_size(settings.training)


def _rollout_size(training: Training) -> int:
    return training.num_envs * training.rollout_steps


# A `Kind`, with the defaults that suit agents in an environment.
agent_kind = partial(
    Kind,
    task_values=common_values,
    task_defaults=normalising_defaults,
    completed=_with_greedy_iql,
    round_budget=_whole_rollouts,
    deep_case=team_case,
    trains_with_jax=True,
    no_policy=None,
)
