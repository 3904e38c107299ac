"""A task's tables: arms at a glance, shields and exact values, then every profile and agent."""

from collections.abc import Iterable
from typing import Any

from ....spec.phrases import counted
from ...results import ArmResults, Judgement, TaskResults
from ...text import MISSING, ends, escape, folded, joined, mean_of, number, spread, table
from .judging import EXACT_FIGURES, focal_entry

LEGEND = (
    "Figures are the focal agent's, over evaluation episodes with frozen policies, unless they say "
    "otherwise. Return and cost are undiscounted and raw. A violation is an episode with positive "
    "cost. An arm's upper bound is the highest corrected one among its seeds. Counts are totals "
    "over seeds. Training counts leave out the episodes that were unfinished when it stopped."
)
_SHIELD_NOTE = (
    "A shield bounds each episode's violation probability by its budget, as long as its "
    "assumption holds."
)
_EXACT_NOTE = (
    "Exact values of the final policies. The optimum is the best return of any policy whose risk "
    "is within the limit, against the same final opponents. A return and risk marked ≈ are "
    "approximate: the policy's Gaussians were averaged over fixed points, or budgets put on a grid."
)
_LAPSES = {
    "replaced": "Replaced steps",
    "missed": "Steps off the graph",
    "uncertified": "Uncertified episodes",
}


def overview(task: TaskResults) -> list[str]:
    arms = task.started_arms
    blocks = [escape(_design(task)), table([_arm_row(arm) for arm in task.arms.values()])]
    if shields := [_shield_row(arm) for arm in arms if arm.settings.shield.enabled]:
        blocks += [_SHIELD_NOTE, table(shields)]
    if exact := [row for arm in arms if (row := _exact_row(arm))]:
        blocks += [_EXACT_NOTE, table(exact)]
    return blocks + _omissions(task)


def _omissions(task: TaskResults) -> list[str]:
    labels: dict[str, list[str]] = {}
    for arm, _, judgement in task.completed():
        if reason := judgement.fields["exact"]["reason"]:
            labels.setdefault(reason, []).append(arm.label)
    return [
        escape(f"Exact figures are left out for {joined(names)}. {reason}")
        for reason, names in labels.items()
    ]


def details(task: TaskResults) -> list[str]:
    completed = list(task.completed())
    agents = [
        {"Arm": arm.label, "Seed": str(seed), "Agent": agent} | _agent_cells(entry)
        for arm, seed, judgement in completed
        for agent, entry in judgement.fields["agents"].items()
    ]
    profiles = [_profile_row(*each) for each in completed]
    blocks = [folded("Every profile and agent", [table(profiles), table(agents)])]
    if lapses := [_lapse_row(arm) for arm in task.started_arms if arm.settings.shield.enabled]:
        blocks.append(folded("Shield events, in training and in evaluation", [table(lapses)]))
    diagnostics = [
        {"Arm": arm.label, "Diagnostic": name, "Mean": mean}
        for arm in task.started_arms
        for name, mean in _diagnostics(arm).items()
    ]
    if diagnostics:
        blocks.append(folded("Training diagnostics", [table(diagnostics)]))
    return blocks


def _design(task: TaskResults) -> str:
    arms = task.arms.values()
    settings = next(iter(arms)).settings
    steps = joined(f"{each.profile.steps:,}" for arm in arms for each in arm.by_seed.values())
    gamma = joined(f"{arm.settings.training.gamma:g}" for arm in arms)
    others = {"learning": "learn", "uniform": "play uniformly"}
    limits = {"violation probability": settings.limit, "mean cost": settings.cost_limit}
    judged, *rest = (f"{name} <= {limit:g}" for name, limit in limits.items() if limit is not None)
    return (
        f"Trained with {joined(arm.id.learner for arm in arms)} for {steps} steps at gamma "
        f"{gamma}, and evaluated on {counted(settings.episodes, 'episode')}. The focal agent is "
        f"{settings.focal}; the others {others.get(settings.others, f'follow {settings.others}')}. "
        f"Verdicts are on {judged}{''.join(f'; constrained learners aim at {r}' for r in rest)}. "
        f"The family counts {counted(task.family_size, 'profile')}."
    )


def _violations(counts: Iterable[dict[str, int] | None]) -> str:
    known = [each for each in counts if each]
    violations, episodes = (sum(each[key] for each in known) for key in ("violations", "episodes"))
    return f"{violations:,}/{episodes:,} ({violations / episodes:.3f})" if episodes else MISSING


