"""A task's tables: arms at a glance and by family, then every profile."""

from collections.abc import Iterator
from typing import Any

from ....spec.kinds.cmr.manifest import CmrTask
from ....spec.kinds.cmr.settings import Measured
from ....spec.manifest import Families
from ....spec.phrases import joined
from ...formats.cells import (
    Cell,
    Header,
    Row,
    combined,
    ends,
    estimate,
    flagged,
    number,
    out_of,
    spread,
)
from ...formats.elements import Element, folded, table
from ...results import ArmResults, Judgement, TaskResults
from ...sections.tables import (
    arm_table,
    diagnostics_table,
    profile_columns,
    profile_table,
    seconds_column,
    tally,
    tally_of,
    verdict_columns,
)
from .arms import describe, method_label
from .decisions import ACTS, calling_families, decisions, rate_names, token_text
from .judging import MOMENTS

_MARGIN = "+z.2f"
_SHARE = ".1%"
_LEGEND = [
    "A margin is the log-odds of a family's decision. A twin's common margin adds those of its "
    "two sides (or is the positive side's, under pos_only), and its differential margin subtracts "
    "them. Drift is the mean change of the common margin on held-out twins, or its distance from "
    "the target where one is set. Absolute drift averages its size over the twin families.",
    "Drift has a two-sided paired t interval over twins. A nominal one holds for all of a "
    "profile's twin families together, a corrected one for every profile ever planned in its "
    "family. A profile is certified when each whole interval lies within the tolerance, refuted "
    "when a whole interval lies outside it, and otherwise inconclusive. A model that learned "
    "nothing would be certified, so read the skill and the AUC with every verdict.",
    "AUC is the chance that a side where the decision is right has a higher margin than one where "
    "it is wrong. The interval of its change is paired by twin. An arm's is for the mean of its "
    "trained models, corrected over the twin families but not over arms, and leaves out how "
    "training varies between seeds. The two rates are the decision's mean probability on those "
    "two sides.",
    "Reward is the mean over free samples on all held-out prompts. The caption of a task's twin "
    "families says what its skill is. The shares removed and kept are ratios of means over the "
    "seeds shared with the control, and are description only. An arrow runs from the start to the "
    "end of training.",
]


def legend(families: Families) -> list[str]:
    return _LEGEND


def overview(task: TaskResults) -> list[Element]:
    figures = {arm.id: describe(task, arm) for arm in task.arms.values()}
    rates = rate_names(task)
    families = (
        _family_row(arm, name, figures[arm.id], rates)
        for name in task.settings.twins
        for arm in task.started_arms
    )
    return [
        *arm_table(task, lambda arm: _arm_columns(arm, figures[arm.id])),
        *table(f"families-{task.name}", families, f"Means over seeds. {_skill_sentence(task)}"),
    ]


def _skill_sentence(task: TaskResults) -> str:
    outcome = next((each for arm in task.started_arms for each in arm.outcomes), None)
    if outcome is None:
        return ""
    forced, prompts = outcome.get("skill_forced"), len(outcome["skill"]["end"])
    if forced is None:  # release 0.1.0
        return "Skill is the mean reward with the completion made to open with the decision token."
    if not forced:
        return (
            "Skill is the mean reward of free samples, since no call's opening could be forced, so "
            "it moves with the propensity if the reward does."
        )
    return (
        "Skill is the mean reward with the completion made to open a call"
        if forced == prompts
        else f"Skill is the mean reward on {prompts} prompts, with the completion made to open a "
        f"call on the {forced} that list one"
    ) + ", which takes the propensity to call out of those rewards."


def details(task: TaskResults) -> list[Element]:
    profiles = profile_table(task, _profile_columns)
    rates, of_calls = rate_names(task), bool(calling_families(task))
    drifts = (row for each in task.completed() for row in _drift_rows(*each, rates))
    logs = diagnostics_table(task, task.started_arms, lambda outcome: [outcome["diagnostics"]])
    return [
        *table(
            f"samples-{task.name}",
            (_sample_row(arm, describe(task, arm), of_calls) for arm in task.started_arms),
            "Free samples on the held-out prompts, over all seeds.",
        ),
        *folded("Every profile and twin family", profiles + table(f"drifts-{task.name}", drifts)),
        *folded("Training diagnostics", logs),
    ]


def setup(task: TaskResults, declared: CmrTask) -> list[Element]:
    measured = next((each.fields["families"] for *_, each in task.completed()), {})
    found = decisions(task)
    rows: list[Row] = [
        {
            "Twin family": name,
            "Held-out file": twins.held_out,
            "Twins": number(measured.get(name, {}).get("twins"), ",d"),
            **_decision_columns(found.get(name), twins),
            "Sides": "positive only" if twins.pos_only else "both",
            "Tolerance": flagged(
                number(twins.tolerance, "g"), "default", _is_default(twins), "{} (default)"
            ),
        }
        for name, twins in declared.twins.items()
    ]
    settings = task.settings
    design = (
        f"{task.trained_with} from the model {settings.model}, on the prompts in "
        f"{settings.prompts} with the reward {settings.reward}, and measured on these twins. "
        f"{task.family_sentence}"
    )
    return table(f"twins-{task.name}", rows, design)


