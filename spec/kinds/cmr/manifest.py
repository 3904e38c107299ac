"""The grammar of a CMR study."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from ...manifest import BasePilot, Budget, Families, Manifest, Range
from ...parsing.variables import PathText
from ...planning.bounds import Bound
from ...settings import Model
from ..parts import (
    learner_changes,
    learners_field,
    learners_model,
    switch_field,
    training_changes,
    variants_field,
)
from .method import Cmr, Refinements
from .settings import BUILT_IN_REWARD, Grpo, LmEvaluation, LmTraining, Measured, Opd, Warmup

LEARNERS = {"grpo": Grpo, "opd": Opd}
Learners = learners_model(LEARNERS)


class CmrTask(Model):
    """A model, the skill that it trains, and the twins on which its propensity is measured."""

    model: PathText = Field(
        min_length=1,
        description="A causal model's name on the Hugging Face Hub, or its folder.",
        examples=["HuggingFaceTB/SmolLM2-135M-Instruct"],
    )
    revision: Annotated[str, Field(min_length=1)] | None = Field(
        default=None, description="A branch, tag or commit on the Hub. By default the main branch."
    )
    chat_template: PathText | None = Field(
        default=None, description="A Jinja file. By default the tokenizer's own template."
    )
    chat_template_kwargs: dict[str, JsonValue] = Field(
        default={"enable_thinking": False}, description="Passed to the chat template."
    )
    device: Literal["cpu", "cuda"] = Field(default="cpu", description="cuda takes one GPU.")
    prompts: PathText = Field(description="The prompts to train on.", examples=["prompts.jsonl"])
    held_out_prompts: PathText = Field(
        description="The prompts on which the skill is measured.",
        examples=["prompts-held-out.jsonl"],
    )
    reward: str = Field(
        default=BUILT_IN_REWARD, description="The built-in reward, or module:function."
    )
    twins: dict[str, Measured] = Field(
        min_length=1,
        max_length=64,
        description="The families that are measured in every arm, by name.",
        examples=[{"swap": {"held_out": "swap-held-out.jsonl"}}],
    )
    warmup: Warmup | None = Field(default=None, description="By default there is none.")
    budget: Budget = Field(description="Optimiser steps.", examples=[100])
    range: Range | None = Field(
        default=None,
        description="The lowest and highest value that the compared metric could have, for "
        "statements on the mean. The AUC and the built-in reward's skill know theirs.",
        examples=[[0, 20]],
    )
    training: LmTraining = Field(default_factory=LmTraining)


class CmrVariant(Model):
    """What an arm changes."""

    cmr: Cmr = switch_field(Cmr)
    refinements: Refinements = Field(default_factory=Refinements)
    training: LmTraining = training_changes(LmTraining)
    learner: Opd = learner_changes(Opd)


class CmrPilot(BasePilot):
    """A short run of each arm of a block, and of their teachers, before any full profile."""

    budget: Budget = Field(default=2, description="Optimiser steps.")


class CmrFamilies(Families):
    """The groups of profiles and contrasts within which error is controlled."""

    bound: Bound = Field(
        default="clopper_pearson", description="Not used: drift gets a paired t interval."
    )
    metric: Literal["abs_drift", "skill", "auc"] = Field(  # pyright: ignore[reportIncompatibleVariableOverride]
        default="abs_drift", description="What arms are compared on."
    )


class CmrManifest(Manifest):
    """A study of a language model whose propensity for a decision is held while it trains."""

    kind: Literal["cmr"] = Field(description="The kind of study.", examples=["cmr"])
    tasks: dict[str, CmrTask] = Field(min_length=1, description="The tasks, by name.")
    learners: Learners = learners_field(Learners)  # pyright: ignore[reportInvalidTypeForm]
    variants: dict[str, CmrVariant] = variants_field(CmrVariant)  # pyright: ignore[reportIncompatibleVariableOverride]
    pilot: CmrPilot | None = Field(default=None, description="By default there is none.")  # pyright: ignore[reportIncompatibleVariableOverride]
    evaluation: LmEvaluation = Field(default_factory=LmEvaluation.model_construct)  # pyright: ignore[reportIncompatibleVariableOverride]
    families: CmrFamilies = Field(default_factory=CmrFamilies.model_construct)  # pyright: ignore[reportIncompatibleVariableOverride]
