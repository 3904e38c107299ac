"""The study's report as elements: the findings, what was run, then tables and plots."""

from collections.abc import Iterator, Sequence

from ...spec.records.states import ProfileState
from ..analysis import Analysis
from ..formats.cells import Header, Row, clipped, combined, optional, whole
from ..formats.elements import Element, Heading, bullets, section, table
from ..results import TaskResults
from ..summary import log_name
from ..tidy import tidy_tables
from .comparisons import comparison_tables, difference_plots
from .conclusions import MAX_SENTENCES
from .headline import results_table
from .marks import marked, marked_sections
from .setup import setup_elements
from .stopping import stopping_method
from .suite import suite_elements
from .tuning import tuning_elements

MAX_PLOTTED_TASKS = 12


def document(analysis: Analysis, conclusions: list[str]) -> list[Element]:
    amendments = (amendment.sentence for amendment in analysis.folder.amendments)
    reproductions = analysis.folder.history.reproductions
    results = [element for task in analysis.started_tasks for element in _task(analysis, task)]
    plotted = analysis.started_tasks[:MAX_PLOTTED_TASKS]
    plots = [
        marked(analysis, task.name, plot)
        for task in plotted
        for plot in analysis.reporter.plots(task)
    ]
    differences = [plot for task in plotted for plot in difference_plots(analysis, task.name)]
    further = [*analysis.warnings[MAX_SENTENCES:], *analysis.folder.spare_failure_sentences]
    return [
        Heading(1, analysis.folder.study.name),
        *section("Findings", [*bullets(conclusions), *results_table(analysis)]),
        *section("Further warnings", bullets(further)),
        *section("What was run", [*setup_elements(analysis)]),
        *section("Tuning", tuning_elements(analysis)),
        *section("Caveats", bullets(analysis.caveats)),
        *section("Amendments", bullets(amendments)),
        *section("Reproductions", bullets(each.sentence for each in reproductions)),
        *section("Failures and earlier attempts", table("attempts", _attempts(analysis))),
        *section("Over tasks", suite_elements(analysis)),
        *section("Results", marked_sections(analysis, results)),
        *section("Verification", marked_sections(analysis, analysis.verification.elements)),
        *section(analysis.reporter.plots_title, _figures(analysis, plots)),
        *section("Paired differences", _figures(analysis, differences)),
        *section("How to read this report", bullets(_method(analysis))),
        *tidy_tables(analysis),
    ]


def _attempts(analysis: Analysis) -> list[Row]:
    def rows(name: str, state: ProfileState) -> Iterator[Row]:
        attempts = [*state.earlier_attempts, *([state] if state.status == "failed" else [])]
        for count, attempt in enumerate(attempts, 1):
            yield {
                "Profile": name,
                Header("Status now", "Now"): state.status,
                "Attempt": combined("{number}: {end}", number=whole(count), end=attempt.status),
                "Reason": clipped(attempt.reason),
                "Log": optional(log_name(attempt.log, analysis.folder.path)),
            }

    items = [
        *analysis.shared.items(),
        *((f"{pilot.name} (pilot)", pilot.state) for pilot in analysis.pilots),
        *((f"{run.name} (tuning)", run.state) for run in analysis.tuning_runs),
        *((result.name, result.state) for result in analysis.results),
    ]
    return [row for name, state in items for row in rows(name, state)]


def _task(analysis: Analysis, task: TaskResults) -> list[Element]:
    return [
        Heading(3, task.name),
        *analysis.reporter.overview(task),
        *comparison_tables(analysis, task.name),
        *analysis.reporter.details(task),
    ]


def _figures(analysis: Analysis, plots: Sequence[Element]) -> list[Element]:
    if plots and len(analysis.started_tasks) > MAX_PLOTTED_TASKS:
        return [*plots, f"Only the first {MAX_PLOTTED_TASKS} tasks are plotted."]
    return [*plots]


def _method(analysis: Analysis) -> Iterator[str]:
    families = analysis.families
    yield (
        "An arm is a learner with a variant of the settings, and a profile is one run of an arm "
        "on one seed."
    )
    scope = "Each task is a family" if families.by == "task" else "The study is one family"
    yield (
        f"{scope}, with error rate δ = {families.delta:g}. "
        "Error is controlled within a family, not across families."
    )
    yield from analysis.reporter.legend(families)
    if analysis.comparisons:
        is_fixed = any(not each.contrast.sequential for each in analysis.comparisons)
        test = "the exact sign test" if is_fixed else "a betting test on its wins and losses"
        yield (
            "Arms are compared seed by seed, and each of two statements has its own δ. That an arm "
            f"wins on most seeds rests on {test}, with "
            f"{families.correction.capitalize()}'s correction; its share of wins is among untied "
            "seeds. It says nothing of the mean: an arm that sometimes collapses can win on most "
            "seeds and have the lower mean."
        )
        yield (
            "That a mean is higher, lower or the same within a margin rests on a betting interval, "
            "which needs the metric's range and allows for collapses that no seed showed. With no "
            "range, a t interval stands in as description only. All these intervals are at δ over "
            "the number of the family's comparisons."
        )
    yield from stopping_method(analysis)
    if any(c.p_value and not c.p_value_exact for c in analysis.comparisons):
        yield "A p-value marked ≤ is an upper bound, so it is conservative."
    if any(comparison.exploratory for comparison in analysis.comparisons):
        yield (
            "An exploratory comparison was added or changed after results existed, or a result in "
            "it was replaced. Its error rate is not controlled."
        )
