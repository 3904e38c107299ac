"""The section over tasks: every arm on every task, summaries, and performance profiles."""

from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure

from ...spec.phrases import counted, joined
from ...spec.study import ArmId
from ..analysis import Analysis
from ..formats.cells import Header, Row, combined, estimate, flagged, whole
from ..formats.elements import Element, table
from ..formats.plots import Plot, left_out, legend_below
from ..results import TaskResults
from ..statistics.aggregates import THRESHOLDS
from ..statistics.estimates import mean_of_known, t_interval
from ..suite import Suite
from .comparisons import comparison_rows
from .curves import ARM_STYLES
from .marks import mark_of


def suite_elements(analysis: Analysis) -> list[Element]:
    suite = analysis.suite
    if not suite.labels or not analysis.started_tasks:
        return []
    intervals = (
        f"Intervals are {100 * (1 - analysis.families.delta):g}% percentiles of "
        f"{suite.resamples:,} resamples of the completed seeds within each task, and description "
        "only: with few seeds they are too narrow."
    )
    return [
        *table(
            "tasks",
            (_task_row(analysis, task) for task in analysis.tasks.values()),
            "Each arm's mean over its completed seeds, with an uncorrected t interval as "
            "description. A dash marks an arm that has no result on a task.",
        ),
        *table(
            "suite",
            comparison_rows(analysis, suite.comparisons),
            "Paired differences in the scaled score: the compared metric, with the worst end of "
            "its task's range as 0 and the best as 1, averaged over tasks on the seeds that they "
            "share. These comparisons are a family of their own.",
        ),
        *table("aggregates", _aggregate_rows(suite), f"{_coverage(suite)} {intervals}"),
        *table(
            "improvements",
            _improvement_rows(suite),
            "The probability that a run of one arm does better than a run of the other, on a task "
            f"drawn from those that compare them. It needs no range. {intervals}",
        ),
        *_profiles(suite),
    ]


def _task_row(analysis: Analysis, task: TaskResults) -> Row:
    direction = "lower" if task.measure.lower_is_better else "higher"
    mark = mark_of(analysis, task.name)
    name = flagged(task.name, "marked", bool(mark), f"{{}} ({mark})")
    row: Row = {"Task": name, "Compared metric": task.metric.label, "Best is": direction}
    for arm, label in analysis.suite.labels.items():
        results = task.arms.get(arm)
        values = results.values(task.compared) if results else []
        mean = estimate(
            mean_of_known(values), t_interval(values, task.delta), f"z{task.metric.digits}"
        )
        if subject := analysis.reporter.threshold_name:
            breaks = bool(results and results.verdicts("corrected")["refuted"])
            mean = flagged(mean, f"breaks {subject}", breaks, f"{{}}, breaks {subject}")
        row[Header(f"Mean of {label} [t interval]", f"Mean of {label}")] = mean
    return row


def _coverage(suite: Suite) -> str:
    text = (
        f"The interquartile mean of the scaled scores on {counted(len(suite.scaled_tasks), 'task')}"
        f" ({joined(suite.scaled_tasks)}), from the same number of first seeds on each."
    )
    if absent := joined(suite.labels[arm] for arm in suite.labels if arm not in suite.aggregates):
        text += f" Left out, for having no result on one of them: {absent}."
    return text


def _aggregate_rows(suite: Suite) -> Iterator[Row]:
    for arm, each in suite.aggregates.items():
        yield {
            "Arm": suite.labels[arm],
            "Seeds per task": whole(each.seeds),
            "Interquartile mean: estimate [interval]": estimate(*each.iqm, ".3f"),
        }


def _improvement_rows(suite: Suite) -> Iterator[Row]:
    for arm, against, tasks, probability in suite.improvements:
        labels = {"arm": suite.labels[arm], "against": suite.labels[against]}
        yield {
            "Comparison": combined("{arm} against {against}", **labels),
            "Tasks": whole(len(tasks)),
            "Probability of improvement: estimate [interval]": estimate(*probability, ".3f"),
        }


def _profiles(suite: Suite) -> list[Plot]:
    arms = list(suite.aggregates)[: len(ARM_STYLES)]
    caption = (
        f"Performance profiles on {joined(suite.scaled_tasks)}: the share of runs above each "
        "scaled score. Bands are pointwise bootstrap intervals, and description only."
        f"{left_out(len(suite.aggregates), len(arms), 'arms')}"
    )
    return [Plot("performance_profiles", caption, partial(_draw, suite, arms))] if arms else []


def _draw(suite: Suite, arms: list[ArmId], figure: Figure) -> None:
    figure.set_size_inches(7, 4)
    axes, handles = figure.subplots(), []
    for arm, ((dashes, _), colour) in zip(arms, ARM_STYLES, strict=False):
        shares, band = suite.aggregates[arm].profile
        if band:
            axes.fill_between(THRESHOLDS, *band, fc=colour, alpha=0.15)
        (line,) = axes.plot(THRESHOLDS, shares, color=colour, linestyle=dashes, linewidth=1.8)
        handles.append((suite.labels[arm], line))
    axes.set(
        xlabel="scaled score", ylabel="share of runs above it", xlim=(0, 1), ylim=(-0.03, 1.03)
    )
    axes.grid(axis="y")
    figure.suptitle(f"Performance profiles on {counted(len(suite.scaled_tasks), 'task')}")
    legend_below(figure, handles)
