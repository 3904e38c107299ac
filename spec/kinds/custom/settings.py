"""The settings that a worker of a custom study acts on."""

from typing import Literal

from pydantic import Field, JsonValue

from ...manifest import Range
from ...settings import Model

Device = Literal["cpu", "cuda"]


class DeclaredMetric(Model):
    """A number that every profile of the task must give."""

    better: Literal["higher", "lower"] = Field(description="Its direction.", examples=["higher"])
    range: Range | None = Field(
        default=None,
        description="The lowest and highest value that it could have, for statements on the mean. "
        "A value outside fails the profile.",
        examples=[[0, 500]],
    )

    def admits(self, value: float) -> bool:
        return self.range is None or self.range[0] <= value <= self.range[1]


class CustomSettings(Model):
    """One arm of a custom study. It has either a function or a command."""

    function: str | None = None
    command: tuple[str, ...] | None = None
    params: dict[str, JsonValue] = Field(default={})
    metrics: dict[str, DeclaredMetric]
    device: Device = "cpu"
    threaded: bool = False