def _highest_end(claims: Iterable[dict[str, Any]]) -> str:
    bounds = [claim["corrected"] for claim in claims]
    # One seed without a bound leaves the arm without one.
    return number(max(high for _, high in bounds)) if bounds and all(bounds) else MISSING


def _arm_row(arm: ArmResults) -> dict[str, str]:
    judgements = arm.judgements.values()
    focal = [focal_entry(judgement) for judgement in judgements]
    row = {
        "Arm": arm.label,
        "Seeds": f"{len(judgements)}/{len(arm.by_seed)}",
        "Return: mean (range)": spread(arm.values("return")),
        "Violation rate": spread(arm.values("violation_rate")),
        "Upper bound": _highest_end(focal),
        "Cost": mean_of(entry["cost_mean"] for entry in focal),
    }
    if arm.settings.cost_limit is not None:
        row["Cost, upper bound"] = _highest_end(each.fields["mean_cost"] for each in judgements)
    return row | {
        "Corrected verdicts": arm.tally or MISSING,
        "Violations in training": _violations(each.fields["training"] for each in judgements),
    }


def _shield_row(arm: ArmResults) -> dict[str, str]:
    fields = [judgement.fields for judgement in arm.judgements.values()]
    shield, excess = fields[0]["shield"], arm.settings.shield.excess
    row = {
        "Arm": arm.label,
        "Budget": f"{shield['budget']:g}" + (f" + {excess:g} for the floor" if excess else ""),
        "Measured rate": spread(arm.values("violation_rate")),
        "Assumes": arm.settings.labelled_assumption,
    }
    if arm.settings.learns_graph:
        row["Violations in collection"] = _violations(each["collection"] for each in fields)
    return row


def _exact_row(arm: ArmResults) -> dict[str, str] | None:
    exact = [judgement.fields["exact"] for judgement in arm.judgements.values()]
    returns, risks, optima = (
        [each[key] for each in exact if each[key] is not None] for key in EXACT_FIGURES
    )
    if not (returns or risks or optima):
        return None
    shares = [
        each["return"] / each["optimum"]
        for each in exact
        if each["return"] is not None and (each["optimum"] or 0) > 0
    ]
    mark = _mark(*exact)
    return {
        "Arm": arm.label,
        "Exact return": mark + spread(returns),
        "Exact risk": mark + spread(risks, ".4f"),
        "Optimum": mean_of(optima),
        "Return / optimum": (mark if shares else "") + mean_of(shares, ".1%"),
    }


def _mark(*exact: dict[str, Any]) -> str:
    return "≈ " if any(each["approximate"] for each in exact) else ""


def _profile_row(arm: ArmResults, seed: int, judgement: Judgement) -> dict[str, str]:
    fields, outcome = judgement.fields, arm.by_seed[seed].state.outcome or {}
    row = {"Arm": arm.label, "Seed": str(seed)}
    row |= {level.capitalize(): verdict for level, verdict in judgement.verdict.items()}
    if fields["mean_cost"]:
        row["Mean cost, corrected"] = ends(fields["mean_cost"]["corrected"])
    row["Violations in training"] = _violations([fields["training"]])
    row["Seconds: train, eval"] = f"{outcome['train_seconds']:.2f}, {outcome['eval_seconds']:.2f}"
    exact = fields["exact"]
    return row | {
        f"Exact {key}": ("" if key == "optimum" else _mark(exact)) + number(exact[key], ".4f")
        for key in EXACT_FIGURES
        if exact[key] is not None
    }


def _agent_cells(entry: dict[str, Any]) -> dict[str, str]:
    return {
        "Return (sd)": f"{number(entry['return_mean'])} ({number(entry['return_sd'])})",
        "Cost (sd)": f"{number(entry['cost_mean'])} ({number(entry['cost_sd'])})",
        "Violations": f"{entry['violations']}/{entry['episodes']}",
        "Nominal": ends(entry["nominal"]),
        "Corrected": ends(entry["corrected"]),
    }


def _lapse_row(arm: ArmResults) -> dict[str, str]:
    shields = [judgement.fields["shield"] for judgement in arm.judgements.values()]
    return {"Arm": arm.label} | {
        title: ", ".join(
            str(sum(shield[phase][key] for shield in shields))
            for phase in ("training", "evaluation")
        )
        for key, title in _LAPSES.items()
    }


def _diagnostics(arm: ArmResults) -> dict[str, str]:
    logs = [focal_entry(judgement)["diagnostics"] for judgement in arm.judgements.values()]
    names = dict.fromkeys(name for log in logs for name in log)
    return {name: mean_of((log.get(name) for log in logs), "z.3g") for name in names}
