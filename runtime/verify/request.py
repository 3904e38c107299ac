"""What a `verify` searches for, and what that leaves to find out about one profile."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from ...spec.files import read_if_whole
from ...spec.kinds import KINDS
from ...spec.profile import Profile
from ...spec.records.paths import StudyPaths
from ...spec.records.results import read_result
from ...spec.records.verification import Checkpoints, MixedTeam, ProfileFindings, read_findings

SIBLINGS = 9  # per profile by default, so that ten seeds all meet
_BUDGET_SHARE = 0.25  # of a profile's training steps, for each response
TEAM_EPISODES = 100  # for each mixed team by default, since a profile has many


@dataclass(frozen=True)
class SiblingRequest:
    """The other seeds that one profile meets, and what is yet to be found out about them."""

    most: int = 0
    episodes: int = 0  # for each mixed team
    checkpoints: dict[int, str] = field(default_factory=dict)  # by seed
    missing: dict[int, list[str]] = field(default_factory=dict)  # by seed, the agents to take
    gains: dict[str, dict[int, float]] = field(default_factory=dict)  # sampled; by agent and seed
    tried: tuple[tuple[str, int], ...] = ()  # each agent and seed that has had its trial

    def favourites(self, new: Iterable[MixedTeam] = ()) -> dict[str, int]:
        """By agent, the seed that seems to gain most, if any gains and it lacks a trial."""
        sampled = _sampled_gains(new)
        best = {}
        for agent in self.gains | sampled:
            gains = self.gains.get(agent, {}) | sampled.get(agent, {})
            seed = max(sorted(gains), key=gains.__getitem__)
            if gains[seed] > 0 and (agent, seed) not in self.tried:
                best[agent] = seed
        return best


@dataclass(frozen=True)
class Request:
    """The findings that one profile lacks."""

    solve: tuple[str, ...]  # the agents that lack an exact best response
    respond: tuple[str, ...]  # those that lack a learned one with the settings below
    always_learn: bool  # or else only where no exact answer can be had
    steps: int
    episodes: int  # of a trial
    cer: bool
    siblings: SiblingRequest = SiblingRequest()

    @property
    def is_empty(self) -> bool:
        responses = self.solve or (self.always_learn and self.respond)
        return not (responses or self.siblings.missing or self.siblings.favourites())


@dataclass(frozen=True)
class Search:
    """What the workers of a `verify` need to know. They read it from search.json."""

    base: Path  # the folder of the manifest's modules
    agents: list[str]  # those that deviate; all, if it is empty
    learned: bool
    budget: int | None
    episodes: int | None
    cer: bool
    siblings: int
    seeds: dict[str, list[int]]  # by arm, those that the study needs, in order

    def to_record(self) -> dict[str, Any]:
        return asdict(self) | {"base": str(self.base)}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(Path(record["base"]), *(record[each.name] for each in fields(cls)[1:]))

    def has_options_of(self, record: dict[str, Any]) -> bool:
        """The seeds are no option: a run beside `verify` may change them."""
        return (self.to_record() | {"seeds": record.get("seeds")}).items() <= record.items()

    def deviating(self, agents: Iterable[str]) -> list[str]:
        return [agent for agent in agents if not self.agents or agent in self.agents]

    def request(self, checkpoints: Checkpoints, profile: Profile) -> Request:
        """What this search wants of a profile, less the findings that are stored already."""
        settings: Any = profile.settings  # those of a verifiable kind have `episodes`
        found = read_findings(checkpoints.paths, profile.id, checkpoints)
        agents = self.deviating(agents_of(checkpoints.paths, profile))
        episodes = self.episodes or settings.episodes
        siblings = self._of_siblings(checkpoints, profile, agents, found)
        if not has_objectives(profile):
            return Request((), (), False, 0, episodes, False, siblings)

        budget = self.budget or math.ceil(_BUDGET_SHARE * profile.steps)
        steps = KINDS[profile.kind].round_budget(settings, budget)
        cer = self.cer and settings.cer.enabled
        same = [f for f in found.learned if (f.steps, f.episodes, f.cer) == (steps, episodes, cer)]
        settled = {f.agent for f in found.exact} | {f.agent for f in same if f.why_not_exact}
        solve = tuple(agent for agent in agents if agent not in settled)
        respond = tuple(agent for agent in agents if all(f.agent != agent for f in same))
        return Request(solve, respond, self.learned, steps, episodes, cer, siblings)

    def _of_siblings(
        self, checkpoints: Checkpoints, profile: Profile, agents: list[str], found: ProfileFindings
    ) -> SiblingRequest:
        due = checkpoints.siblings(profile, self.seeds.get(profile.arm_name, ()), self.siblings)
        in_trial = self.episodes or profile.settings.episodes
        episodes = self.episodes or min(TEAM_EPISODES, in_trial)
        teams = {
            (each.agent, each.sibling): each
            for each in found.mixed
            if each.agent in agents and each.sibling in due and not 0 < each.episodes < episodes
        }
        missing = {seed: [each for each in agents if (each, seed) not in teams] for seed in due}
        return SiblingRequest(
            most=self.siblings,
            episodes=episodes,
            checkpoints=due,
            missing={seed: lacking for seed, lacking in missing.items() if lacking},
            gains=_sampled_gains(teams.values()),
            tried=tuple((f.agent, f.sibling) for f in found.borrowed if f.episodes == in_trial),
        )


def has_objectives(profile: Profile) -> bool:
    """Without them there is only cross-play: no gain is bounded, and no equilibrium claimed."""
    return hasattr(profile.settings, "objectives")


def agents_of(paths: StudyPaths, profile: Profile) -> list[str]:
    """A profile's learning agents. Unless it has objectives, only its training shows them."""
    if has_objectives(profile):
        return list(profile.settings.objectives)
    if result := read_result(paths, profile.id):
        return list(result["outcome"].get("agents", ()))
    return (read_if_whole(paths.item(profile.id).metadata) or {}).get("agent_ids", [])


def _sampled_gains(teams: Iterable[MixedTeam]) -> dict[str, dict[int, float]]:
    gains: dict[str, dict[int, float]] = {}
    for team in teams:
        if team.gain is not None and not team.exact:
            gains.setdefault(team.agent, {})[team.sibling] = team.gain
    return gains
