"""A task's tables: arms at a glance, then every profile, agent and diagnostic."""

from typing import Any

from ....spec.phrases import counted
from ...results import ArmResults, Judgement, TaskResults
from ...text import MISSING, ends, escape, folded, joined, mean_of, number, signed, spread, table

LEGEND = (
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


def overview(task: TaskResults) -> list[str]:
    return [escape(_design(task)), table([_arm_row(arm) for arm in task.arms.values()])]


def details(task: TaskResults) -> list[str]:
    completed = list(task.completed())
    profiles = [_profile_row(*each) for each in completed]
    agents = [
        _agent_row(arm, seed, agent, entry)
        for arm, seed, judgement in completed
        for agent, entry in judgement.fields["agents"].items()
    ]
    blocks = [folded("Every profile and agent", [table(profiles), table(agents)])]
    if any(arm.settings.cer.enabled or arm.settings.diagnostics_interval for arm, *_ in completed):
        tables = [_diagnostics(task, names) for names in (_DIAGNOSTICS, _PROBES)]
        blocks.append(folded("Training diagnostics", [_DIAGNOSTICS_NOTE, *filter(None, tables)]))
    return blocks


def _design(task: TaskResults) -> str:
    arms = task.arms.values()
    settings = next(iter(arms)).settings
    steps = joined(f"{each.profile.steps:,}" for arm in arms for each in arm.by_seed.values())
    gamma = joined(f"{arm.settings.training.gamma:g}" for arm in arms)
    if settings.paper_gamma is not None:
        gamma += f" (the paper's: {settings.paper_gamma:g})"
    thresholds = joined(
        f"{agent} {goal.comparator} {goal.threshold:g}"
        for agent, goal in settings.objectives.items()
    )
    text = (
        f"Trained with {joined(arm.id.learner for arm in arms)} for {steps} steps at gamma "
        f"{gamma}, and evaluated on {counted(settings.episodes, 'episode')}. "
        f"Thresholds: {thresholds}. The family counts {counted(task.family_size, 'profile')}."
    )
    if settings.exclusive and not any(_broken(judgement) for *_, judgement in task.completed()):
        text += " No episode broke an exclusive group."
    return text


def _broken(judgement: Judgement) -> int:
    return sum(group["broken_episodes"] for group in judgement.fields["exclusive"])


def _arm_row(arm: ArmResults) -> dict[str, str]:
    judgements = arm.judgements.values()
    margins = [judgement.fields["joint_margin"]["corrected"] for judgement in judgements]
    certified = [arm.verdicts(level)["certified"] for level in ("nominal", "corrected")]
    seconds = [
        mean_of((outcome[key] for outcome in arm.outcomes), ".2f")
        for key in ("train_seconds", "eval_seconds")
    ]
    return {
        "Arm": arm.label,
        "Seeds": f"{len(judgements)}/{len(arm.by_seed)}",
        "Minimum: mean (range)": spread(arm.values("min_satisfaction")),
        "Sum": mean_of(arm.values("sum_satisfaction")),
        "Curve area": mean_of(arm.values("curve_area")),
        "Corrected margin": mean_of(margins, "+z.3f"),
        "Certified: nominal, corrected": ", ".join(map(str, certified)) if margins else MISSING,
        "Seconds: train, eval": ", ".join(seconds) if margins else MISSING,
    }


def _profile_row(arm: ArmResults, seed: int, judgement: Judgement) -> dict[str, str]:
    outcome = arm.by_seed[seed].state.outcome or {}
    minimum, total, area = (
        number(None if value is None else float(value)) for value in judgement.metrics.values()
    )
    row = {
        "Arm": arm.label,
        "Seed": str(seed),
        "Minimum": minimum,
        "Sum": total,
        "Curve area": area,
    }
    for level, margin in judgement.fields["joint_margin"].items():
        row[f"{level.capitalize()} (joint margin)"] = (
            f"{judgement.verdict[level]} ({signed(margin)})"
        )
    if judgement.fields["exclusive"]:
        row["Exclusive broken"] = str(_broken(judgement))
    seconds = f"{outcome['train_seconds']:.2f}, {outcome['eval_seconds']:.2f}"
    return row | {"Seconds: train, eval": seconds}


def _agent_row(arm: ArmResults, seed: int, agent: str, entry: dict[str, Any]) -> dict[str, str]:
    return {
        "Arm": arm.label,
        "Seed": str(seed),
        "Agent": agent,
        "Successes": f"{entry['successes']}/{entry['episodes']}",
        "Threshold": f"{entry['comparator']} {entry['threshold']:g}",
        "Nominal": ends(entry["nominal"]),
        "Corrected": ends(entry["corrected"]),
    }


def _diagnostics(task: TaskResults, names: dict[str, str]) -> str:
    rows = []
    for arm in task.started_arms:
        logs = [log for outcome in arm.outcomes for log in outcome["diagnostics"].values()]
        row = {
            title: mean_of((log.get(name) for log in logs), "z.3g") for name, title in names.items()
        }
        if set(row.values()) != {MISSING}:
            rows.append({"Arm": arm.label} | row)
    return table(rows) if rows else ""
