"""The grammar of a temporal study."""

from typing import Literal

from pydantic import Field

from ...manifest import Families, Manifest
from ...settings import Cer, Discount, Objective, Reward, Shaping, Training
from ..common import AgentEvaluation, AgentTask, AgentVariant, Diagnostics, LearnerChanges, Learners
from ..parts import (
    learner_changes,
    learners_field,
    switch_field,
    training_changes,
    variants_field,
)


class TemporalTask(AgentTask):
    """A game, what each agent wants in it, and how long it trains."""

    labeller: str | None = Field(
        default=None,
        description='module:function that gives the labels. By default infos[agent]["labels"].',
    )
    objectives: dict[str, Objective] = Field(
        min_length=1,
        max_length=64,
        description="One per agent.",
        examples=[{"player_0": {"formula": "F goal"}}],
    )
    propositions: tuple[str, ...] | None = Field(
        default=None, description="If given, the only names that formulas may use."
    )
    exclusive: tuple[tuple[str, ...], ...] = Field(
        default=(), description="Groups of agents of which at most one can succeed in an episode."
    )
    ends_when_settled: bool = Field(
        default=False,
        description="End an episode once no formula's outcome can change, as a reward machine's "
        "final state does. With a gamma below 1, earlier success then pays more.",
    )
    paper_gamma: Discount | None = Field(
        default=None, description="A source's discount, recorded beside the one used."
    )
    training: Training = Field(default_factory=Training)


class TemporalVariant(AgentVariant):
    """What an arm changes."""

    reward: Reward = Field(
        default="formula", description="What training rewards. Verdicts are always on the formulas."
    )
    cer: Cer = switch_field(Cer)
    shaping: Shaping = switch_field(Shaping)
    training: Training = training_changes(Training)
    learner: LearnerChanges = learner_changes(LearnerChanges)


class TemporalFamilies(Families):
    """The groups of profiles and contrasts within which error is controlled."""

    metric: Literal["min_satisfaction", "sum_satisfaction", "curve_area"] = Field(  # pyright: ignore[reportIncompatibleVariableOverride]
        default="min_satisfaction", description="What arms are compared on."
    )


class TemporalManifest(Manifest):
    """A study of agents that learn to satisfy LTLf objectives."""

    kind: Literal["temporal"] = Field(default="temporal", description="The kind of study.")
    tasks: dict[str, TemporalTask] = Field(min_length=1, description="The tasks, by name.")
    learners: Learners = learners_field(Learners)  # pyright: ignore[reportInvalidTypeForm]
    variants: dict[str, TemporalVariant] = variants_field(TemporalVariant)  # pyright: ignore[reportIncompatibleVariableOverride]
    evaluation: AgentEvaluation = Field(default_factory=AgentEvaluation.model_construct)  # pyright: ignore[reportIncompatibleVariableOverride]
    families: TemporalFamilies = Field(default_factory=TemporalFamilies.model_construct)  # pyright: ignore[reportIncompatibleVariableOverride]
    diagnostics: Diagnostics = Field(default_factory=Diagnostics.model_construct)
