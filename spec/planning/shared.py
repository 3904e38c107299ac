"""Shared stages: work that is done once for all the profiles that need it."""

from dataclasses import dataclass, field
from typing import Any

from ..profile import Profile


@dataclass(frozen=True, slots=True)
class Need:
    """What an arm needs done first, and the settings that decide it, as pydantic's `include`."""

    name: str
    steps: int
    of_task: dict[str, Any]
    of_arm: dict[str, Any]  # the arms of a task that agree on these share the work
    ignored: dict[str, Any] = field(default_factory=dict)  # within those, as pydantic's `exclude`
    per_seed: bool = True


@dataclass(frozen=True, slots=True)
class SharedStage:
    """A planned piece of shared work, which meets one need of one or more profiles."""

    id: str  # also the path of its folder within the study's
    need: Need
    profile: Profile  # the first that needs it

    @property
    def steps(self) -> int:
        return self.need.steps

    @property
    def seed(self) -> int | None:
        return self.profile.seed if self.need.per_seed else None

    def inputs(self, *, exclude_defaults: bool = False) -> dict[str, Any]:
        """The settings that decide the stage's result."""
        return self.profile.settings.model_dump(
            mode="json",
            include=self.need.of_task | self.need.of_arm,
            exclude=self.need.ignored,
            exclude_defaults=exclude_defaults,
        )

    @property
    def pins(self) -> dict[str, str]:
        pins = self.profile.pins.items()
        return {key: pin for key, pin in pins if key.partition(".")[0] in self.need.of_task}
