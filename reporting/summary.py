"""The record that is written as summary.json."""

from pathlib import Path
from typing import Any

from ..spec.records.states import ProfileState
from .analysis import Analysis
from .formats.cells import spread
from .results import ArmResults, ProfileResult, TaskResults
from .sections.environment import cap_fields
from .sections.tuning import tuning_record
from .statistics.aggregates import THRESHOLDS
from .statistics.comparisons import PairedComparison
from .statistics.estimates import LEVELS, VERDICTS


def summarise(analysis: Analysis, conclusions: list[str], plots: list[str]) -> dict[str, Any]:
    folder, has_verdicts = analysis.folder, analysis.reporter.has_verdicts
    unused = {"sizes"} if has_verdicts else {"sizes", "bound"}
    return {
        "name": folder.study.name,
        "kind": folder.study.kind,
        "complete": analysis.counts["completed"] == len(analysis.results),
        "counts": analysis.counts,
        "conclusions": conclusions,
        "warnings": [*analysis.warnings, *folder.spare_failure_sentences],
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
        "suite": _suite(analysis) if analysis.suite.labels else None,
        "profiles": [_profile(analysis, result) for result in _listed(analysis)],
        "pilots": [_progress(pilot, folder.path) for pilot in analysis.pilots],
        **_tuning(analysis),
        "shared": [{"id": item, **_state(s, folder.path)} for item, s in analysis.shared.items()],
        "verification": analysis.verification.record or None,
    }


def _listed(analysis: Analysis) -> list[ProfileResult]:
    """The profiles, but in a study that stops early only those that have been started."""
    if not analysis.folder.study.stops_early:
        return analysis.results
    return [each for each in analysis.results if each.state != ProfileState("pending")]


def _tuning(analysis: Analysis) -> dict[str, Any]:
    if (record := tuning_record(analysis)) is None:
        return {}
    runs = [
        {"point": run.profile.point} | _progress(run, analysis.folder.path)
        for run in analysis.tuning_runs
    ]
    return {"tuning": record | {"runs": runs}}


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
        **({"evaluations": outcome["evaluations"]} if "evaluations" in outcome else {}),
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
    contrast, design, ranking = comparison.contrast, comparison.design, comparison.ranking
    sides = {"arm": comparison.arm, "against": comparison.against}
    is_suite = bool(comparison.task.parts)
    record = {
        "family": contrast.family,
        **({"tasks": design.tasks} if is_suite else {"task": contrast.task}),
        **{name: arm.id._asdict() for name, arm in sides.items()},
        "metric": comparison.metric,
        "range": design.measure.range,
        "margin": design.margin,
        "seeds": list(comparison.differences) if contrast.sequential else contrast.seeds,
        **({"most_seeds": len(contrast.seeds)} if contrast.sequential else {}),
        "pooled_blocks": design.blocks,
        "sequential": contrast.sequential,
        "settled_at": comparison.settled_at,
        **_differences(comparison, comparison.metric),
        "worst": {name: comparison.worst(arm) for name, arm in sides.items()},
        "t_interval": comparison.t_interval,
        "wins": comparison.wins,
        "win_interval": comparison.win_interval,
        "p_value": comparison.p_value,
        "p_value_exact": comparison.p_value and comparison.p_value_exact,
        "corrected_p_value": comparison.adjusted_p,
        "family_contrasts": design.family_contrasts,
        "seeds_needed": design.seeds_needed,
        "finding": comparison.finding,
        "winner": ranking[0].id._asdict() if ranking else None,
        "exploratory": comparison.exploratory,
        "mean_interval": comparison.mean_interval,
        "mean_finding": comparison.mean_finding,
        "mean_untested": comparison.mean_obstacle,
        "mean_exploratory": comparison.mean_exploratory,
    }
    if is_suite:
        return record
    if beside := analysis.beside(contrast.task):
        record["beside"] = {metric: _differences(comparison, metric) for metric in beside}
    if analysis.reporter.threshold_name:
        record["verdicts"] = {name: _verdicts(arm, "corrected") for name, arm in sides.items()}
    return record


def _suite(analysis: Analysis) -> dict[str, Any]:
    suite = analysis.suite
    return {
        "scaled_tasks": suite.scaled_tasks,
        "unscaled_tasks": suite.unscaled_tasks,
        "comparisons": [_comparison(analysis, each) for each in suite.comparisons],
        "resamples": suite.resamples,
        "thresholds": THRESHOLDS.tolist(),
        "arms": [
            arm._asdict()
            | {"seeds": seeds, "iqm": iqm._asdict(), "performance_profile": profile._asdict()}
            for arm, (seeds, iqm, profile) in suite.aggregates.items()
        ],
        "probability_of_improvement": [
            {"arm": arm._asdict(), "against": against._asdict(), "tasks": tasks} | chance._asdict()
            for arm, against, tasks, chance in suite.improvements
        ],
    }


def _differences(comparison: PairedComparison, metric: str) -> dict[str, Any]:
    differences = comparison.differences_in(metric)
    return {
        "differences": {str(seed): float(each) for seed, each in differences.items()},
        "mean_difference": comparison.mean_in(metric),
    }
