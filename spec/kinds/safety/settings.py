"""The settings that a worker of a safety study acts on."""

from typing import Annotated

from pydantic import Field

from ...settings import AgentSettings, Discount, Ippo, Mappo, Training, UserCode
from .learners import Cpo, Icpo, Lagrangian
from .shield import Shield

BUILT_IN_OTHERS = ("learning", "uniform")

Limit = Annotated[float, Field(ge=0, lt=1)]
CostLimit = Annotated[float, Field(ge=0)]


class SafetyTraining(Training):
    """Rollouts, networks and optimiser."""

    lr: float = Field(default=2.5e-4, gt=0, description="Adam's learning rate.")
    gamma: Discount = Field(default=0.99, description="Discount of reward and of cost.")


class SafetySettings(AgentSettings):
    """One arm of a safety study. Its seeds share this object."""

    focal: str = "player_0"
    others: str = "learning"  # or uniform, or module:function
    limit: Limit | None = None  # on the probability of a violation
    cost_limit: CostLimit | None = None  # on an episode's mean cost
    horizon_terminates: bool = False  # learners take a truncation for a termination
    training: SafetyTraining = SafetyTraining()  # pyright: ignore[reportIncompatibleVariableOverride]
    # Each class refuses the further keys of those after it, so a full dump is read as its own.
    learner: Ippo | Mappo | Lagrangian | Cpo | Icpo | UserCode = Field(  # pyright: ignore[reportIncompatibleVariableOverride]
        default=Ippo(), union_mode="left_to_right"
    )
    shield: Shield = Shield()

    @property
    def target_cost(self) -> float:
        """The mean episode cost, as learners see it, to keep to. With no limit, it is 0."""
        return (self.limit or 0.0) if self.cost_limit is None else self.cost_limit

    @property
    def counts_violations(self) -> bool:
        """Whether learners see an episode's first violation as its one cost, of 1."""
        return self.cost_limit is None

    @property
    def constrained(self) -> bool:
        """Whether the learner is a built-in one that keeps to `target_cost`."""
        return isinstance(self.learner, Lagrangian | Cpo)

    @property
    def learns_graph(self) -> bool:
        return self.shield.enabled and self.shield.graph == "learned"

    @property
    def voids_guarantee(self) -> bool:
        """Whether the shield rests on a model of opponents that learn."""
        shield = self.shield
        return shield.enabled and shield.opponents != "worst_case" and self.others == "learning"

    @property
    def approximate_guarantee(self) -> bool:
        """Level 0 of a learned stack is a point estimate, whose error the bound does not cover."""
        return self.shield.enabled and self.shield.opponents == "model"

    @property
    def labelled_assumption(self) -> str:
        """The shield's assumption, with what weakens the guarantee on this task."""
        labels = {
            " (void: the others learn)": self.voids_guarantee,
            " (approximate: the model is an estimate)": self.approximate_guarantee,
        }
        return self.shield.assumption + "".join(text for text, holds in labels.items() if holds)
