"""The units of a plan: an arm, and the profile that each of its seeds gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from .digests import digest

Stage = Literal["pilot", "tuning", "full"]


def point_name(point: Mapping[str, Any] | None) -> str:
    """A name for a point of the tuning grid, which stays as the rest of the grid is edited."""
    return "" if point is None else digest(dict(point))[:10]


def _id(work: "Arm | Profile", point: str, seed: int) -> str:
    variant = f"{work.variant}@{point}" if point else work.variant
    return f"{work.stage}/{work.task}/{work.learner}/{variant}/seed_{seed}"


@dataclass(frozen=True, slots=True)
class Arm:
    """The profiles of a block that differ in their seed alone."""

    stage: Stage
    block: str
    task: str
    learner: str
    variant: str
    seeds: tuple[int, ...]
    steps: int
    settings: Any
    # What each file or model held when `run` began, by the key of the setting that names it.
    pins: dict[str, str] = field(default_factory=dict)
    point: dict[str, Any] | None = None  # in the tuning stage, the grid's values by dotted key

    @property
    def name(self) -> str:
        """Its task, learner and variant, which are the same in every stage and block."""
        return f"{self.task}/{self.learner}/{self.variant}"

    def id_of(self, seed: int) -> str:
        """The id of its profile on a seed."""
        return _id(self, point_name(self.point), seed)


@dataclass(frozen=True, slots=True)
class Profile:
    """One training run: a task, a learner, a variant and a seed."""

    kind: str
    stage: Stage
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
    point: str = ""  # in the tuning stage, the name of its arm's point

    @property
    def arm_name(self) -> str:
        return f"{self.task}/{self.learner}/{self.variant}"

    @property
    def id(self) -> str:
        """The profile's name, which is also the path of its folder within the study's."""
        return _id(self, self.point, self.seed)
