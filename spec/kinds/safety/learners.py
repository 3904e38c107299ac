"""The settings of the learners that keep an episode's expected cost under a limit."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from ...settings import Ippo, Mappo, Model, Probability

Width = Annotated[int, Field(ge=1, le=8192)]
Positive = Annotated[float, Field(gt=0)]
Steps = Annotated[int, Field(ge=1, le=1000)]


class Lagrangian(Ippo):
    """Independent PPO with a cost critic and a multiplier that prices cost."""

    dual_rate: float = Field(
        default=0.05,
        gt=0,
        le=0.2,
        description="Share of 1 + multiplier by which a typical excess over the limit moves the "
        "multiplier. It suits costs in any unit.",
    )
    dual_lr: Positive | None = Field(
        default=None,
        description="In place of the automatic step sizes: a fixed change of the multiplier per "
        "unit of mean episode cost over the limit.",
        examples=[0.05],
    )
    initial_multiplier: float = Field(default=0.0, ge=0, description="The first price of cost.")
    max_multiplier: float = Field(default=1e6, gt=0, description="The highest price of cost.")

    @model_validator(mode="after")
    def _starts_within_bounds(self) -> Self:
        if self.initial_multiplier > self.max_multiplier:
            raise ValueError("initial_multiplier must not exceed max_multiplier")
        return self


class Cpo(Model):
    """Constrained policy optimisation."""

    initial_kl: float = Field(
        default=0.01,
        gt=0,
        description="The first trust region, a step's largest mean KL divergence. It shrinks "
        "linearly over the budget.",
    )
    max_batch: int = Field(
        default=4096,
        ge=1,
        le=1_000_000,
        description="The most samples, in whole rollouts, that are gathered for one step.",
    )
    max_kl: Positive | None = Field(
        default=None,
        description="In place of those two: a fixed trust region, for a step after every rollout.",
        examples=[0.01],
    )
    damping: float = Field(default=0.1, gt=0, description="Added to the Fisher matrix's diagonal.")
    cg_steps: Steps = Field(default=10, description="Conjugate gradient steps per linear solve.")
    backtrack_ratio: float = Field(
        default=0.8, gt=0, lt=1, description="Factor by which the line search shortens a step."
    )
    backtrack_steps: Steps = Field(
        default=15, description="Step lengths tried before the actor is left as it is."
    )
    hidden: tuple[Width, ...] = Field(
        default=(64, 32),
        min_length=1,
        max_length=16,
        description="Widths of the tanh layers of the actor and both critics.",
    )
    critic_lr: float = Field(default=3e-3, gt=0, description="Adam's rate for both critics.")
    critic_steps: Steps = Field(
        default=10, description="Full-batch Adam steps per critic and rollout."
    )
    cost_gae_lambda: Probability = Field(default=0.95, description="Lambda of the cost's GAE.")


class Icpo(Cpo):
    """CPO on a cost to which the predicted risk of failing soon is added."""

    shaping_weight: float = Field(
        default=1.0, gt=0, description="Weight of the predicted risk in each step's cost."
    )
    failure_horizon: int = Field(
        default=20,
        ge=1,
        le=1_000_000,
        description="Steps, the current one included, within which a positive cost is a failure.",
    )
    predictor_hidden: Width = Field(default=32, description="Width of the predictor's tanh layer.")
    predictor_lr: float = Field(default=3e-3, gt=0, description="Adam's rate for the predictor.")
    predictor_steps: Steps = Field(
        default=25, description="Full-batch Adam steps of the predictor per rollout."
    )


SAFETY_LEARNERS = {
    "ippo": Ippo,
    "mappo": Mappo,
    "ippo_lagrangian": Lagrangian,
    "cpo": Cpo,
    "icpo": Icpo,
}
