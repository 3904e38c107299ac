"""The units of a plan: an arm, and the profile that each of its seeds gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Arm:
    """The profiles of a block that differ in their seed alone."""

    stage: Literal["pilot", "full"]
    block: str
    task: str
    learner: str
    variant: str
    seeds: tuple[int, ...]
    steps: int
    settings: Any
    # What each file or model held when `run` began, by the key of the setting that names it.
    pins: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Profile:
    """One training run: a task, a learner, a variant and a seed."""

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
        """The profile's name, which is also the path of its folder within the study's."""
        return f"{self.stage}/{self.task}/{self.learner}/{self.variant}/seed_{self.seed}"
