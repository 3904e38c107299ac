"""The settings that a worker acts on, with every default and override resolved."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, JsonValue


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Training(Model):
    num_envs: int = 8
    rollout_steps: int = 32
    epochs: int = 4
    minibatches: int = 4
    lr: float = 3e-4
    anneal_lr: bool = False
    gamma: float = 1.0
    gae_lambda: float = 0.95
    clip: float = 0.2
    value_weight: float = 0.5
    entropy_weight: float = 0.01
    max_grad_norm: float = 0.5
    hidden: tuple[int, ...] = (64, 64)
    monitor_encoding: Literal["one_hot", "index"] = "one_hot"


class Ippo(Model):
    value_clip: float | None = None  # None: the same range as `training.clip`


class Pr2Ippo(Model):
    temperature: float = 1.0  # of the softmax that models the others' response


class Cer(Model):
    enabled: bool = False
    update_mode: Literal["uncorrected", "critic_only", "corrected"] = "uncorrected"
    ratio_cap: float = 1.0
    trace_cap: float = 1.0


class Shaping(Model):
    enabled: bool = False
    discount: float = 0.9


class Objective(Model):
    formula: str
    threshold: float = 0.5
    comparator: Literal[">=", ">", "<=", "<"] = ">="


class TemporalSettings(Model):
    """One arm of a temporal study. Its seeds share this object."""

    env: str  # a built-in name or module:factory
    env_args: dict[str, JsonValue] = {}
    labeller: str | None = None
    max_episode_steps: int = 10_000  # a user's episode that runs past this never ends
    objectives: dict[str, Objective]
    exclusive: tuple[tuple[str, ...], ...] = ()
    paper_gamma: float | None = None
    training: Training = Training()
    learner: Ippo | Pr2Ippo = Ippo()
    cer: Cer = Cer()
    shaping: Shaping = Shaping()
    episodes: int = 1000
    diagnostics_interval: int = 0
