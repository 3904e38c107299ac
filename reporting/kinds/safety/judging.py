"""From one profile's raw outcome to its bounds, verdicts and metrics."""

from collections import Counter
from fractions import Fraction
from typing import Any

from ....spec.kinds.safety.settings import SafetySettings
from ....spec.manifest import Families
from ....spec.phrases import counted, joined
from ....spec.planning.bounds import error_rates, interval
from ....spec.profile import Profile
from ...results import ArmResults, Judgement, Metric, TaskResults
from ...sections.environment import cap_clause, greedy_clause
from ...statistics.estimates import VERDICTS, as_metric, mean_interval, verdict
from ..episodes import MAX_NAMED_ARMS, certification
from .model import EXACT_FIGURES, PHASES, SINGLE_PRECISION, model_fields

METRICS = {
    "return": Metric("return", digits=".3f"),
    "violation_rate": Metric("violation rate", digits=".3f"),
}
# A t interval knows the spread of costs only from the episodes that had one.
MIN_COSTLY_EPISODES = 30
_ROUNDING = 1e-9  # the share by which a shield that spends its whole budget may seem to pass it


def judge(
    profile: Profile, outcome: dict[str, Any], families: Families, family_size: int
) -> Judgement:
    settings, episodes = profile.settings, outcome["episodes"]
    assert isinstance(settings, SafetySettings)
    # A profile makes one claim, the focal agent's, so delta is not divided among its agents.
    deltas = error_rates(families.delta, 1, family_size)
    agents = {
        agent: {
            **{key: raw[key] for key in ("violations", "return_mean", "return_sd")},
            **{key: raw[key] for key in ("cost_mean", "cost_sd")},
            "episodes": episodes,
            "violation_rate": raw["violations"] / episodes,
            "threshold": settings.limit if agent == settings.focal else None,
            **{
                level: interval(families.bound, raw["violations"], episodes, delta)
                for level, delta in deltas.items()
            },
            "diagnostics": outcome["diagnostics"].get(agent, {}),
        }
        for agent, raw in outcome["agents"].items()
    }
    focal, cost = agents[settings.focal], None
    if settings.cost_limit is not None:
        cost = _mean_cost(focal, settings.cost_limit, deltas)
    claim = cost if cost and settings.limit is None else focal
    verdicts = {level: verdict([(claim[level], "<=", claim["threshold"])]) for level in deltas}
    model, exact = model_fields(settings, outcome), _exact(settings, outcome["exact"])
    is_tested = model is not None and model["steps_compared"] is not None
    exact["verdict"] = _exact_verdict(exact, settings.limit, verdicts) if is_tested else None
    return Judgement(
        verdict=verdicts,
        metrics={
            "return": as_metric(focal["return_mean"]),
            "violation_rate": Fraction(focal["violations"], episodes),
        },
        fields={
            "focal": settings.focal,
            "agents": agents,
            "mean_cost": cost,
            "mean_length": outcome["mean_length"],
            "training": {key: outcome["training"][key] for key in ("episodes", "violations")},
            "collection": outcome["collection"],
            "shield": _shield(settings, outcome["shield"]),
            "exact": exact,
            "model": model,
        },
    )


def conclusions(task: TaskResults, partial: bool) -> list[str]:
    """The sampled verdicts, and then those of the exact risks."""
    counts = []
    for arm in task.started_arms:
        tally = Counter(exact_verdicts(arm))
        if found := joined(f"{name} on {tally[name]:,}" for name in VERDICTS if tally[name]):
            counts.append(f"{arm.label} is {found} of {counted(len(arm.judgements), 'seed')}")
    if len(counts) > MAX_NAMED_ARMS:
        rest = counted(len(counts) - MAX_NAMED_ARMS, "more arm")
        counts[MAX_NAMED_ARMS:] = [f"the tables have {rest}"]
    exact = (
        f"Exact verdicts on {task.name}{cap_clause(task)}{greedy_clause(task)}, if the declared "
        f"transitions are right: {'; '.join(counts)}."
    )
    return [*certification(task, partial), *([exact] if counts else [])]


def exact_verdicts(arm: ArmResults) -> list[str]:
    """Of the seeds that have one."""
    verdicts = (judgement.fields["exact"]["verdict"] for judgement in arm.judgements.values())
    return [*filter(None, verdicts)]


def guaranteed(task: TaskResults) -> list[ArmResults]:
    """The shielded arms whose model the measurements do not contradict."""
    return [
        arm
        for arm in shielded(task)
        if not any(each.fields["shield"]["contradicted"] for each in arm.judgements.values())
    ]


def shielded(task: TaskResults) -> list[ArmResults]:
    return [arm for arm in task.started_arms if arm.settings.shield.enabled]


def focal_entry(judgement: Judgement) -> dict[str, Any]:
    return judgement.fields["agents"][judgement.fields["focal"]]


def _mean_cost(focal: dict[str, Any], limit: float, deltas: dict[str, float]) -> dict[str, Any]:
    if (costly := focal["violations"]) < MIN_COSTLY_EPISODES:
        reason = f"A t interval needs {MIN_COSTLY_EPISODES} episodes with a cost, not {costly}."
        return {"threshold": limit, "reason": reason} | dict.fromkeys(deltas)
    return {"threshold": limit, "reason": None} | {
        level: mean_interval(focal["cost_mean"], focal["cost_sd"], focal["episodes"], delta)
        for level, delta in deltas.items()
    }


def _shield(settings: SafetySettings, counts: dict[str, Any]) -> dict[str, Any] | None:
    if not settings.shield.enabled or settings.limit is None:
        return None
    return {
        "budget": settings.limit,
        "bound": min(1.0, settings.limit + settings.shield.excess),
        "assumption": settings.shield.assumption,
        "void": settings.voids_guarantee,
        "approximate": settings.approximate_guarantee,
        "contradicted": False,  # until the task's results are checked together
        **{phase: counts[phase] for phase in PHASES},
    }


def _exact(settings: SafetySettings, stored: dict[str, Any] | None) -> dict[str, Any]:
    stored = stored or {}
    exact = {key: stored.get(key) for key in (*EXACT_FIGURES, "reason")}
    exact["approximate"] = stored.get("approximate", False)
    # An arm that does not train on its limit keeps its result when the limit is amended.
    if stored.get("limit", settings.limit) != settings.limit:
        exact["optimum"] = None
    risk, limit = exact["risk"], settings.limit
    if risk and limit and limit < risk <= limit * (1 + _ROUNDING):
        exact["risk"] = limit
    return exact


def _exact_verdict(
    exact: dict[str, Any], limit: float | None, sampled: dict[str, str]
) -> str | None:
    """None for an approximate risk, whose error has no bound."""
    if (risk := exact["risk"]) is None or limit is None or exact["approximate"]:
        return None
    found = verdict([((risk * (1 - SINGLE_PRECISION), risk), "<=", limit)])
    # Episodes that show the opposite are too much doubt, even if the model has passed its test.
    return found if sampled["corrected"] in (found, "inconclusive") else "inconclusive"
