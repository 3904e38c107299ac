"""The grammar of a safety study."""

from typing import Literal

from pydantic import Field

from ...manifest import Families, Manifest, Range
from ...settings import Mappo
from ..common import (
    AgentEvaluation,
    AgentVariant,
    Diagnostics,
    OpenLearners,
    RewardTask,
    UserLearnerChanges,
)
from ..parts import (
    learner_changes,
    learners_field,
    learners_model,
    switch_field,
    training_changes,
    variants_field,
)
from .games import SAFETY_GAMES
from .learners import SAFETY_LEARNERS, Icpo, Lagrangian
from .settings import CostLimit, Limit, SafetyTraining
from .shield import Shield

Learners = learners_model(SAFETY_LEARNERS, OpenLearners)


class LearnerChanges(UserLearnerChanges, Lagrangian, Mappo, Icpo):
    """Any learner's own settings."""


class SafetyTask(RewardTask):
    """A game with costs, the limit on them, and how long it trains."""

    focal: str = Field(
        default="player_0", description="The agent that is shielded, judged and compared."
    )
    others: str = Field(
        default="learning",
        description="How the other agents play: learning, uniform, or a policy module:function.",
    )
    limit: Limit | None = Field(
        default=None,
        description="On the probability of an episode with positive cost: the threshold, a "
        "shield's budget and, without cost_limit, what constrained learners keep to. With "
        "neither limit, a built-in game's own.",
    )
    cost_limit: CostLimit | None = Field(
        default=None,
        description="On an episode's mean cost, for constrained learners and your own. "
        "Without limit, it is also the threshold.",
    )
    range: Range | None = Field(
        default=None,
        description="The lowest and highest return that the focal agent could have, for statements "
        "on the mean. By default a built-in game's own.",
        examples=[[0, 100]],
    )
    training: SafetyTraining = Field(default_factory=SafetyTraining)


class SafetyVariant(AgentVariant):
    """What an arm changes."""

    shield: Shield = switch_field(Shield)
    training: SafetyTraining = training_changes(SafetyTraining)
    learner: LearnerChanges = learner_changes(LearnerChanges)


class SafetyFamilies(Families):
    """The groups of profiles and contrasts within which error is controlled."""

    metric: Literal["return", "violation_rate"] = Field(  # pyright: ignore[reportIncompatibleVariableOverride]
        default="return", description="What arms are compared on, for the focal agent."
    )


class SafetyManifest(Manifest):
    """A study of agents that learn under a limit on their costs."""

    kind: Literal["safety"] = Field(description="The kind of study.", examples=["safety"])
    tasks: dict[str, SafetyTask] = Field(min_length=1, description="The tasks, by name.")
    learners: Learners = learners_field(Learners)  # pyright: ignore[reportInvalidTypeForm]
    variants: dict[str, SafetyVariant] = variants_field(SafetyVariant)  # pyright: ignore[reportIncompatibleVariableOverride]
    evaluation: AgentEvaluation = Field(default_factory=AgentEvaluation.model_construct)  # pyright: ignore[reportIncompatibleVariableOverride]
    families: SafetyFamilies = Field(default_factory=SafetyFamilies.model_construct)  # pyright: ignore[reportIncompatibleVariableOverride]
    diagnostics: Diagnostics = Field(default_factory=Diagnostics.model_construct)

    def limit_of(self, name: str) -> float | None:
        """A task's limit on the probability of a violation, which may be its game's own."""
        task = self.tasks[name]
        game = SAFETY_GAMES.get(task.env or name)
        return game.limit if game and task.limit is None and task.cost_limit is None else task.limit
