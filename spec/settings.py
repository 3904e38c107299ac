"""The settings that a worker acts on, with every default and override resolved."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    Tag,
)

Probability = Annotated[float, Field(ge=0, le=1)]
Discount = Annotated[float, Field(gt=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]
Actions = Literal["sample", "greedy"]
Reward = Literal["formula", "environment"]
Comparator = Literal[">=", ">", "<=", "<"]
# The most steps in an episode, or "none" for no cap. With None, the cap is inferred.
Horizon = (
    Annotated[
        Annotated[int, Field(ge=1), Tag("steps")] | Annotated[Literal["none"], Tag("word")],
        Discriminator(lambda horizon: "word" if isinstance(horizon, str) else "steps"),
    ]
    | None
)
CER_WITH_MEMORY = (
    "CER cannot be combined with a recurrent network, whose memory holds the monitor states that "
    "really occurred"
)


class Model(BaseModel):
    """The base of all manifests and settings: frozen, finite, and with no unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)


def is_import_path(text: str) -> bool:
    """Whether the text has the form `package.module:name`."""
    module, _, name = text.partition(":")
    return all(part.isidentifier() for part in (*module.split("."), *name.split(".")))


def _import_path(text: str) -> str:
    if not is_import_path(text):
        raise ValueError(
            f"{text[:70]!r} is not of the form module:name; write it as in `my_module:Mine`"
        )
    return text


class UserCode(Model):
    """Your own code, with its settings. The text module:name is short for {class: module:name}."""

    model_config = ConfigDict(serialize_by_alias=True)

    reference: Annotated[str, AfterValidator(_import_path)] = Field(
        alias="class", description="module:name", examples=["my_module:Mine"]
    )
    settings: dict[str, JsonValue] = Field(
        default={}, description="Checked by `validate --deep` and by `run`."
    )


def _network_form(network: Any) -> str:
    return "built-in" if isinstance(network, str) and ":" not in network else "own"


NamedCode = Annotated[
    UserCode,
    BeforeValidator(
        lambda code: {"class": code} if isinstance(code, str) else code,
        json_schema_input_type=str | UserCode,
    ),
]
Network = Annotated[
    Annotated[Literal["mlp", "gru", "cnn"], Tag("built-in")] | Annotated[NamedCode, Tag("own")],
    Discriminator(_network_form),
]


class Training(Model):
    """Rollouts, networks and optimiser."""

    num_envs: int = Field(default=8, ge=1, le=65_536, description="Environments stepped together.")
    rollout_steps: int = Field(
        default=32, ge=1, le=1_000_000, description="Steps per environment between updates."
    )
    epochs: int = Field(default=4, ge=1, le=1000, description="Passes over each rollout.")
    minibatches: int = Field(
        default=4, ge=1, description="Minibatches per pass. Must divide num_envs × rollout_steps."
    )
    lr: float = Field(default=3e-4, gt=0, description="Adam's learning rate.")
    anneal_lr: bool = Field(default=False, description="Lower the rate linearly over the budget.")
    adam_beta1: Decay = Field(default=0.9, description="Decay of Adam's mean of gradients.")
    adam_beta2: Decay = Field(default=0.999, description="Decay of its mean of their squares.")
    adam_epsilon: float = Field(default=1e-5, ge=1e-15, description="Added to Adam's denominator.")
    gamma: Discount = Field(
        default=1.0, description="Discount. At 1 the return is the satisfaction probability."
    )
    gae_lambda: Probability = Field(default=0.95, description="Lambda of GAE and V-trace.")
    clip: float = Field(default=0.2, gt=0, description="PPO's clip range for the policy ratio.")
    value_weight: float = Field(default=0.5, ge=0, description="Weight of the critic's loss.")
    entropy_weight: float = Field(default=0.01, ge=0, description="Weight of the entropy bonus.")
    max_grad_norm: float = Field(
        default=0.5,
        gt=0,
        description="Limit on an agent's joint gradient norm, or in mappo on each network's.",
    )
    hidden: tuple[Annotated[int, Field(ge=1, le=8192)], ...] = Field(
        default=(64, 64),
        min_length=1,
        max_length=16,
        description="Widths of each network's hidden layers.",
    )
    network: Network = Field(
        default="mlp",
        description="The Flax module of actor and critic: mlp, gru, cnn, or module:name.",
    )
    activation: Literal["tanh", "relu", "elu", "gelu", "silu"] = Field(
        default="tanh", description="Of the hidden layers."
    )
    share_parameters: bool = Field(
        default=False, description="Agents with equal spaces train one set of networks."
    )
    normalise_observations: bool = Field(
        default=False,
        description="Standardise each entry by its running mean and deviation. "
        "In an environment that is not built in, the default is true.",
    )
    normalise_values: bool = Field(
        default=False,
        description="Rescale what critics predict, so that the rewards' unit does not matter. "
        "In an environment that is not built in, the default is true.",
    )
    monitor_encoding: Literal["one_hot", "index"] = Field(
        default="one_hot",
        description="How an agent sees its monitor's state. index is one raw number.",
    )


