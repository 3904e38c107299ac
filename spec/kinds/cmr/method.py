"""The settings of Common-Mode Rejection: the published method, and what may be added to it."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Discriminator, Field, JsonValue, Tag

from ...parsing.variables import PathText
from ...settings import Model

_Token = Annotated[str, Field(min_length=1)]
DecisionToken = Annotated[
    Annotated[_Token, Tag("one")]
    | Annotated[tuple[_Token, ...], Field(min_length=1, max_length=256), Tag("several")],
    Discriminator(lambda given: "several" if isinstance(given, list | tuple) else "one"),
]
DECISION_TOKEN = (
    "A token of the model's tokenizer, or a list of them. By default the one with which the chat "
    "template opens a call, or ends the turn after prefix_calls."
)


class Decision(NamedTuple):
    """What a family's margin is of: that one of `tokens` follows the reply's `prefill`."""

    tokens: tuple[str, ...] = ()  # none leaves the token to the chat template
    prefill: str | None = None

    @classmethod
    def of(cls, token: str | tuple[str, ...] | None, prefill: str | None = None) -> "Decision":
        tokens = [token] if isinstance(token, str) else token or ()
        return cls(tuple(sorted(set(tokens))), prefill)

    def __str__(self) -> str:
        tokens = " or ".join(map(repr, self.tokens)) or "the chat template's token"
        return tokens + (f" after {self.prefill!r}" if self.prefill else "")


class Cmr(Model):
    """Common-Mode Rejection as published."""

    enabled: bool = Field(default=False, description="Correct each update.")
    families: dict[str, PathText] = Field(default={}, description="A twin file for each family.")
    decision_token: DecisionToken | None = Field(default=None, description=DECISION_TOKEN)
    decision_tokens: dict[str, DecisionToken] = Field(
        default={}, description="The families that have another decision token, or a list."
    )
    prefills: dict[str, str] = Field(
        default={}, description="By family, the start of the reply, which the decision follows."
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

    def decision_of(self, family: str) -> Decision:
        token = self.decision_tokens.get(family, self.decision_token)
        return Decision.of(token, self.prefills.get(family))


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
