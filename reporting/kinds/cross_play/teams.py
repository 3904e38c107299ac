"""An arm's mixed teams, and their means. All of it is description: teams share their seeds."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

from ....spec.records.verification import MixedTeam, Scores, Verification
from ...results import ArmResults, TaskResults

Read = Callable[[Scores], float]


class Quantity(NamedTuple):
    """Something that each agent achieves, and how a team's figure follows from the agents'."""

    name: str  # in summary.json
    label: str  # of the team's figure, in running text
    field: str  # of Scores
    total: Callable[[Any], float]
    digits: str

    def of_team(self, scores: Scores) -> float:
        return self.total(getattr(scores, self.field).values())

    def of_agent(self, agent: str) -> Read:
        return lambda scores: getattr(scores, self.field)[agent]


SATISFACTION = Quantity("satisfaction", "mean satisfaction", "satisfaction", fmean, ".3f")
RETURN = Quantity("return", "summed return", "returns", sum, ".5g")


@dataclass(frozen=True)
class CrossPlay:
    task: TaskResults
    arm: ArmResults
    by_seed: dict[int, list[MixedTeam]]  # by the seed that gives all agents but one

    @cached_property
    def teams(self) -> list[MixedTeam]:
        return [team for teams in self.by_seed.values() for team in teams]

    @cached_property
    def quantities(self) -> list[Quantity]:
        """Those that are known of every team."""
        scores = [each for team in self.teams for each in (team.own, team.mixed)]
        return [q for q in (SATISFACTION, RETURN) if all(getattr(s, q.field) for s in scores)]

    @property
    def agents(self) -> list[str]:
        scores = self.teams[0].own
        return list(scores.satisfaction or scores.returns)

    def means(self, read: Read) -> dict[str, float]:
        """Over seeds, each of which counts once however many siblings it met."""
        groups = self.by_seed.values()
        return {
            "self_play": fmean(fmean(read(team.own) for team in teams) for teams in groups),
            "cross_play": fmean(fmean(read(team.mixed) for team in teams) for teams in groups),
        }

    def mixed(self, quantity: Quantity) -> list[float]:
        return [quantity.of_team(team.mixed) for team in self.teams]

    def matrix(self, quantity: Quantity) -> dict[tuple[int, int], float]:
        """By seed and sibling, the mean over the agents taken. Self-play is on the diagonal."""
        cells = defaultdict(list)
        for seed, teams in self.by_seed.items():
            for team in teams:
                cells[seed, seed].append(quantity.of_team(team.own))
                cells[seed, team.sibling].append(quantity.of_team(team.mixed))
        return {place: fmean(values) for place, values in cells.items()}

    @property
    def record(self) -> dict[str, Any]:
        summaries = {
            quantity.name: self.means(quantity.of_team)
            | {"agents": {agent: self.means(quantity.of_agent(agent)) for agent in self.agents}}
            for quantity in self.quantities
        }
        shown = {"agent", "sibling", "exact", "episodes", "own", "mixed"}
        return {
            "task": self.task.name,
            **self.arm.id._asdict(),
            **dict.fromkeys((SATISFACTION.name, RETURN.name)) | summaries,
            "teams": [
                {"seed": seed, **team.model_dump(include=shown)}
                for seed, teams in self.by_seed.items()
                for team in teams
            ],
        }


def needed_teams(arm: ArmResults, teams: tuple[MixedTeam, ...]) -> list[MixedTeam]:
    """Without those whose sibling has left the plan, or is not needed."""
    return [team for team in teams if team.sibling in arm.by_seed]


def crossed_arms(task: TaskResults, stored: Verification) -> Iterator[CrossPlay]:
    """The arms that have mixed teams. A lone agent has no team."""
    for arm in task.arms.values():
        by_seed = {
            seed: teams
            for seed, result in sorted(arm.by_seed.items())
            if (found := stored.profiles.get(result.profile.id))
            if (teams := needed_teams(arm, found.mixed))
        }
        crossed = CrossPlay(task, arm, by_seed)
        if by_seed and crossed.quantities and len(crossed.agents) > 1:
            yield crossed
