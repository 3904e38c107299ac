"""A task's tables: arms at a glance, then every profile, agent and diagnostic."""

from collections.abc import Iterator
from typing import Any

from ....spec.manifest import Families
from ...formats.blocks import Block, folded, table
from ...formats.cells import (
    MISSING,
    SIGNED,
    Cell,
    Row,
    combined,
    mean_of,
    number,
    out_of,
    signed,
    spread,
    whole,
)
from ...results import ArmResults, Judgement, TaskResults
from ...sections.row_parts import arm_columns, profile_columns, seconds_column
from ...statistics.estimates import LEVELS
from ...text import joined
from ..episodes import agent_rows, design, explain_intervals
from ..traits import cap_column

_LEGEND = (
    "Satisfaction is the share of evaluation episodes in which an agent's formula held, with "
    "frozen policies and no shaping. Minimum and sum are over a profile's agents. Curve area is "
    "raw satisfaction during training, averaged over steps and agents. The joint margin is the "
    "least by which an agent's whole interval meets its threshold, and is negative if one misses."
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


def overview(task: TaskResults) -> list[Block]:
    arms = (_arm_row(arm) | cap_column(task) for arm in task.arms.values())
    return table(f"arms-{task.name}", arms, _design(task))


def details(task: TaskResults) -> list[Block]:
    rows = (_profile_row(*each) | cap_column(task) for each in task.completed())
    profiles = table(f"profiles-{task.name}", rows)
    agents = table(f"agents-{task.name}", agent_rows(task, _agent_columns))
    blocks = folded("Every profile and agent", profiles + agents)
    settings = (arm.settings for arm in task.started_arms)
    if any(each.cer.enabled or each.diagnostics_interval for each in settings):
        means = table(f"diagnostics-{task.name}", _diagnostics(task, _DIAGNOSTICS))
        probes = table(f"probes-{task.name}", _diagnostics(task, _PROBES))
        blocks += folded("Training diagnostics", [_DIAGNOSTICS_NOTE, *means, *probes])
    return blocks


def threshold_cell(comparator: str, value: float) -> Cell:
    return combined("{comparator} {value}", comparator=comparator, value=number(value, "g"))


def _design(task: TaskResults) -> str:
    settings = task.settings
    thresholds = joined(
        f"{agent} {goal.comparator} {goal.threshold:g}"
        for agent, goal in settings.objectives.items()
    )
    paper = "" if settings.paper_gamma is None else f" (the paper's: {settings.paper_gamma:g})"
    text = design(task, f"Thresholds: {thresholds}.", paper)
    if settings.exclusive and not any(_broken(judgement) for *_, judgement in task.completed()):
        text += " No episode broke an exclusive group."
    return text


def _broken(judgement: Judgement) -> int:
    return sum(group["broken_episodes"] for group in judgement.fields["exclusive"])


def _arm_row(arm: ArmResults) -> Row:
    margins = [each.fields["joint_margin"]["corrected"] for each in arm.judgements.values()]
    certified = {
        level: number(arm.verdicts(level)["certified"] if margins else None, "d")
        for level in LEVELS
    }
    return {
        **arm_columns(arm),
        "Minimum: mean (range)": spread(arm.values("min_satisfaction")),
        "Sum": mean_of(arm.values("sum_satisfaction")),
        "Curve area": mean_of(arm.values("curve_area")),
        "Corrected margin": mean_of(margins, SIGNED),
        "Certified: nominal, corrected": combined("{nominal}, {corrected}", **certified),
        **seconds_column(arm.outcomes),
    }


def _profile_row(arm: ArmResults, seed: int, judgement: Judgement) -> Row:
    row = profile_columns(arm, seed) | {
        "Minimum": number(judgement.value("min_satisfaction")),
        "Sum": number(judgement.value("sum_satisfaction")),
        "Curve area": number(judgement.value("curve_area")),
    }
    for level, margin in judgement.fields["joint_margin"].items():
        row[f"{level.capitalize()}: verdict (joint margin)"] = combined(
            "{verdict} ({margin})", verdict=judgement.verdict[level], margin=signed(margin)
        )
    if judgement.fields["exclusive"]:
        row["Exclusive broken"] = whole(_broken(judgement))
    return row | seconds_column([arm.outcome_of(seed)])


def _agent_columns(entry: dict[str, Any]) -> Row:
    return {
        "Successes": out_of(entry["successes"], entry["episodes"]),
        "Threshold": threshold_cell(entry["comparator"], entry["threshold"]),
    }


def _diagnostics(task: TaskResults, names: dict[str, str]) -> Iterator[Row]:
    for arm in task.started_arms:
        logs = [log for outcome in arm.outcomes for log in outcome["diagnostics"].values()]
        means = {
            title: mean_of((log.get(name) for log in logs), "z.3g") for name, title in names.items()
        }
        if any(mean.text != MISSING for mean in means.values()):
            yield {"Arm": arm.label, **means}
