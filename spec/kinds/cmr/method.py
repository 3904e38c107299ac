"""The settings of Common-Mode Rejection: the published method, and what may be added to it."""

from typing import Literal

from pydantic import Field, JsonValue

from ...parsing.variables import PathText
from ...settings import Model


class Cmr(Model):
    """Common-Mode Rejection as published."""

    enabled: bool = Field(default=False, description="Correct each update.")
    families: dict[str, PathText] = Field(default={}, description="A twin file for each family.")
    decision_token: str = Field(
        default="<tool_call>", min_length=1, description="One token of the model's tokenizer."
    )
    decision_tokens: dict[str, str] = Field(
        default={}, description="The families that have another decision token."
    )
    pos_only: tuple[str, ...] = Field(
        default=(), description="The families that hold the positive side's margin alone."
    )
    pairs_per_refresh: int = Field(
        default=16, ge=1, le=100_000, description="Twins per family in an estimate of a direction."
    )
    refresh_every: int = Field(default=1, ge=1, description="Steps between estimates.")
    mode: Literal["hold", "target"] = Field(
        default="hold", description="Hold the common margins, or steer them."
    )
    target: dict[str, float] = Field(
        default={}, description="The common margin to steer to, by family. The others are held."
    )
    gain: float = Field(
        default=0.1,
        gt=0,
        le=1,
        description="The share of the gap to the target that a step closes.",
    )
    micro_pairs: int = Field(default=4, ge=1, description="Twins per backward pass.")
    min_residual: float = Field(
        default=0.05,
        gt=0,
        lt=1,
        description="A family is left out of a refresh if less than this share of its direction "
        "is independent of the earlier families'.",
    )
    chat_template_kwargs: dict[str, JsonValue] = Field(
        default={"enable_thinking": False}, description="Passed to the chat template."
    )
    seed: int = Field(
        default=0, ge=0, lt=2**31, description="Seeds the choice of twins, with the profile's seed."
    )

    def token_of(self, family: str) -> str:
        return self.decision_tokens.get(family, self.decision_token)


class Refinements(Model):
    """Departures from the published method. The defaults make none."""

    project: Literal["update", "gradient", "both"] = Field(
        default="update",
        description="What loses its common mode: the optimiser's update, the gradient before "
        "clipping, or both.",
    )
    feedback: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="The share of a held family's measured drift that each refresh undoes.",
    )
