"""What a `verify` searches for, and what that leaves to find out about one profile."""

import math
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

from ...spec.kinds import KINDS
from ...spec.profile import Profile
from ...spec.records.paths import StudyPaths
from ...spec.records.verification import read_findings

_BUDGET_SHARE = 0.25  # of a profile's training steps, for each response


@dataclass(frozen=True)
class Request:
    """The findings that one profile lacks."""

    solve: tuple[str, ...]  # the agents that lack an exact best response
    respond: tuple[str, ...]  # those that lack a learned one with the settings below
    always_learn: bool  # or else only where no exact answer can be had
    steps: int
    episodes: int
    cer: bool

    @property
    def is_empty(self) -> bool:
        return not (self.solve or (self.always_learn and self.respond))


@dataclass(frozen=True)
class Search:
    """The options of a `verify` that its workers need. They read them from search.json."""

    base: Path  # the folder of the manifest's modules
    agents: dict[str, list[str]]  # by task, those that deviate
    learned: bool
    budget: int | None
    episodes: int | None
    cer: bool

    def to_record(self) -> dict[str, Any]:
        return asdict(self) | {"base": str(self.base)}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(Path(record["base"]), *(record[field.name] for field in fields(cls)[1:]))

    def request(self, paths: StudyPaths, profile: Profile) -> Request:
        """What this search wants of a profile, less the findings that are stored already."""
        settings: Any = profile.settings  # those of a verifiable kind have `episodes` and `cer`
        budget = self.budget or math.ceil(_BUDGET_SHARE * profile.steps)
        steps = KINDS[profile.kind].round_budget(settings, budget)
        episodes, cer = self.episodes or settings.episodes, self.cer and settings.cer.enabled

        found, agents = read_findings(paths, profile.id), self.agents[profile.task]
        same = [f for f in found.learned if (f.steps, f.episodes, f.cer) == (steps, episodes, cer)]
        settled = {f.agent for f in found.exact} | {f.agent for f in same if f.why_not_exact}
        solve = tuple(agent for agent in agents if agent not in settled)
        respond = tuple(agent for agent in agents if all(f.agent != agent for f in same))
        return Request(solve, respond, self.learned, steps, episodes, cer)
