"""From one profile's raw outcome to its bounds, margins, verdicts and metrics."""

from fractions import Fraction
from typing import Any

from ....spec.manifest import Families
from ....spec.planning.bounds import error_rates, interval
from ....spec.profile import Profile
from ....spec.settings import TemporalSettings
from ...results import Judgement
from ...statistics.estimates import margin, verdict
from .curves import curve_area

METRICS = {
    "min_satisfaction": "minimum satisfaction",
    "sum_satisfaction": "summed satisfaction",
    "curve_area": "area under the learning curve",
}


def judge(
    profile: Profile, outcome: dict[str, Any], families: Families, family_size: int
) -> Judgement:
    settings, episodes = profile.settings, outcome["episodes"]
    assert isinstance(settings, TemporalSettings)
    successes = {agent: counts["successes"] for agent, counts in outcome["agents"].items()}
    deltas = error_rates(families.delta, len(successes), family_size)
    agents = {
        agent: {
            "successes": count,
            "episodes": episodes,
            "satisfaction": count / episodes,
            "threshold": settings.objectives[agent].threshold,
            "comparator": settings.objectives[agent].comparator,
            **{level: interval(families.bound, count, episodes, d) for level, d in deltas.items()},
            "diagnostics": outcome["diagnostics"].get(agent, {}),
        }
        for agent, count in successes.items()
    }
    claims = {
        level: [(each[level], each["comparator"], each["threshold"]) for each in agents.values()]
        for level in deltas
    }
    return Judgement(
        verdict={level: verdict(claims[level]) for level in deltas},
        metrics={
            "min_satisfaction": Fraction(min(successes.values()), episodes),
            "sum_satisfaction": Fraction(sum(successes.values()), episodes),
            "curve_area": curve_area(outcome["curve"]),
        },
        fields={
            "agents": agents,
            "joint_margin": {
                level: min(margin(*claim) for claim in claims[level]) for level in deltas
            },
            "mean_length": outcome["mean_length"],
            "patterns": outcome["patterns"],
            "exclusive": [
                {"agents": group, "broken_episodes": _broken_episodes(outcome, group)}
                for group in settings.exclusive
            ],
            "unseen_propositions": outcome["unseen_propositions"],
            "flat_potential": outcome["flat_potential"],
            "gamma": settings.training.gamma,
            "paper_gamma": settings.paper_gamma,
        },
    )


def _broken_episodes(outcome: dict[str, Any], group: tuple[str, ...]) -> int:
    """Episodes in which two or more of the group's objectives held."""
    places = [place for place, agent in enumerate(outcome["agents"]) if agent in group]
    return sum(
        count
        for pattern, count in outcome["patterns"].items()
        if sum(pattern[place] == "1" for place in places) > 1
    )
