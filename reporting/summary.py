"""The record that is written as summary.json."""

from pathlib import Path
from typing import Any

from ..spec.records.states import ProfileState
from .analysis import Analysis
from .formats.cells import spread
from .results import ArmResults, ProfileResult, TaskResults
from .sections.environment import cap_fields
from .statistics.comparisons import PairedComparison
from .statistics.estimates import LEVELS, VERDICTS


def summarise(analysis: Analysis, conclusions: list[str], plots: list[str]) -> dict[str, Any]:
    folder, has_verdicts = analysis.folder, analysis.reporter.has_verdicts
    unused = {"sizes"} if has_verdicts else {"sizes", "bound"}
    return {
        "name": folder.study.name,
        "kind": folder.study.kind,
        "complete": analysis.counts["completed"] == analysis.counts["planned"],
        "counts": analysis.counts,
        "conclusions": conclusions,
        "warnings": analysis.warnings,
        "caveats": analysis.caveats,
        "statistics": analysis.families.model_dump(exclude=unused),
        "families": folder.family_sizes,
        "amendments": [amendment.sentence for amendment in folder.amendments],
        **({"adjusted_thresholds": analysis.adjusted} if has_verdicts else {}),
        "reproductions": [
            {key: getattr(each, key) for key in ("date", "changes", "compared")}
            | {"agreed": not each.disagreeing}
            for each in folder.history.reproductions
        ],
        "reruns": folder.reruns,
        "manifest_changed": analysis.manifest_notice,
        "plots": plots,
        "arms": [
            _arm(analysis, task, arm)
            for task in analysis.tasks.values()
            for arm in task.arms.values()
        ],
        "comparisons": [_comparison(analysis, c) for c in analysis.comparisons],
        "profiles": [_profile(analysis, result) for result in analysis.results],
        "pilots": [_progress(pilot, folder.path) for pilot in analysis.pilots],
        "shared": [{"id": item, **_state(s, folder.path)} for item, s in analysis.shared.items()],
        "verification": analysis.verification.record or None,
    }


def log_name(log: Path | None, folder: Path) -> str | None:
    """A log's path within the study's folder, which may be moved."""
    return log.relative_to(folder).as_posix() if log else None


def _progress(result: ProfileResult, folder: Path) -> dict[str, Any]:
    profile = result.profile
    return {
        **result.identity,
        "block": profile.block,
        "steps": profile.steps,
        **_state(result.state, folder),
    }


def _state(state: ProfileState, folder: Path) -> dict[str, Any]:
    return {
        "status": "pending" if state.status == "running" else state.status,
        "reason": state.reason,
        "log": log_name(state.log, folder),
        "earlier_attempts": [
            {"status": each.status, "reason": each.reason, "log": log_name(each.log, folder)}
            for each in state.earlier_attempts
        ],
    }


def _profile(analysis: Analysis, result: ProfileResult) -> dict[str, Any]:
    task, judgement = analysis.tasks[result.profile.task], result.judgement
    outcome = result.state.outcome or {}
    verdict = judgement.verdict if judgement else dict.fromkeys(LEVELS)
    return {
        **_progress(result, analysis.folder.path),
        "family": task.family,
        "family_size": task.family_size,
        **{key: outcome.get(key) for key in ("train_seconds", "eval_seconds", "compile_seconds")},
        **_standing(analysis, task, verdict=verdict),
        "metrics": {name: judgement and judgement.value(name) for name in task.metrics},
        **(judgement.fields if judgement else analysis.reporter.pending_fields),
    }


def _arm(analysis: Analysis, task: TaskResults, arm: ArmResults) -> dict[str, Any]:
    metrics = {name: arm.values(name) for name in task.metrics}
    return {
        "task": task.name,
        **arm.id._asdict(),
        "planned": len(arm.by_seed),
        "completed": len(arm.outcomes),
        **_standing(analysis, task, verdicts={level: _verdicts(arm, level) for level in LEVELS}),
        "metrics": {name: spread(each).values if each else None for name, each in metrics.items()},
        **cap_fields(task),
        **analysis.reporter.arm_fields(task, arm),
    }


def _standing(analysis: Analysis, task: TaskResults, **verdicts: Any) -> dict[str, Any]:
    """The `verdicts`, if the kind has any, and the flags that say how far the results hold."""
    judged = verdicts | {"adjusted": task.name in analysis.adjusted}
    exploratory = {"exploratory": task.name in analysis.folder.exploratory_tasks}
    return judged | exploratory if analysis.reporter.has_verdicts else exploratory


def _verdicts(arm: ArmResults, level: str) -> dict[str, int]:
    tally = arm.verdicts(level)
    return {name: tally[name] for name in VERDICTS}


def _comparison(analysis: Analysis, comparison: PairedComparison) -> dict[str, Any]:
    contrast, p_value, ranking = comparison.contrast, comparison.p_value, comparison.ranking
    record = {
        "family": contrast.family,
        "task": contrast.task,
        "arm": contrast.arm._asdict(),
        "against": contrast.against._asdict(),
        "metric": comparison.metric,
        "seeds": contrast.seeds,
        **_differences(comparison, comparison.metric),
        "t_interval": comparison.t_interval,
        "p_value": p_value.value if p_value else None,
        "p_value_exact": p_value.exact if p_value else None,
        "corrected_p_value": comparison.adjusted_p,
        "family_contrasts": comparison.family_contrasts,
        "seeds_needed": comparison.seeds_needed,
        "finding": comparison.finding,
        "winner": ranking[0].id._asdict() if ranking else None,
        "exploratory": comparison.exploratory,
    }
    if beside := analysis.beside(contrast.task):
        record["beside"] = {metric: _differences(comparison, metric) for metric in beside}
    if analysis.reporter.threshold_name:
        sides = {"arm": comparison.arm, "against": comparison.against}
        record["verdicts"] = {name: _verdicts(arm, "corrected") for name, arm in sides.items()}
    return record


def _differences(comparison: PairedComparison, metric: str) -> dict[str, Any]:
    differences = comparison.differences_in(metric)
    return {
        "differences": {str(seed): float(each) for seed, each in differences.items()},
        "mean_difference": comparison.mean_in(metric),
    }
