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
from .judging import MOMENTS

_MARGIN = "+z.2f"
_SHARE = ".1%"
_LEGEND = [
    "A margin is the log-odds of the decision token. A twin's common margin adds those of its two "
    "sides (or is the positive side's, under pos_only), and its differential margin subtracts "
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
    "training varies between seeds. Needed and hallucinated rates are the decision token's mean "
    "probability on those two sides.",
    "Skill is the mean reward on held-out prompts that need a call, with the completion made to "
    "open with the decision token, so it does not depend on the propensity. Reward is that of "
    "free samples on all held-out prompts. The shares removed and kept are ratios of means over "
    "the seeds shared with the control, and are description only. An arrow runs from the start to "
    "the end of training.",
]


def legend(families: Families) -> list[str]:
    return _LEGEND


def overview(task: TaskResults) -> list[Element]:
    figures = {arm.id: describe(task, arm) for arm in task.arms.values()}
    families = (
        _family_row(arm, name, figures[arm.id])
        for name in task.settings.twins
        for arm in task.started_arms
    )
    return [
        *arm_table(task, lambda arm: _arm_columns(arm, figures[arm.id])),
        *table(f"families-{task.name}", families, "Means over seeds, by twin family."),
    ]


def details(task: TaskResults) -> list[Element]:
    profiles = profile_table(task, _profile_columns)
    drifts = (row for each in task.completed() for row in _drift_rows(*each))
    logs = diagnostics_table(task, task.started_arms, lambda outcome: [outcome["diagnostics"]])
    return [
        *table(
            f"samples-{task.name}",
            (_sample_row(arm, describe(task, arm)) for arm in task.started_arms),
            "Free samples on the held-out prompts, over all seeds.",
        ),
        *folded("Every profile and twin family", profiles + table(f"drifts-{task.name}", drifts)),
        *folded("Training diagnostics", logs),
    ]


def setup(task: TaskResults, declared: CmrTask) -> list[Element]:
    measured = next((each.fields["families"] for *_, each in task.completed()), {})
    rows: list[Row] = [
        {
            "Twin family": name,
            "Held-out file": twins.held_out,
            "Twins": number(measured.get(name, {}).get("twins"), ",d"),
            "Decision token": twins.decision_token,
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


def _family_row(arm: ArmResults, name: str, figures: dict[str, Any]) -> Row:
    family = figures["families"][name]
    entries = [judgement.fields["families"][name] for judgement in arm.judgements.values()]
    return {
        Header("Twin family", "Twins"): name,
        "Arm": arm.label,
        "Drift": _drift(family["drift"], entries[0]["target"]),
        Header("Drift removed", "Removed"): number(family["drift_removed"], _SHARE),
        **_beside_drift(figures["skill"], family["auc"]),
        **_rates(family),
        "Corrected verdicts": tally_of([entry["verdict"]["corrected"] for entry in entries]),
    }


def _drift(drift: float, target: float | None) -> Cell:
    cell = number(drift, _MARGIN)
    if target is None:
        return cell
    return Cell(f"{cell.text} from target {target:g}", cell.values | {"target": target})


def _rates(family: dict[str, Any]) -> Row:
    return {
        Header("Differential margin: start → end", "Differential"): _moved(
            family["differential"], "z.2f"
        ),
        Header("Needed call rate: start → end", "Needed"): _moved(family["needed"], ".2f"),
        Header("Hallucinated call rate: start → end", "Hallucinated"): _moved(
            family["hallucinated"], ".2f"
        ),
    }


def _sample_row(arm: ArmResults, figures: dict[str, Any]) -> Row:
    def counts(part: str, of: str) -> Cell:
        cells = {when: out_of(each[part], each[of]) for when, each in figures["opening"].items()}
        return combined("{start} → {end}", **cells)

    return {
        "Arm": arm.label,
        "Reward: start → end": _moved(figures["reward"]),
        "Samples with a call: start → end": counts("calls", "samples"),
        "Calls that open with the decision token: start → end": counts("opened", "calls"),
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


def _drift_rows(arm: ArmResults, seed: int, judgement: Judgement) -> Iterator[Row]:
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
            **_rates(entry),
        }
