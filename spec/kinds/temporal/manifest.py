"""The grammar of a temporal study."""

from typing import Literal

from pydantic import Field, create_model

from ...catalog import LEARNERS
from ...manifest import Manifest
from ...settings import Cer, Discount, Model, Objective, Shaping, Training
from ..common import Diagnostics, GameTask
from ..parts import (
    learner_changes,
    learners_field,
    learners_model,
    switch_field,
    training_changes,
    variants_field,
)

OWN_SETTINGS = {name: facts.settings for name, facts in LEARNERS.items()}
Learners = learners_model(OWN_SETTINGS)
LearnerChanges = create_model(
    "LearnerChanges",
    __base__=tuple(OWN_SETTINGS.values()),
    __doc__="Any learner's own settings.",
)


class Task(GameTask):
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
    paper_gamma: Discount | None = Field(
        default=None, description="A source's discount, recorded beside the one used."
    )
    training: Training = Field(default_factory=Training)


class Variant(Model):
    """What an arm changes."""

    cer: Cer = switch_field(Cer)
    shaping: Shaping = switch_field(Shaping)
    training: Training = training_changes(Training)
    learner: LearnerChanges = learner_changes(LearnerChanges)  # pyright: ignore[reportInvalidTypeForm]


class TemporalManifest(Manifest):
    """A study of agents that learn to satisfy LTLf objectives."""

    kind: Literal["temporal"] = Field(default="temporal", description="The kind of study.")
    tasks: dict[str, Task] = Field(min_length=1, description="The tasks, by name.")
    learners: Learners = learners_field(Learners)  # pyright: ignore[reportInvalidTypeForm]
    variants: dict[str, Variant] = variants_field(Variant)
    diagnostics: Diagnostics = Field(default_factory=Diagnostics.model_construct)
