"""Shared stages: work that is done once for all the profiles that need it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from .profile import Profile


class Need(NamedTuple):
    """What an arm needs done first, and the settings that decide it, as pydantic's `include`."""

    name: str
    steps: int
    of_task: dict[str, Any]
    of_arm: dict[str, Any]  # the arms of a task that agree on these share the work


@dataclass(frozen=True, slots=True)
class SharedStage:
    id: str  # also the path of its folder within the study's
    need: Need
    profile: Profile  # the first that needs it

    @property
    def steps(self) -> int:
        return self.need.steps

    def inputs(self, *, exclude_defaults: bool = False) -> dict[str, Any]:
        include = self.need.of_task | self.need.of_arm
        return self.profile.settings.model_dump(
            mode="json", include=include, exclude_defaults=exclude_defaults
        )
