"""The settings of the learners that keep an episode's expected cost under a limit."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from ...settings import Ippo, Mappo, Model, Probability

Width = Annotated[int, Field(ge=1, le=8192)]
Steps = Annotated[int, Field(ge=1, le=1000)]


class Lagrangian(Ippo):
    """Independent PPO with a cost critic and a multiplier that prices cost."""

    dual_lr: float = Field(
        default=0.05,
        gt=0,
        description="Change of the multiplier per unit of mean episode cost over the limit.",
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

    max_kl: float = Field(
        default=0.01, gt=0, description="The trust region: an update's largest mean KL divergence."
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

    cost_gae_lambda: Probability = Field(
        default=0.5, description="Lambda of the shaped cost's GAE."
    )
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
