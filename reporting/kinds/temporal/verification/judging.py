"""From a profile's raw findings to bounds on what each agent gains by deviating."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .....spec.planning.bounds import COMPARATORS, error_rates
from .....spec.records.verification import MixedTeam, ProfileFindings, Trial
from ....results import ArmResults, ProfileResult, TaskResults
from ....statistics.estimates import LEVELS, paired_lower_bound
from ...cross_play.teams import needed_teams

ROUNDING = 1e-9  # of an exact probability


@dataclass(frozen=True)
class VerifiedProfile:
    """A profile that `verify` has looked at."""

    arm: ArmResults
    result: ProfileResult
    findings: ProfileFindings
    agents: dict[str, dict[str, Any]]

    @property
    def exact(self) -> dict[str, dict[str, Any]]:
        return {agent: each["exact"] for agent, each in self.agents.items() if each["exact"]}

    @property
    def gains(self) -> list[float]:
        """The exact gain of each agent whose best response was computed."""
        return [each["gain"] for each in self.exact.values() if each["gain"] is not None]

    @property
    def epsilon(self) -> float | None:
        """The most that any deviation gains, or None until every agent has an exact response."""
        return max(self.gains) if len(self.gains) == len(self.agents) else None

    @property
    def nash_conv(self) -> float | None:
        return None if self.epsilon is None else sum(self.gains)

    @property
    def lower_bounds(self) -> list[float]:
        """A lower bound on the best gain of each agent whose deviations had a trial."""
        bounds = (each["gain_lower_bound"] for each in self.agents.values())
        return [bound for bound in bounds if bound is not None]

    def trials(self, sort: str) -> list[tuple[str, dict[str, Any]]]:
        """Each agent with each of its `learned` or `borrowed` trials."""
        return [(agent, trial) for agent, entry in self.agents.items() for trial in entry[sort]]

    @property
    def exact_siblings(self) -> dict[str, dict[str, Any]]:
        """By agent, the sibling whose policy gains most, where that is known exactly."""
        entries = self.agents.items()
        return {agent: each["exact_sibling"] for agent, each in entries if each["exact_sibling"]}

    @property
    def sampled_siblings(self) -> bool:
        """Whether siblings' policies were tried by sampling."""
        return any(each["siblings"] and not each["exact_sibling"] for each in self.agents.values())

    @property
    def nash_conv_lower_bound(self) -> float | None:
        return sum(self.lower_bounds) if self.lower_bounds else None

    @property
    def record(self) -> dict[str, Any]:
        failure = self.findings.failure
        return {
            **self.result.identity,
            "agents": self.agents,
            "epsilon": self.epsilon,
            "nash_conv": self.nash_conv,
            "nash_conv_lower_bound": self.nash_conv_lower_bound,
            "failure": failure.reason if failure else None,
            "stale_findings": len(self.findings.stale),
        }


def judge(task: TaskResults, stored: Mapping[str, ProfileFindings]) -> list[VerifiedProfile]:
    return [
        VerifiedProfile(arm, result, findings, _agents(task, arm, result, findings))
        for arm in task.arms.values()
        for result in arm.by_seed.values()
        if (findings := stored.get(result.profile.id))
    ]


def _agents(
    task: TaskResults, arm: ArmResults, result: ProfileResult, findings: ProfileFindings
) -> dict[str, Any]:
    agents = task.settings.objectives
    # Over every agent and planned profile, verified or not: any of them could have been chosen.
    delta = error_rates(task.delta, len(agents), task.family_size)["corrected"]
    entries = {}
    for agent in agents:
        tried = findings.trials(agent)
        learned = [_trial(each, delta, tried) for each in findings.learned if each.agent == agent]
        borrowed = [
            _trial(each, delta, tried)
            for each in findings.borrowed
            if each.agent == agent and each.sibling in arm.by_seed
        ]
        teams = [each for each in needed_teams(arm, findings.mixed) if each.agent == agent]
        bounds = [each["lower_bound"] for each in (*learned, *borrowed)]
        entries[agent] = {
            "exact": _exact(task, agent, result, findings),
            "learned": learned,
            "siblings": [each.sibling for each in teams],
            "exact_sibling": _exact_sibling(teams),
            "borrowed": borrowed,
            # Keeping one's policy gains 0, so the best deviation gains no less.
            "gain_lower_bound": max(0.0, *bounds) if bounds else None,
        }
    return entries


def _exact(
    task: TaskResults, agent: str, result: ProfileResult, findings: ProfileFindings
) -> dict[str, Any] | None:
    if not findings.exact:
        return None
    own = next((each for each in findings.exact if each.agent == agent), None)
    satisfaction = (own or findings.exact[0]).satisfaction[agent]
    goal, covered = task.settings.objectives[agent], dict.fromkeys(LEVELS)
    if result.judgement:
        for level in LEVELS:
            low, high = result.judgement.fields["agents"][agent][level]
            covered[level] = low - ROUNDING <= satisfaction <= high + ROUNDING
    return {
        "satisfaction": satisfaction,
        "meets_threshold": COMPARATORS[goal.comparator](satisfaction, goal.threshold),
        "covered": covered,
        "best_response": own.best_response if own else None,
        "gain": max(0.0, own.best_response - satisfaction) if own else None,
    }


def _exact_sibling(teams: list[MixedTeam]) -> dict[str, Any] | None:
    gains = {each.sibling: each.gain for each in teams if each.exact and each.gain is not None}
    if not gains:
        return None
    best = max(gains, key=gains.__getitem__)
    return {"sibling": best, "gain": gains[best]}


def _trial(trial: Trial, delta: float, tried: int) -> dict[str, Any]:
    # One may go on trying until a deviation passes. The r-th then had at most delta / (r (r + 1)),
    # and those shares sum to delta; delta / r would not.
    share = delta / (tried * (tried + 1))
    gained, lost, episodes = trial.gained, trial.lost, trial.episodes
    return {
        **trial.model_dump(exclude={"checkpoint", "sibling_checkpoint", "agent", "successes"}),
        "successes": trial.successes[trial.agent],
        "gain": (gained - lost) / episodes,
        "lower_bound": paired_lower_bound(gained, lost, episodes, share),
        "error_rate": share,
    }
