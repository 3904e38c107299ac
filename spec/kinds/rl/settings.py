"""The settings that a worker of an rl study acts on."""

from pydantic import Field

from ...settings import AgentSettings, Discount, Training
from ..parts import with_default


class RlTraining(Training):
    """Rollouts, networks and optimiser."""

    # docs/baselines.md says how these defaults were chosen.
    rollout_steps: int = with_default(Training, "rollout_steps", 64)
    epochs: int = with_default(Training, "epochs", 8)
    lr: float = with_default(Training, "lr", 1e-3)
    anneal_lr: bool = with_default(Training, "anneal_lr", True)
    entropy_weight: float = with_default(Training, "entropy_weight", 0.003)
    gamma: Discount = Field(default=0.99, description="Discount of the reward in training.")


class RlSettings(AgentSettings):
    """One arm of an rl study. Its seeds share this object."""

    horizon_terminates: bool = False  # learners take a truncation for a termination
    training: RlTraining = RlTraining()  # pyright: ignore[reportIncompatibleVariableOverride]
