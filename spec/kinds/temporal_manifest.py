"""The grammar of a temporal study."""

from typing import Any, Literal

from pydantic import Field, create_model

from ..catalog import LEARNERS
from ..manifest import Manifest
from ..settings import Cer, Discount, Model, Objective, Shaping, Training
from .common import Diagnostics, GameTask

_own_settings: dict[str, Any] = {
    name: (facts.settings, Field(default_factory=facts.settings))
    for name, facts in LEARNERS.items()
}
Learners = create_model(
    "Learners", __base__=Model, __doc__="Each learner's own settings.", **_own_settings
)
LearnerChanges = create_model(
    "LearnerChanges",
    __base__=tuple(facts.settings for facts in LEARNERS.values()),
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

    cer: Cer = Field(default_factory=Cer)
    shaping: Shaping = Field(default_factory=Shaping)
    training: Training = Field(
        default_factory=Training, description="Changes to the task's. List each key under varies."
    )
    learner: LearnerChanges = Field(  # pyright: ignore[reportInvalidTypeForm]
        default_factory=LearnerChanges.model_construct,
        description="Changes to the learner's own settings. List each key under varies.",
    )


class TemporalManifest(Manifest):
    """A study of agents that learn to satisfy LTLf objectives."""

    kind: Literal["temporal"] = Field(default="temporal", description="The kind of study.")
    tasks: dict[str, Task] = Field(min_length=1, description="The tasks, by name.")
    learners: Learners = Field(  # pyright: ignore[reportInvalidTypeForm]
        default_factory=Learners.model_construct,
        description="The learners of blocks that name none, with their settings. By default ippo.",
    )
    variants: dict[str, Variant] = Field(
        default_factory=lambda: {"default": Variant.model_construct()},
        min_length=1,
        description="The variants, by name. By default one, named default, that changes nothing.",
    )
    diagnostics: Diagnostics = Field(default_factory=Diagnostics.model_construct)
