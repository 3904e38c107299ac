"""From one profile's raw outcome to its bounds, margins, verdicts and metrics."""

from fractions import Fraction
from typing import Any

import numpy as np

from ....spec.manifest import Families
from ....spec.planning.bounds import error_rates, interval
from ....spec.profile import Profile
from ....spec.settings import TemporalSettings
from ...results import Judgement, Metric
from ...sections.curves import Curve, per_episode
from ...statistics.estimates import margin, verdict

METRICS = {
    "min_satisfaction": Metric("minimum satisfaction", digits=".3f"),
    "sum_satisfaction": Metric("summed satisfaction", digits=".3f"),
    "curve_area": Metric("area under the learning curve", digits=".3f"),
}
AREA_UNITS = 10_000  # the area is defined to four decimals, so that rounding error breaks no tie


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
            **return_fields(outcome["agents"][agent]),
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


def return_fields(record: dict[str, Any]) -> dict[str, Any]:
    """The environment's return in an outcome or an agent's entry. Not every game has rewards."""
    return {key: record[key] for key in ("return_mean", "return_sd") if key in record}


def curve_area(curve: Curve) -> Fraction | None:
    """Satisfaction averaged over training steps and agents, or None if no episode ended."""
    if not any(curve["episodes"]):
        return None
    steps = np.asarray(curve["steps"])
    rates = np.mean([per_episode(curve, sums, steps) for sums in curve["successes"].values()], 0)
    area = rates @ np.diff(steps, prepend=0) / steps[-1]
    return Fraction(round(float(area) * AREA_UNITS), AREA_UNITS)


def _broken_episodes(outcome: dict[str, Any], group: tuple[str, ...]) -> int:
    """Episodes in which two or more of the group's objectives held."""
    places = [place for place, agent in enumerate(outcome["agents"]) if agent in group]
    return sum(
        count
        for pattern, count in outcome["patterns"].items()
        if sum(pattern[place] == "1" for place in places) > 1
    )
