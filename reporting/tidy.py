"""Long tables whose columns are the same in every study, so that their files concatenate."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..spec.digests import flatten
from .analysis import Analysis
from .formats.cells import Value
from .formats.elements import Element, Tidy
from .results import ArmResults, TaskResults
from .sections.marks import mark_of
from .settings import active_settings, as_text
from .statistics.comparisons import PairedComparison
from .statistics.estimates import LEVELS, VERDICTS, mean_of_known, t_interval

_ARM = "study kind task learner variant"
_AGAINST = "against_learner against_variant"
_NO_ENDS = (None, None)

_Rows = Iterator[tuple[Value, ...]]
_OfArm = Callable[[Analysis, TaskResults, ArmResults], _Rows]


def tidy_tables(analysis: Analysis) -> list[Element]:
    tables: dict[str, tuple[str, _OfArm]] = {
        "metrics": ("seed status metric value nominal_verdict corrected_verdict mark", _metrics),
        "details": ("seed quantity value", _details),
        "curves": ("seed quantity step value", _curves),
        "differences": (f"seed {_AGAINST} metric difference", _differences),
        "arms": (f"metric seeds mean sd t_low t_high min max {' '.join(VERDICTS)} mark", _arm),
        "comparisons": (
            f"{_AGAINST} metric better seeds mean_difference mean_low mean_high mean_finding "
            "mean_exploratory t_low t_high won lost tied p_value corrected_p_value finding "
            "exploratory mean_untested margin sequential tasks",
            _comparisons,
        ),
        "settings": ("setting value", _settings),
    }
    return [
        Tidy(name, f"{_ARM} {columns}".split(), partial(_of_every_arm, analysis, rows))
        for name, (columns, rows) in tables.items()
    ]


def _of_every_arm(analysis: Analysis, rows: _OfArm) -> _Rows:
    study = analysis.folder.study
    for task in analysis.tasks.values():
        for arm in task.arms.values():
            for row in rows(analysis, task, arm):
                yield study.name, study.kind, task.name, *arm.id, *row
    for each in analysis.suite.comparisons if rows is _comparisons else ():
        yield study.name, study.kind, each.task.name, *each.arm.id, *_comparison(each)


def _metrics(analysis: Analysis, task: TaskResults, arm: ArmResults) -> _Rows:
    """Profiles without a result have rows too, so that none goes missing unseen."""
    mark = mark_of(analysis, task.name)
    for seed, result in arm.by_seed.items():
        judgement = result.judgement
        verdicts = [judgement.verdict.get(level) if judgement else None for level in LEVELS]
        for metric in task.metrics:
            value = judgement.value(metric) if judgement else None
            yield seed, result.state.status, metric, value, *verdicts, mark


def _details(analysis: Analysis, task: TaskResults, arm: ArmResults) -> _Rows:
    for seed, judgement in arm.judgements.items():
        for key, value in flatten(judgement.fields).items():
            if _is_number(value):
                yield seed, key, value
            elif key.endswith(LEVELS) and isinstance(value, tuple | list):
                yield seed, f"{key}.low", value[0]
                yield seed, f"{key}.high", value[1]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _curves(analysis: Analysis, task: TaskResults, arm: ArmResults) -> _Rows:
    for seed in arm.judgements:
        for quantity, series in analysis.reporter.curves(arm.outcome_of(seed)).items():
            yield from ((seed, quantity, *point) for point in zip(*series, strict=True))


def _arm(analysis: Analysis, task: TaskResults, arm: ArmResults) -> _Rows:
    tally, judged = arm.verdicts("corrected"), analysis.reporter.has_verdicts
    for metric in task.metrics:
        values = arm.values(metric)
        yield (
            *(metric, len(values), mean_of_known(values)),
            float(np.std(values, ddof=1)) if len(values) > 1 else None,
            *(t_interval(values, task.delta) or _NO_ENDS),
            *(min(values, default=None), max(values, default=None)),
            *(tally[name] if judged else None for name in VERDICTS),
            mark_of(analysis, task.name),
        )


def _comparisons(analysis: Analysis, task: TaskResults, arm: ArmResults) -> _Rows:
    return (_comparison(c) for c in analysis.comparisons_of[task.name] if c.contrast.arm == arm.id)


def _comparison(c: PairedComparison) -> tuple[Value, ...]:
    return (
        *(*c.against.id, c.metric, "lower" if c.task.measure.lower_is_better else "higher"),
        *(len(c.differences), c.mean, *(c.mean_interval or _NO_ENDS)),
        "untested" if c.mean_obstacle else c.mean_finding,
        *(c.mean_exploratory, *(c.t_interval or _NO_ENDS)),
        *(*c.wins, c.p_value, c.adjusted_p, c.finding, c.exploratory),
        *(c.mean_obstacle, c.design.margin, c.contrast.sequential, " ".join(c.design.tasks)),
    )


def _differences(analysis: Analysis, task: TaskResults, arm: ArmResults) -> _Rows:
    for c in analysis.comparisons_of[task.name]:
        if c.contrast.arm == arm.id:
            for seed, difference in c.differences.items():
                yield seed, *c.against.id, c.metric, float(difference)


def _settings(analysis: Analysis, task: TaskResults, arm: ArmResults) -> _Rows:
    for key, value in active_settings(analysis.folder.study.kind, arm).items():
        yield key, value if _is_number(value) else as_text(value)
