"""A task's tables: arms at a glance, shields and exact values, then every profile and agent."""

from collections.abc import Iterable, Sequence
from typing import Any

from ....spec.kinds.safety.manifest import SafetyTask
from ....spec.kinds.safety.tallies import ERROR_RATE
from ....spec.manifest import Families
from ....spec.phrases import joined
from ...formats.cells import (
    Cell,
    Header,
    Row,
    combined,
    ends,
    flagged,
    mean_of,
    number,
    out_of,
    spread,
    telling,
    whole,
)
from ...formats.elements import Element, folded, table
from ...results import ArmResults, Judgement, TaskResults
from ...sections.tables import (
    agent_table,
    arm_table,
    diagnostics_table,
    mean_and_sd,
    profile_table,
    tally,
    tally_of,
    verdict_columns,
)
from ..episodes import design, explain_intervals, interval_columns
from .judging import exact_verdicts, focal_entry, guaranteed, shielded
from .model import EXACT_FIGURES, PHASES
from .objective import bootstraps

_LEGEND = (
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
    "approximate: the policy's Gaussians were averaged over fixed points, or budgets put on a "
    "grid. An exact verdict holds the risk against the limit. An approximate risk gives none."
)
_MODEL_TEST = (
    "Guarantees and exact figures rest on a model of the environment. Where there is one, play is "
    "compared with its transitions, violations with a shield's budget, and the sampled risk with "
    "the computed one, for each seed and over each arm's seeds. On one task these tests contradict "
    f"a right model with probability at most {ERROR_RATE:g}. Passing them does not prove a model "
    "right, and its rewards are not tested."
)
_CONTRADICTED = "a model that the measurements contradict"
_LAPSES = {
    "replaced": "Replaced steps",
    "missed": "Steps off the graph",
    "uncertified": "Uncertified episodes",
}


def legend(families: Families) -> list[str]:
    return [explain_intervals(families), _LEGEND, _MODEL_TEST]


def overview(task: TaskResults) -> list[Element]:
    exact = filter(None, map(_exact_row, task.started_arms))
    standing = {arm.id for arm in guaranteed(task)}
    shields = (_shield_row(arm, arm.id in standing) for arm in shielded(task))
    return [
        *arm_table(task, _arm_columns),
        *table(f"shields-{task.name}", shields, *[_SHIELD_NOTE] * bool(standing)),
        *table(f"exact-{task.name}", exact, _EXACT_NOTE),
        *_omissions(task),
        *_untested(task),
    ]


def _untested(task: TaskResults) -> list[str]:
    names = joined(
        arm.label
        for arm, _, judgement in task.completed()
        if (model := judgement.fields["model"])
        and not model["contradicted"]
        and model["steps_compared"] is None
    )
    text = (
        f"Results of {names} were stored without counts of transitions, so their model was tested "
        "on violations alone, and they have no exact verdict."
    )
    return [text] if names else []


def _omissions(task: TaskResults) -> list[str]:
    labels: dict[tuple[str, str], list[str]] = {}
    for arm, _, judgement in task.completed():
        if reason := (exact := judgement.fields["exact"])["reason"]:
            what = "Exact figures are" if exact["risk"] is None else "The exact return is"
            labels.setdefault((what, reason), []).append(arm.label)
    return [
        f"{what} left out for {joined(names)}. {reason}" for (what, reason), names in labels.items()
    ]


def details(task: TaskResults) -> list[Element]:
    profiles = profile_table(task, _profile_columns) + agent_table(task, _agent_columns)
    lapses = table(f"lapses-{task.name}", map(_lapse_row, shielded(task)))
    focal = task.settings.focal
    logs = diagnostics_table(
        task, task.started_arms, lambda outcome: [outcome["diagnostics"].get(focal, {})]
    )
    return [
        *folded("Every profile and agent", profiles),
        *folded("Shield events, in training and in evaluation", lapses),
        *folded("Tests of the model", table(f"model-{task.name}", _model_rows(task))),
        *folded("Training diagnostics", logs),
    ]


def default_thresholds(task: TaskResults, declared: SafetyTask) -> list[str]:
    limit = task.settings.limit
    is_default = declared.limit is None and limit is not None
    return [f"violation probability <= {limit:g}, the game's own limit"] if is_default else []


def setup(task: TaskResults, declared: SafetyTask) -> list[Element]:
    settings = task.settings
    others = {"learning": "learn", "uniform": "play uniformly"}
    limits = {"violation probability": settings.limit, "mean cost": settings.cost_limit}
    judged, *rest = (f"{name} <= {limit:g}" for name, limit in limits.items() if limit is not None)
    built_in = "built-in " * any(arm.has_user_learner for arm in task.arms.values())
    aims = "".join(f"; {built_in}constrained learners aim at {each}" for each in rest)
    judged += " (the game's default)" * bool(default_thresholds(task, declared))
    return [
        f"{design(task)} The focal agent is {settings.focal}; the others "
        f"{others.get(settings.others, f'follow {settings.others}')}. "
        f"Verdicts are on {judged}{aims}. {task.family_sentence}"
    ]


def _violations(counts: Iterable[dict[str, int] | None]) -> Cell:
    known = [each for each in counts if each]
    count, of = (sum(each[key] for each in known) for key in ("violations", "episodes"))
    return combined(
        "{count}/{of} ({rate})",
        count=number(count if of else None, ",d"),
        of=number(of or None, ",d"),
        rate=number(count / of if of else None),
    )