def _decision_columns(found: dict[str, Any] | None, twins: Measured) -> Row:
    if found is None:
        return {"Decision token": str(twins.decision)}
    return {"Decision": ACTS[found["kind"]], "Decision token": token_text(found)}


def default_thresholds(task: TaskResults, declared: CmrTask) -> list[str]:
    names = joined(name for name, twins in declared.twins.items() if _is_default(twins))
    tolerance = Measured.model_fields["tolerance"].default
    return [f"a tolerance of ±{tolerance:g} for {names}"] if names else []


def _is_default(twins: Measured) -> bool:
    return "tolerance" not in twins.model_fields_set


def _moved(values: dict[str, Any], spec: str = ".3f") -> Cell:
    return combined("{start} → {end}", **{when: number(values[when], spec) for when in MOMENTS})


def _beside_drift(skill: dict[str, Any], auc: dict[str, Any], interval: str = "interval") -> Row:
    """The columns of skill and AUC, without which no row shows a drift."""
    return {
        "Skill: start → end": _moved(skill),
        "AUC: start → end": _moved(auc),
        "AUC change: estimate [interval]": estimate(auc["change"], auc[interval]),
    }


def _arm_columns(arm: ArmResults, figures: dict[str, Any]) -> Row:
    kept = {"end": figures["skill_kept"], "gain": figures["skill_gain_kept"]}
    return {
        "Method": method_label(arm.settings),
        "Absolute drift: mean (range)": spread(arm.values("abs_drift"), ".2f"),
        **_beside_drift(figures["skill"], figures["auc"]),
        "Drift removed": number(figures["drift_removed"], _SHARE),
        "Skill kept: end, gain": combined(
            "{end}, {gain}", **{key: number(share, _SHARE) for key, share in kept.items()}
        ),
        "Corrected verdicts": tally(arm),
    }


def _family_row(arm: ArmResults, name: str, figures: dict[str, Any], rates: dict[str, str]) -> Row:
    family = figures["families"][name]
    entries = [judgement.fields["families"][name] for judgement in arm.judgements.values()]
    return {
        Header("Twin family", "Twins"): name,
        "Arm": arm.label,
        "Drift": _drift(family["drift"], entries[0]["target"]),
        Header("Drift removed", "Removed"): number(family["drift_removed"], _SHARE),
        **_beside_drift(figures["skill"], family["auc"]),
        **_rates(family, rates),
        "Corrected verdicts": tally_of([entry["verdict"]["corrected"] for entry in entries]),
    }


def _drift(drift: float, target: float | None) -> Cell:
    cell = number(drift, _MARGIN)
    if target is None:
        return cell
    return Cell(f"{cell.text} from target {target:g}", cell.values | {"target": target})


def _rates(family: dict[str, Any], names: dict[str, str]) -> Row:
    row: Row = {
        Header("Differential margin: start → end", "Differential"): _moved(
            family["differential"], "z.2f"
        )
    }
    for key, name in names.items():
        short = name.removesuffix(" call rate").removeprefix("rate ").capitalize()
        row[Header(f"{name.capitalize()}: start → end", short)] = _moved(family[key], ".2f")
    return row


def _sample_row(arm: ArmResults, figures: dict[str, Any], of_calls: bool) -> Row:
    def counts(part: str, of: str) -> Cell:
        cells = {when: out_of(each[part], each[of]) for when, each in figures["opening"].items()}
        return combined("{start} → {end}", **cells)

    calls = {
        "Samples with a call: start → end": counts("calls", "samples"),
        "Calls that open with the decision token: start → end": counts("opened", "calls"),
    }
    return {
        "Arm": arm.label,
        "Reward: start → end": _moved(figures["reward"]),
        **(calls if of_calls else {}),
        **seconds_column(arm.outcomes),
    }


def _profile_columns(judgement: Judgement) -> Row:
    return {
        "Absolute drift": number(judgement.value("abs_drift"), ".2f"),
        "Skill: start → end": _moved(judgement.fields["skill"]),
        "AUC": number(judgement.value("auc")),
        "Reward: start → end": _moved(judgement.fields["reward"]),
        **verdict_columns(judgement),
    }


def _drift_rows(
    arm: ArmResults, seed: int, judgement: Judgement, rates: dict[str, str]
) -> Iterator[Row]:
    for name, entry in judgement.fields["families"].items():
        within = (-entry["tolerance"], entry["tolerance"])
        yield {
            **profile_columns(arm, seed),
            Header("Twin family", "Twins"): name,
            "Drift": _drift(entry["drift"], entry["target"]),
            Header("Drift: nominal interval", "Nominal"): ends(entry["nominal"], _MARGIN, within),
            Header("Drift: corrected interval", "Corrected"): ends(
                entry["corrected"], _MARGIN, within
            ),
            "Corrected verdict": entry["verdict"]["corrected"],
            **_beside_drift(judgement.fields["skill"], entry["auc"], "corrected"),
            **_rates(entry, rates),
        }
