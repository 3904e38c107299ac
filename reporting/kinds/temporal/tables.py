"""A task's tables: arms at a glance, then every profile, agent and diagnostic."""

from collections.abc import Iterator, Sequence
from typing import Any

from ....spec.kinds.temporal.manifest import TemporalTask
from ....spec.manifest import Families
from ....spec.phrases import joined
from ....spec.settings import Objective
from ...formats.cells import (
    MISSING,
    SIGNED,
    Cell,
    Header,
    Row,
    combined,
    flagged,
    mean_of,
    number,
    out_of,
    signed_apart,
    spread,
    whole,
)
from ...formats.elements import Element, folded, table
from ...results import ArmResults, Judgement, TaskResults
from ...sections.tables import (
    agent_table,
    agents_logs,
    arm_table,
    diagnostics_table,
    mean_and_sd,
    profile_table,
    tally,
)
from ...statistics.estimates import LEVELS
from ..episodes import design, explain_intervals, interval_columns

_LEGEND = (
    "Satisfaction is the share of evaluation episodes in which an agent's formula held, with "
    "frozen policies and no shaping. Minimum and sum are over a profile's agents. Curve area is "
    "raw satisfaction during training, averaged over steps and agents. The joint margin is the "
    "least by which an agent's whole interval meets its threshold, and is negative if one misses."
)
_RETURN_NOTE = (
    "Return is the environment's own reward in evaluation, undiscounted. A profile's is summed "
    "over its agents, and no verdict or comparison rests on it."
)

_DIAGNOSTICS = {
    "factual_fraction": "Factual share",
    "actor_fraction": "Actor share",
    "log_ratio_mean": "Log ratio, mean",
    "log_ratio_rms": "Log ratio, RMS",
    "clipped_ratio_mean": "Clipped ratio",
    "clipped_fraction": "Clipped share",
    "ess_fraction": "ESS share",
}
_PROBES = {
    "factual_norm": "Factual norm",
    "synthetic_norm": "Synthetic norm",
    "actual_norm": "Actual norm",
    "factual_synthetic_cosine": "Cosine, factual and synthetic",
    "factual_actual_cosine": "Cosine, factual and actual",
}
_DIAGNOSTICS_NOTE = (
    "Means over updates, agents and seeds. They describe training and are not independent "
    "estimates of the true gradient. Probes are the actor's gradients at a snapshot, normalised "
    "over the whole rollout; a cosine is left out when one of its gradients vanishes."
)


def legend(families: Families) -> list[str]:
    return [explain_intervals(families), _LEGEND]


def arm_fields(task: TaskResults, arm: ArmResults) -> dict[str, Any]:
    return {"return": spread(returns).values} if (returns := _returns(arm)) else {}


def overview(task: TaskResults) -> list[Element]:
    has_returns = any("return_mean" in each.fields for *_, each in task.completed())
    notes = [_RETURN_NOTE] if has_returns else []
    if task.settings.exclusive and not any(_broken(each) for *_, each in task.completed()):
        notes.append("No episode broke an exclusive group.")
    return arm_table(task, _arm_columns, *notes, timed=True)


def details(task: TaskResults) -> list[Element]:
    profiles = profile_table(task, _profile_columns) + agent_table(task, _agent_columns)
    ppo = [arm for arm in task.started_arms if _logs_ratios(arm)]
    users = [arm for arm in task.started_arms if arm.has_user_learner]
    others = [arm for arm in task.started_arms if not (arm.has_user_learner or _logs_ratios(arm))]
    diagnostics: list[Element] = []
    if any(arm.settings.cer.enabled or arm.settings.diagnostics_interval for arm in ppo):
        diagnostics = [
            _DIAGNOSTICS_NOTE,
            *table(f"diagnostics-{task.name}", _diagnostics(ppo, _DIAGNOSTICS)),
            *table(f"probes-{task.name}", _diagnostics(ppo, _PROBES)),
        ]
    diagnostics += diagnostics_table(task, others, name="learners")
    return [
        *folded("Every profile and agent", profiles),
        *folded("Training diagnostics", diagnostics),
        *folded("Diagnostics of your own learners", diagnostics_table(task, users, name="logs")),
    ]


def _returns(arm: ArmResults) -> list[float]:
    """The return of each completed seed, or of none if a seed has not recorded it."""
    returns = [judgement.fields.get("return_mean") for judgement in arm.judgements.values()]
    return [] if None in returns else [each for each in returns if each is not None]