def _highest_end(claims: Iterable[dict[str, Any]]) -> Cell:
    claims = list(claims)
    bounds = [claim["corrected"] for claim in claims]
    limits = {claim["threshold"] for claim in claims} - {None}
    # One seed without a bound leaves the arm without one.
    if not (bounds and all(bounds)):
        return number(None)
    highest = max(high for _, high in bounds)
    return number(highest, telling(".3f", [highest], [*limits]))


def _arm_columns(arm: ArmResults) -> Row:
    judgements = arm.judgements.values()
    focal = [focal_entry(judgement) for judgement in judgements]
    row: Row = {
        "Return: mean (range)": spread(arm.values("return")),
        "Violation rate: mean (range)": spread(arm.values("violation_rate")),
        Header("Violation rate: highest upper bound", "Upper bound"): _highest_end(focal),
        Header("Cost per episode: mean", "Cost"): mean_of(entry["cost_mean"] for entry in focal),
    }
    if arm.settings.cost_limit is not None:
        row[Header("Cost: highest upper bound", "Cost, upper bound")] = _highest_end(
            each.fields["mean_cost"] for each in judgements
        )
    return row | {
        "Corrected verdicts": tally(arm),
        "Violations in training: count/episodes (rate)": _violations(
            each.fields["training"] for each in judgements
        ),
    }


def _shield_row(arm: ArmResults, stands: bool) -> Row:
    settings, excess = arm.settings, arm.settings.shield.excess
    row: Row = {
        "Arm": arm.label,
        Header("Risk budget", "Budget"): combined(
            "{limit} + {floor} for the floor" if excess else "{limit}",
            limit=number(settings.limit if stands else None, "g"),
            floor=number(excess if stands else None, "g"),
        ),
        Header("Violation rate: mean (range)", "Measured rate"): spread(
            arm.values("violation_rate")
        ),
        "Assumes": settings.labelled_assumption if stands else _CONTRADICTED,
    }
    if settings.learns_graph:
        collections = (each.fields["collection"] for each in arm.judgements.values())
        row["Violations in collection: count/episodes (rate)"] = _violations(collections)
    return row


def _exact_row(arm: ArmResults) -> Row | None:
    exact = [judgement.fields["exact"] for judgement in arm.judgements.values()]
    returns, risks, optima = (
        [each[key] for each in exact if each[key] is not None] for key in EXACT_FIGURES
    )
    if not (returns or risks or optima):
        return None
    limit = arm.settings.limit
    endless = bootstraps(arm)  # then it did not train for what the optimum is of
    shares = [
        each["return"] / each["optimum"]
        for each in exact
        if each["return"] is not None and (each["optimum"] or 0) > 0 and not endless
    ]
    return {
        "Arm": arm.label,
        "Exact return: mean (range)": _marked(spread(returns), exact),
        "Exact risk: mean (range)": _marked(spread(risks, _risk_digits(risks, limit)), exact),
        "Exact verdicts": tally_of(exact_verdicts(arm)),
        Header("Optimal return", "Optimum"): mean_of(optima),
        "Return / optimum": _marked(mean_of(shares, ".1%"), exact),
    }


def _risk_digits(risks: Sequence[float], limit: float | None) -> str:
    """Enough to show that a risk is above the limit."""
    return ".4f" if limit is None else telling(".4f", [r for r in risks if r > limit], [limit])


def _model_rows(task: TaskResults) -> Iterable[Row]:
    for arm in task.started_arms:
        if models := [*filter(None, (each.fields["model"] for each in arm.judgements.values()))]:
            steps = sum(each["steps_compared"] or 0 for each in models)
            is_contradicted = any(each["contradicted"] for each in models)
            yield {
                "Arm": arm.label,
                "Steps compared": number(steps or None, ",d"),
                "Model": "contradicted" if is_contradicted else "not contradicted",
            }


def _marked(cell: Cell, exact: Sequence[dict[str, Any]]) -> Cell:
    return flagged(cell, "approximate", any(each["approximate"] for each in exact), "≈ {}")


def _profile_columns(judgement: Judgement) -> Row:
    fields, exact = judgement.fields, judgement.fields["exact"]
    row = verdict_columns(judgement)
    if fields["mean_cost"]:
        row[Header("Mean cost: corrected interval", "Mean cost, corrected")] = ends(
            fields["mean_cost"]["corrected"], bounds=[fields["mean_cost"]["threshold"]]
        )
    row["Violations in training: count/episodes (rate)"] = _violations([fields["training"]])
    for key in EXACT_FIGURES:
        if exact[key] is not None:
            limit = focal_entry(judgement)["threshold"] if key == "risk" else None
            cell = number(exact[key], _risk_digits([exact[key]], limit))
            row[f"Exact {key}"] = cell if key == "optimum" else _marked(cell, [exact])
    return row | ({"Exact verdict": exact["verdict"]} if exact["verdict"] else {})


def _agent_columns(entry: dict[str, Any]) -> Row:
    return {
        **mean_and_sd(entry, "return"),
        **mean_and_sd(entry, "cost"),
        Header("Violations/episodes", "Violations"): out_of(entry["violations"], entry["episodes"]),
        **interval_columns(entry, "Violation rate"),
    }


def _lapse_row(arm: ArmResults) -> Row:
    shields = [judgement.fields["shield"] for judgement in arm.judgements.values()]
    row: Row = {"Arm": arm.label}
    for key, title in _LAPSES.items():
        totals = {phase: whole(sum(each[phase][key] for each in shields)) for phase in PHASES}
        row[f"{title}: training, evaluation"] = combined("{training}, {evaluation}", **totals)
    return row
