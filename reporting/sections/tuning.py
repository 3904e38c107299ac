"""What the report says of tuning: each arm's grid, its choice, and whether that is on the edge."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ...spec.phrases import counted, joined
from ...spec.planning.adaptive.choice import Search, Trial, point_text, value_text
from ...spec.study import ArmId
from ..analysis import Analysis
from ..formats.cells import MISSING, Row, number, out_of, span, yes_or_no
from ..formats.elements import Element, table
from ..review import UNSUPPORTED

MAX_CHOICES = 8  # in the conclusions; the tables hold them all


def tuning_sentences(analysis: Analysis) -> Iterator[str]:
    """The choices, and all that qualifies them, for the conclusions."""
    if not analysis.tuning:
        return
    found, states = _tuned(analysis), analysis.folder.states
    runs = analysis.folder.study.tuning_runs
    if failed := [run.id for run in runs if states[run.id].status == "failed"]:
        yield (
            f"{counted(len(failed), 'tuning run')} failed ({joined(failed, 3)}). No point is "
            "skipped, so no profile starts until they pass or their values leave the grid."
        )
    if unsupported := [r.profile for r in analysis.results if r.state.reason == UNSUPPORTED]:
        yield (
            f"The results of {joined(profile.arm_name for profile in unsupported)} are left out: "
            "the tuning results, as they are now, do not choose their settings. `studyctl run` "
            "says what to do."
        )
    chosen: dict[str, list[str]] = defaultdict(list)
    edges: dict[str, list[str]] = defaultdict(list)
    for search in found:
        if search.best:
            chosen[point_text(search.best.values)].append(_name(analysis, search))
        for key, end in search.edges.items():
            edges[f"the {end} {key}"].append(_name(analysis, search))
    if chosen:
        phrases = [f"{point} for {joined(names)}" for point, names in chosen.items()]
        rest = len(phrases) - MAX_CHOICES
        yield (
            f"Tuning on {counted(len(found[0].arm.seeds), 'other seed')} chose "
            f"{'; '.join(phrases[:MAX_CHOICES])}{f'; and {rest:,} more' * (rest > 0)}."
        )
    if edges:
        which = "; ".join(f"{end} for {joined(names)}" for end, names in edges.items())
        yield f"A choice lies on the grid's edge, so a better value may lie beyond it: {which}."
    if tied := joined(_name(analysis, each) for each in found if len(each.leaders) > 1):
        yield f"Several points tied for {tied}, and the first in the grid was taken."
    trials = ((each, trial) for each in found for trial in each.trials if trial.is_complete)
    if undefined := joined(_name(analysis, each) for each, trial in trials if trial.mean is None):
        yield f"For {undefined}, a point ranks last because its metric is undefined on a seed."
    if unequal := _unequal(analysis):
        yield f"The arms were not tuned alike, since not every key acts on each: {unequal}."


def tuning_elements(analysis: Analysis) -> list[Element]:
    """A table for each task, with a row for each arm and point."""
    if not (found := _tuned(analysis)):
        return []
    elements: list[Element] = [
        f"Each point ran on {counted(len(found[0].arm.seeds), 'seed')}, none of which is the "
        "study's. An arm then ran on the study's seeds with the point that had the best mean, or "
        "the first in the grid on a tie. These runs are in no family and no comparison, and a "
        "chosen point's mean here flatters it."
    ]
    by_task: dict[str, list[Row]] = defaultdict(list)
    for search in found:
        by_task[search.arm.task] += (_row(analysis, search, trial) for trial in search.trials)
    for task, rows in by_task.items():
        elements += table(f"tuning-{task}", rows, f"On {task}:")
    return elements


def tuning_record(analysis: Analysis) -> dict[str, Any] | None:
    """The entry `tuning` of summary.json, without its runs."""
    found, tuning = _tuned(analysis), analysis.folder.study.manifest.tuning
    if not (found and tuning):
        return None
    return {
        "seeds": found[0].arm.seeds,
        "grid": tuning.grid,
        "arms": [
            {key: getattr(search.arm, key) for key in ("task", "learner", "variant")}
            | {
                "metric": analysis.tasks[search.arm.task].compared,
                "choice": search.best and search.best.values,
                "on_edge": search.edges,
                "tied": len(search.leaders) > 1,
                "points": [_point(trial) for trial in search.trials],
            }
            for search in found
        ],
    }


def _tuned(analysis: Analysis) -> list[Search]:
    """Without those of teachers that have nothing to tune."""
    return [search for search in analysis.tuning.values() if len(search.trials) > 1]


def _label(analysis: Analysis, search: Search) -> str:
    arm = search.arm
    return analysis.tasks[arm.task].arms[ArmId(arm.learner, arm.variant)].label


def _name(analysis: Analysis, search: Search) -> str:
    return _label(analysis, search) + f" on {search.arm.task}" * (len(analysis.tasks) > 1)


def _unequal(analysis: Analysis) -> str:
    """A phrase for each key of the grid that some arm was not tuned on."""
    tuning, lacking = analysis.folder.study.manifest.tuning, defaultdict(list)
    for task in analysis.tasks.values():
        for arm in task.arms.values():
            search = analysis.tuning.get("/".join((task.name, *arm.id)))
            tried = {key for trial in search.trials for key in trial.values} if search else ()
            for key in (key for key in (tuning.grid if tuning else ()) if key not in tried):
                lacking[key].append(arm.label)
    return "; ".join(f"{key} was not tuned for {joined(arms)}" for key, arms in lacking.items())


def _row(analysis: Analysis, search: Search, trial: Trial) -> Row:
    metric, tuning = analysis.tasks[search.arm.task].metric, analysis.folder.study.manifest.tuning
    scores = [float(score) for score in trial.scores.values() if score is not None]
    is_chosen, digits = trial is search.best, f"z{metric.digits}"
    edges = joined(f"{end} {key}" for key, end in search.edges.items() if is_chosen)
    return {
        "Arm": _label(analysis, search),
        **{
            key: value_text(trial.values[key]) if key in trial.values else MISSING
            for key in (tuning.grid if tuning else ())
        },
        "Seeds": out_of(len(trial.scores), len(trial.arm.seeds)),
        f"Mean {metric.label}": number(_float(trial.mean), digits),
        "Lowest to highest": span(scores, digits),
        "Chosen": yes_or_no(is_chosen if search.best else None),
        "On the edge": edges or MISSING,
    }


def _point(trial: Trial) -> dict[str, Any]:
    return {
        "name": trial.name,
        "values": trial.values,
        "scores": {str(seed): _float(score) for seed, score in trial.scores.items()},
        "mean": _float(trial.mean),
    }


def _float(value: Any) -> float | None:
    return None if value is None else float(value)
