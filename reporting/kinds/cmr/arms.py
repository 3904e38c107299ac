"""An arm over its seeds: its method, its means, and how it stands against its control."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from ....spec.kinds.cmr.settings import CmrSettings
from ...results import ArmResults, Judgement, TaskResults
from ...statistics.estimates import mean_of_known
from .judging import MOMENTS, auc_changes, auc_interval

_BY_MOMENT = ("common", "differential", "needed", "hallucinated", "auc")
_Pairs = Sequence[tuple[Judgement, Judgement]]  # an arm's and its control's, seed by seed


def method_of(settings: CmrSettings) -> str:
    if not settings.cmr.enabled:
        return "none"
    return "refined" if _refinements(settings) else "published"


def method_label(settings: CmrSettings) -> str:
    changes = ", ".join(f"{key} {value}" for key, value in _refinements(settings).items())
    labels = {"none": "no CMR", "published": "published CMR", "refined": f"refined CMR: {changes}"}
    anchor = f", KL {settings.training.kl:g}" if settings.training.kl else ""
    return labels[method_of(settings)] + anchor


def _refinements(settings: CmrSettings) -> dict[str, Any]:
    return settings.refinements.model_dump(exclude_defaults=True)


def describe(task: TaskResults, arm: ArmResults) -> dict[str, Any]:
    """The arm's means over completed seeds, and its shares on those that its control has too."""
    control, names = task.controls.get(arm.id), list(arm.settings.twins)
    theirs = control.judgements if control else {}
    pairs = [(ours, theirs[seed]) for seed, ours in arm.judgements.items() if seed in theirs]
    families = {name: _family(arm, name, pairs, task.delta / len(names)) for name in names}
    aucs = [family["auc"] for family in families.values()]
    # Families may share requests. The mean of their intervals holds whenever all of those do.
    intervals = [auc["interval"] for auc in aucs if auc["change"] is not None]
    fields = [judgement.fields for judgement in arm.judgements.values()]
    return {
        "method": method_of(arm.settings),
        "refinements": _refinements(arm.settings),
        "control": control.id._asdict() if control else None,
        "drift_removed": _drift_removed(pairs, names),
        "skill_kept": _ratio([[each.fields["skill"]["end"] for each in pair] for pair in pairs]),
        "skill_gain_kept": _ratio([[_gain(each) for each in pair] for pair in pairs]),
        **{key: _means([each[key] for each in fields]) for key in ("skill", "reward")},
        "auc": _means(aucs, (*MOMENTS, "change"))
        | {"interval": np.mean(intervals, 0).tolist() if intervals and all(intervals) else None},
        "opening": {
            moment: _opening([each["opening"][moment] for each in fields]) for moment in MOMENTS
        },
        "families": families,
    }


def _family(arm: ArmResults, name: str, pairs: _Pairs, delta: float) -> dict[str, Any]:
    entries = [judgement.fields["families"][name] for judgement in arm.judgements.values()]
    family: dict[str, Any] = {
        "drift": mean_of_known(entry["drift"] for entry in entries),
        "drift_removed": _drift_removed(pairs, [name]),
        **{key: _means([entry[key] for entry in entries]) for key in _BY_MOMENT},
    }
    # All seeds are measured on the same twins, so a twin with its mean over seeds is the unit.
    by_seed = [auc_changes(arm.outcome_of(seed)["families"][name]) for seed in arm.judgements]
    known = [changes for changes in by_seed if changes is not None]
    family["auc"]["change"] = mean_of_known(entry["auc"]["change"] for entry in entries)
    family["auc"]["interval"] = auc_interval(np.mean(known, axis=0) if known else None, delta)
    return family


def _means(entries: Sequence[dict[str, Any]], keys: Iterable[str] = MOMENTS) -> dict[str, Any]:
    return {key: mean_of_known(entry[key] for entry in entries) for key in keys}


def _opening(counts: Sequence[dict[str, Any]]) -> dict[str, int]:
    keys = ("samples", "calls", "opened", "strays")
    return {key: sum(each[key] for each in counts) for key in keys}


def _gain(judgement: Judgement) -> float | None:
    skill = judgement.fields["skill"]
    return None if None in skill.values() else skill["end"] - skill["start"]


def _ratio(pairs: Iterable[Sequence[Any]]) -> float | None:
    """The mean of the first values over that of the second, if that is positive."""
    known = [pair for pair in pairs if None not in pair]
    ours, theirs = (fmean(side) for side in zip(*known, strict=True)) if known else (0, 0)
    return ours / theirs if theirs > 0 else None


def _drift_removed(pairs: _Pairs, names: Sequence[str]) -> float | None:
    def sizes(ours: dict[str, Any], theirs: dict[str, Any]) -> tuple[float, float]:
        """The arm's and the control's absolute drift, both from the start or the arm's target."""
        origin = theirs["common"]["start"] if ours["target"] is None else ours["target"]
        return abs(ours["drift"]), abs(theirs["common"]["end"] - origin)

    left = _ratio(
        sizes(*(each.fields["families"][name] for each in pair)) for pair in pairs for name in names
    )
    return None if left is None else 1 - left
