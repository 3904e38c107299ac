"""The settings that a worker of an rl study acts on."""

from pydantic import Field, JsonValue

from ...settings import Discount, Horizon, Ippo, Model, Pr2Ippo, Training, UserCode


class RlTraining(Training):
    """Rollouts, networks and optimiser."""

    gamma: Discount = Field(default=0.99, description="Discount of the reward in training.")


class RlSettings(Model):
    """One arm of an rl study. Its seeds share this object."""

    env: str  # a built-in game with rewards, or module:factory
    env_args: dict[str, JsonValue] = Field(default={})
    max_episode_steps: int = 10_000  # a user's episode that runs past this never ends
    horizon: Horizon = None
    training: RlTraining = RlTraining()
    learner: Ippo | Pr2Ippo | UserCode = Ippo()
    wrappers: tuple[UserCode, ...] = ()
    episodes: int = 1000
