"""The grammar of a custom study."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue

from ...execution import Execution, PositiveDuration
from ...manifest import Manifest, Seed
from ...settings import Model
from ..parts import variants_field
from .settings import DeclaredMetric, Device


def _word(word: Any) -> Any:
    if isinstance(word, dict) and len(word) == 1:
        raise ValueError(
            f'YAML reads this as a mapping; put it in quotes: "{{{next(iter(word))}}}"'
        )
    return word


def _words(command: Any) -> Any:
    if isinstance(command, str):
        raise ValueError(
            "no shell splits this text into words; write a list, as in "
            '`[python, train.py, --seed, "{seed}", --out, "{result}"]`'
        )
    return command


Command = Annotated[
    tuple[Annotated[str, BeforeValidator(_word)], ...], Field(min_length=1), BeforeValidator(_words)
]


class CustomTask(Model):
    """An experiment of your own, and the numbers that it gives."""

    function: str | None = Field(
        default=None,
        description="module:function. It takes `seed` and the parameters, and returns the metrics.",
        examples=["train:main"],
    )
    command: Command | None = Field(
        default=None,
        description="In place of a function: a program and its arguments. It writes the metrics "
        "to `{result}`, as JSON.",
        examples=[["python", "train.py", "{seed}", "{result}"]],
    )
    params: dict[str, JsonValue] = Field(
        default={}, description="The function's arguments, or the command's placeholders."
    )
    metrics: dict[str, DeclaredMetric] = Field(
        min_length=1,
        max_length=32,
        description="By name. The first is compared, unless families.metric names another.",
        examples=[{"score": {"better": "higher"}}],
    )
    device: Device = Field(default="cpu", description="cuda gives each worker a GPU of its own.")
    threaded: bool = Field(
        default=False, description="Divide all cores among the local workers, not one to each."
    )


class CustomVariant(Model):
    """What an arm changes."""

    params: dict[str, JsonValue] = Field(
        default={}, description="Each replaces or joins the task's. List each under varies."
    )


class CustomPilot(Model):
    """One run of each arm of a block. All must give their metrics before any profile starts."""

    block: str | None = Field(default=None, description="By default the first.")
    seed: Seed = Field(default=999_999, description="Must be none of the study's seeds.")
    params: dict[str, JsonValue] = Field(
        default={},
        description="Values that make it short. Each replaces the parameter in the arms that "
        "set it.",
    )


class CustomExecution(Execution):
    """The executor and its limits."""

    stall_timeout: PositiveDuration | None = Field(  # pyright: ignore[reportIncompatibleVariableOverride]
        default=None,
        description="A profile fails if it neither logs nor, as a command, prints for this long. "
        "By default there is no limit.",
    )


class CustomManifest(Manifest):
    """A study of any experiment that a function or a command runs."""

    kind: Literal["custom"] = Field(description="The kind of study.", examples=["custom"])
    tasks: dict[str, CustomTask] = Field(min_length=1, description="The tasks, by name.")
    variants: dict[str, CustomVariant] = variants_field(CustomVariant)  # pyright: ignore[reportIncompatibleVariableOverride]
    pilot: CustomPilot | None = Field(default=None, description="By default there is none.")  # pyright: ignore[reportIncompatibleVariableOverride]
    execution: CustomExecution = Field(default_factory=CustomExecution.model_construct)  # pyright: ignore[reportIncompatibleVariableOverride]
