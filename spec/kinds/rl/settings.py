"""The settings that a worker of an rl study acts on."""

from pydantic import Field

from ...settings import AgentSettings, Discount, Training


class RlTraining(Training):
    """Rollouts, networks and optimiser."""

    gamma: Discount = Field(default=0.99, description="Discount of the reward in training.")


class RlSettings(AgentSettings):
    """One arm of an rl study. Its seeds share this object."""

    training: RlTraining = RlTraining()  # pyright: ignore[reportIncompatibleVariableOverride]
