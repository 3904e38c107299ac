"""A profile: one task, learner, variant and seed."""

from dataclasses import dataclass
from typing import Literal

from .safety_settings import SafetySettings
from .settings import TemporalSettings

Settings = TemporalSettings | SafetySettings


@dataclass(frozen=True, slots=True)
class Profile:
    kind: str
    stage: Literal["pilot", "full"]
    block: str
    task: str
    learner: str
    variant: str
    seed: int
    steps: int  # the budget, rounded up to whole rollouts
    settings: Settings

    @property
    def id(self) -> str:
        """Also the path of the profile's folder within the study's."""
        return f"{self.stage}/{self.task}/{self.learner}/{self.variant}/seed_{self.seed}"