class Ippo(Model):
    """Independent PPO."""

    value_clip: Annotated[float, Field(gt=0)] | None = Field(
        default=None, description="Clip range for the value. By default that of training.clip."
    )


class Mappo(Ippo):
    """PPO whose critic also sees the global state, or else all agents' observations."""

    global_state: bool = Field(
        default=True, description="Use the environment's global state, if it has one."
    )


class Iql(Model):
    """Independent double Q-learning from a replay buffer."""

    buffer_size: int = Field(
        default=50_000, ge=1, le=100_000_000, description="The latest transitions that are kept."
    )
    batch_size: int = Field(
        default=64, ge=1, le=1_000_000, description="Transitions per optimiser step."
    )
    train_every: int = Field(default=8, ge=1, description="Environment steps per optimiser step.")
    target_rate: float = Field(
        default=0.01,
        gt=0,
        le=1,
        description="How far the target network moves to the trained one at each optimiser step.",
    )
    initial_epsilon: Probability = Field(
        default=1.0, description="The first probability of a random action."
    )
    final_epsilon: Probability = Field(default=0.05, description="The last one.")
    exploration_share: float = Field(
        default=0.2,
        gt=0,
        le=1,
        description="The share of the budget over which that probability moves to the last.",
    )


class Pr2Ippo(Model):
    """PPO with a joint-action critic and a model of the others' response."""

    temperature: float = Field(
        default=1.0, gt=0, description="Of the softmax that models the others' response."
    )


class Cer(Model):
    """Counterfactual experience replay."""

    enabled: bool = Field(default=False, description="Replay rollouts from every monitor state.")
    update_mode: Literal["uncorrected", "critic_only", "corrected"] = Field(
        default="uncorrected",
        description="Synthetic samples reach the actor as they are, not at all, or weighted.",
    )
    ratio_cap: float = Field(default=1.0, gt=0, description="Cap on the importance weight.")
    trace_cap: float = Field(default=1.0, gt=0, description="Cap on the ratio in V-trace's trace.")


class Shaping(Model):
    """Potential-based reward shaping from the agent's own monitor."""

    enabled: bool = Field(default=False, description="Shape the training reward.")
    discount: Discount = Field(
        default=0.9, description="The potential is -discount^(d-1) at distance d from acceptance."
    )


class Objective(Model):
    """What one agent wants, and how often it must get it."""

    formula: str = Field(description="An LTLf formula.", examples=["F goal"])
    threshold: Probability = Field(
        default=0.5, description="The satisfaction probability to certify."
    )
    comparator: Comparator = Field(
        default=">=", description="How the probability must compare with the threshold."
    )


class PolicyEvaluation(Model):
    """How policies are evaluated, and how often during training."""

    actions: Actions = Field(
        default="sample",
        description="Sample from the policy, or take its likeliest action, as iql always does.",
    )
    every: Annotated[int, Field(ge=1)] | None = Field(
        default=None,
        description="Steps between evaluations during training, rounded up to whole rollouts. "
        "They change no result. By default there are none.",
        examples=[10000],
    )
    curve_episodes: int = Field(
        default=20, ge=1, le=100_000, description="Episodes in each of those evaluations."
    )


class AgentSettings(Model):
    """What the arms of temporal, safety and rl studies have in common."""

    env: str  # a built-in game, or module:factory
    env_args: dict[str, JsonValue] = {}
    max_episode_steps: int = 10_000  # a user's episode that runs past this never ends
    horizon: Horizon = None
    training: Training = Training()
    learner: Ippo | Mappo | Iql | Pr2Ippo | UserCode = Ippo()
    wrappers: tuple[UserCode, ...] = ()
    episodes: int = 1000
    evaluation: PolicyEvaluation = PolicyEvaluation()

    @property
    def user_classes(self) -> tuple[UserCode, ...]:
        """The user's own learner, network and wrappers, as far as the arm has any."""
        parts = (self.learner, self.training.network, *self.wrappers)
        return tuple(part for part in parts if isinstance(part, UserCode))

    @property
    def needs_rehearsal(self) -> bool:
        """Whether only building the arm's team can show that its parts fit the environment."""
        training = self.training
        return bool(self.user_classes) or training.share_parameters or training.network != "mlp"


class TemporalSettings(AgentSettings):
    """One arm of a temporal study. Its seeds share this object."""

    labeller: str | None = None
    objectives: dict[str, Objective]
    exclusive: tuple[tuple[str, ...], ...] = ()
    paper_gamma: float | None = None
    ends_when_settled: bool = False
    reward: Reward = "formula"
    cer: Cer = Cer()
    shaping: Shaping = Shaping()
    diagnostics_interval: int = 0
    # For verify's responses: agents that shared their parameters go on with a copy each.
    trains_apart: bool = Field(default=False, exclude=True)
