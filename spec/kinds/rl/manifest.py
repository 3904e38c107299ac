"""The grammar of an rl study."""

from typing import Literal

from pydantic import Field

from ...manifest import Families, Manifest, Range
from ...planning.bounds import Bound
from ..common import AgentEvaluation, AgentVariant, LearnerChanges, Learners, RewardTask
from ..parts import learner_changes, learners_field, training_changes, variants_field
from .settings import RlTraining


class RlTask(RewardTask):
    """An environment with rewards, and how long it trains."""

    range: Range | None = Field(
        default=None,
        description="The lowest and highest return that the agents could have in sum, for "
        "statements on the mean. By default a built-in game's own.",
        examples=[[0, 500]],
    )
    training: RlTraining = Field(default_factory=RlTraining)


class RlVariant(AgentVariant):
    """What an arm changes."""

    training: RlTraining = training_changes(RlTraining)
    learner: LearnerChanges = learner_changes(LearnerChanges)


class RlFamilies(Families):
    """The groups of contrasts within which error is controlled."""

    bound: Bound = Field(default="clopper_pearson", description="Not used: there are no verdicts.")
    metric: Literal["return"] = Field(  # pyright: ignore[reportIncompatibleVariableOverride]
        default="return",
        description="What arms are compared on: the agents' summed mean evaluation return.",
    )


class RlManifest(Manifest):
    """A study of agents that learn from the environment's own reward."""

    kind: Literal["rl"] = Field(description="The kind of study.", examples=["rl"])
    tasks: dict[str, RlTask] = Field(min_length=1, description="The tasks, by name.")
    learners: Learners = learners_field(Learners)  # pyright: ignore[reportInvalidTypeForm]
    variants: dict[str, RlVariant] = variants_field(RlVariant)  # pyright: ignore[reportIncompatibleVariableOverride]
    evaluation: AgentEvaluation = Field(default_factory=AgentEvaluation.model_construct)  # pyright: ignore[reportIncompatibleVariableOverride]
    families: RlFamilies = Field(default_factory=RlFamilies.model_construct)  # pyright: ignore[reportIncompatibleVariableOverride]