def setup(task: TaskResults, declared: TemporalTask) -> list[Element]:
    settings = task.settings
    paper = "" if settings.paper_gamma is None else f" (the paper's: {settings.paper_gamma:g})"
    rows: list[Row] = [
        {
            "Agent": agent,
            "LTLf formula": goal.formula,
            "Threshold on its probability": flagged(
                _threshold(goal.comparator, goal.threshold),
                *("default", _is_default(goal), "{} (default)"),
            ),
        }
        for agent, goal in declared.objectives.items()
    ]
    return table(f"objectives-{task.name}", rows, f"{design(task, paper)} {task.family_sentence}")


def default_thresholds(task: TaskResults, declared: TemporalTask) -> list[str]:
    agents: dict[str, list[str]] = {}
    for agent, goal in declared.objectives.items():
        if _is_default(goal):
            agents.setdefault(_threshold(goal.comparator, goal.threshold).text, []).append(agent)
    return [f"satisfaction {bar} for {joined(names)}" for bar, names in agents.items()]


def _is_default(goal: Objective) -> bool:
    return "threshold" not in goal.model_fields_set


def _threshold(comparator: str, value: float) -> Cell:
    return combined("{comparator} {value}", comparator=comparator, value=number(value, "g"))


def _broken(judgement: Judgement) -> int:
    return sum(group["broken_episodes"] for group in judgement.fields["exclusive"])


def _arm_columns(arm: ArmResults) -> Row:
    margins = [each.fields["joint_margin"]["corrected"] for each in arm.judgements.values()]
    certified = {
        level: number(arm.verdicts(level)["certified"] if margins else None, "d")
        for level in LEVELS
    }
    return {
        Header("Minimum satisfaction: mean (range)", "Minimum"): spread(
            arm.values("min_satisfaction")
        ),
        Header("Summed satisfaction: mean", "Sum"): mean_of(arm.values("sum_satisfaction")),
        "Curve area: mean": mean_of(arm.values("curve_area")),
        Header("Corrected joint margin: mean", "Corrected margin"): mean_of(margins, SIGNED),
        Header("Seeds certified: nominal, corrected", "Certified"): combined(
            "{nominal}, {corrected}", **certified
        ),
        "Corrected verdicts": tally(arm),
        **({"Return: mean (range)": spread(returns)} if (returns := _returns(arm)) else {}),
    }


def _profile_columns(judgement: Judgement) -> Row:
    row: Row = {
        Header("Minimum satisfaction", "Minimum"): number(judgement.value("min_satisfaction")),
        Header("Summed satisfaction", "Sum"): number(judgement.value("sum_satisfaction")),
        "Curve area": number(judgement.value("curve_area")),
    }
    for level, margin in judgement.fields["joint_margin"].items():
        row[f"{level.capitalize()}: verdict (joint margin)"] = combined(
            "{verdict} ({margin})", verdict=judgement.verdict[level], margin=signed_apart(margin)
        )
    if judgement.fields["exclusive"]:
        row[Header("Episodes that broke an exclusive group", "Exclusive broken")] = whole(
            _broken(judgement)
        )
    return row | mean_and_sd(judgement.fields, "return")


def _agent_columns(entry: dict[str, Any]) -> Row:
    return {
        Header("Successes/episodes", "Successes"): out_of(entry["successes"], entry["episodes"]),
        "Threshold": _threshold(entry["comparator"], entry["threshold"]),
        **interval_columns(entry, "Satisfaction"),
        **mean_and_sd(entry, "return"),
    }


def _logs_ratios(arm: ArmResults) -> bool:
    """Whether the learner is built in and logs PPO's importance ratios or gradient probes."""
    names = {name for outcome in arm.outcomes for log in agents_logs(outcome) for name in log}
    return not arm.has_user_learner and not names.isdisjoint(_DIAGNOSTICS | _PROBES)


def _diagnostics(arms: Sequence[ArmResults], names: dict[str, str]) -> Iterator[Row]:
    for arm in arms:
        logs = [log for outcome in arm.outcomes for log in agents_logs(outcome)]
        means = {
            title: mean_of((log.get(name) for log in logs), "z.3g") for name, title in names.items()
        }
        if any(mean.text != MISSING for mean in means.values()):
            yield {"Arm": arm.label, **means}
