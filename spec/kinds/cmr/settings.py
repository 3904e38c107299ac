"""The settings that a worker of a CMR study acts on. Paths are relative to the manifest."""

from typing import Annotated, Literal

from pydantic import Discriminator, Field, JsonValue, Tag

from ...parsing.variables import PathText
from ...settings import Model
from .method import DECISION_TOKEN, Cmr, Decision, DecisionToken, Refinements

BUILT_IN_REWARD = "tool_call"


class Measured(Model):
    """A family of twins that is measured in every arm and never trained on."""

    held_out: PathText = Field(description="The twin file.", examples=["twins/swap-held-out.jsonl"])
    decision_token: DecisionToken | None = Field(default=None, description=DECISION_TOKEN)
    prefill: str | None = Field(
        default=None, description="The start of the reply, which the decision follows."
    )
    pos_only: bool = Field(default=False, description="The common margin is the positive side's.")
    tolerance: float = Field(
        default=1.0, gt=0, description="The drift of the mean common margin that counts as held."
    )

    @property
    def decision(self) -> Decision:
        return Decision.of(self.decision_token, self.prefill)


class LmTraining(Model):
    """Sampling, the trained parameters and the optimiser (AdamW)."""

    layers: int | None = Field(
        default=None, ge=1, description="Train only this many top layers. By default everything."
    )
    lora_rank: int | None = Field(
        default=None, ge=1, le=4096, description="Train LoRA adapters on the linear layers instead."
    )
    prompts_per_step: int = Field(default=8, ge=1, le=65_536, description="Prompts in a step.")
    samples_per_prompt: int = Field(default=8, ge=1, le=4096, description="Completions of each.")
    max_new_tokens: int = Field(default=64, ge=1, le=65_536, description="Longest completion.")
    temperature: float = Field(default=1.0, gt=0, description="Of sampling and of the losses.")
    lr: float = Field(default=1e-5, gt=0, description="The learning rate.")
    anneal_lr: bool = Field(default=False, description="Lower the rate linearly over the budget.")
    weight_decay: float = Field(default=0.0, ge=0, description="AdamW's weight decay.")
    max_grad_norm: float = Field(default=1.0, gt=0, description="Limit on the gradient's norm.")
    kl: float = Field(default=0.0, ge=0, description="Weight of the KL anchor to the start.")
    bf16: bool = Field(
        default=False,
        description="Sample and train under bfloat16 autocast. Weights and measured margins stay "
        "fp32.",
    )
    gradient_checkpointing: bool | None = Field(
        default=None,
        description="Recompute every layer in the backward pass, or none. By default as many as "
        "the memory requires. Results do not depend on it.",
    )


class Warmup(Model):
    """Supervised steps, taken once for all the arms and seeds of a task."""

    data: PathText = Field(
        description="Chats whose last turn is the assistant's.", examples=["warmup.jsonl"]
    )
    steps: int = Field(default=100, ge=1, le=10_000_000, description="Optimiser steps.")
    batch: int = Field(default=16, ge=1, le=65_536, description="Chats in a step.")
    lr: float = Field(default=1e-4, gt=0, description="The first rate. It falls linearly to 0.")
    seed: int = Field(default=0, ge=0, lt=2**31, description="Seeds the order of the chats.")


class Grpo(Model):
    """Group-relative policy optimisation, with one update for each batch of samples."""


class TeacherArm(Model):
    """An arm of the same task in an earlier block. Each profile learns from that of its seed."""

    learner: str = Field(default="grpo", description="The teacher's learner.")
    variant: str = Field(description="The teacher's variant.", examples=["plain"])


Teacher = Annotated[
    Annotated[PathText, Tag("model")] | Annotated[TeacherArm, Tag("arm")],
    Discriminator(lambda teacher: "arm" if isinstance(teacher, dict | TeacherArm) else "model"),
]


class Opd(Model):
    """On-policy distillation: the reverse KL to a teacher, on the student's own samples."""

    teacher: Teacher | None = Field(
        default=None, description="A model's name, a folder, or an arm. Required."
    )


class LmEvaluation(Model):
    """The measurements on held-out twins and prompts."""

    samples: int = Field(default=4, ge=1, le=4096, description="Completions per held-out prompt.")
    points: int = Field(
        default=4, ge=1, le=1000, description="How often in training the twins are measured."
    )


class CmrSettings(Model):
    """One arm of a CMR study. Its seeds share this object."""

    model: str  # a name on the Hugging Face Hub, or a folder
    revision: str | None = None
    chat_template: str | None = None  # a Jinja file; by default the tokenizer's own
    chat_template_kwargs: dict[str, JsonValue] = Field(default={"enable_thinking": False})
    device: Literal["cpu", "cuda"] = "cpu"
    prompts: str
    held_out_prompts: str
    reward: str = BUILT_IN_REWARD  # or module:function
    twins: dict[str, Measured]
    warmup: Warmup | None = None
    training: LmTraining = LmTraining()
    learner: Grpo | Opd = Field(default=Grpo(), union_mode="left_to_right")
    cmr: Cmr = Cmr()
    refinements: Refinements = Refinements()
    evaluation: LmEvaluation = LmEvaluation()

    @property
    def teacher(self) -> str | TeacherArm | None:
        return self.learner.teacher if isinstance(self.learner, Opd) else None

    @property
    def teacher_arm(self) -> TeacherArm | None:
        teacher = self.teacher
        return teacher if isinstance(teacher, TeacherArm) else None
