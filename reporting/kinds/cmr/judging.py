"""From one profile's raw margins and rewards to its intervals, verdicts and metrics."""

from typing import Any

import numpy as np

from ....spec.kinds.cmr.discrimination import FIGURES, auc_terms, per_twin
from ....spec.kinds.cmr.settings import CmrSettings, Measured
from ....spec.manifest import Families
from ....spec.planning.bounds import Interval, error_rates
from ....spec.profile import Profile
from ...results import Judgement, Metric
from ...statistics.estimates import as_metric, mean_of_known, t_interval, verdict
from .decisions import decision_of

METRICS = {
    "abs_drift": Metric("absolute drift", digits=".3f"),
    "skill": Metric("skill", digits=".3f"),
    "auc": Metric("AUC", digits=".3f"),
}
MOMENTS = ("start", "end")


def judge(
    profile: Profile, outcome: dict[str, Any], families: Families, family_size: int
) -> Judgement:
    settings = profile.settings
    assert isinstance(settings, CmrSettings)
    deltas = error_rates(families.delta, len(settings.twins), family_size)
    entries: dict[str, dict[str, Any]] = {
        name: _family(outcome["families"][name], twins, _target(settings, name), deltas)
        | {"decision": decision_of(outcome, name, twins)}
        for name, twins in settings.twins.items()
    }
    skill, reward = (
        {moment: mean_of_known(outcome[key][moment]) for moment in MOMENTS}
        for key in ("skill", "reward")
    )
    auc = mean_of_known(entry["auc"]["end"] for entry in entries.values())
    return Judgement(
        verdict={
            level: verdict(claim for entry in entries.values() for claim in _claims(entry, level))
            for level in deltas
        },
        metrics={
            "abs_drift": as_metric(mean_of_known(abs(each["drift"]) for each in entries.values())),
            "skill": as_metric(skill["end"]),
            "auc": as_metric(auc),
        },
        fields={
            "families": entries,
            "skill": skill,
            "reward": reward,
            "opening": {moment: _opening(**outcome["opening"][moment]) for moment in MOMENTS},
            "device": outcome.get("device"),
            "diagnostics": outcome["diagnostics"],
        },
    )


def auc_changes(margins: dict[str, Any]) -> np.ndarray | None:
    """Each twin's term in the AUC's change from the start, or None without negative sides."""
    start, end = (_auc_terms(margins[moment]) for moment in MOMENTS)
    return None if start is None or end is None else end - start


def auc_interval(changes: np.ndarray | None, delta: float) -> Interval | None:
    ends = None if changes is None else t_interval(changes, delta)
    return ends and (max(ends[0], -1.0), min(ends[1], 1.0))


def _auc_terms(sides: dict[str, Any]) -> np.ndarray | None:
    if sides["neg"] is None:
        return None
    return auc_terms(np.array(sides["pos"]), np.array(sides["neg"]))


def _target(settings: CmrSettings, family: str) -> float | None:
    cmr = settings.cmr
    return cmr.target.get(family) if cmr.enabled and cmr.mode == "target" else None


def _family(
    margins: dict[str, Any], twins: Measured, target: float | None, deltas: dict[str, float]
) -> dict[str, Any]:
    start, end = (_per_twin(margins[moment], twins.pos_only) for moment in MOMENTS)
    drifts = end["common"] - (start["common"] if target is None else target)
    entry: dict[str, Any] = {
        "twins": len(drifts),
        "tolerance": twins.tolerance,
        "target": target,
        "drift": _mean(drifts),
        **{level: t_interval(drifts, delta) for level, delta in deltas.items()},
    }
    entry["verdict"] = {level: verdict(_claims(entry, level)) for level in deltas}
    for key in FIGURES:
        entry[key] = {"start": _mean(start.get(key)), "end": _mean(end.get(key))}
    changes = auc_changes(margins)
    entry["auc"]["change"] = _mean(changes)
    entry["auc"] |= {level: auc_interval(changes, delta) for level, delta in deltas.items()}
    return entry


def _per_twin(sides: dict[str, Any], pos_only: bool) -> dict[str, np.ndarray]:
    if sides["neg"] is None and not pos_only:
        raise ValueError("a family has no margins for its negative sides")
    return per_twin(sides["pos"], sides["neg"], pos_only=pos_only)


def _mean(values: np.ndarray | None) -> float | None:
    if values is not None and not np.isfinite(values).all():
        raise ValueError("a margin is not a number")
    return None if values is None else float(values.mean())


def _claims(entry: dict[str, Any], level: str) -> list[Any]:
    return [(entry[level], ">=", -entry["tolerance"]), (entry[level], "<=", entry["tolerance"])]


def _opening(samples: int, calls: int, opened: int, strays: int = 0) -> dict[str, Any]:
    share = opened / calls if calls else None
    return {"samples": samples, "calls": calls, "opened": opened, "strays": strays, "share": share}
