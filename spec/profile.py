"""A profile: one task, learner, variant and seed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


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
    settings: Any  # of its kind's own model
    pins: Mapping[str, str] = field(default_factory=dict)  # as its arm's
    # The earlier profiles whose results it reads, by the name under which it asks for them.
    waits_for: Mapping[str, "Profile"] = field(default_factory=dict, compare=False, repr=False)

    @property
    def id(self) -> str:
        """Also the path of the profile's folder within the study's."""
        return f"{self.stage}/{self.task}/{self.learner}/{self.variant}/seed_{self.seed}"
