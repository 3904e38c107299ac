"""The study's report as elements: conclusions, then tables, then plots."""

from collections.abc import Iterator, Sequence

from ...spec.records.states import ProfileState
from ..analysis import Analysis
from ..formats.cells import Row, clipped, combined, optional, whole
from ..formats.elements import Element, Heading, bullets, section, table
from ..results import TaskResults
from ..summary import log_name
from .comparisons import comparison_tables, difference_plots
from .conclusions import MAX_SENTENCES
from .marks import marked, marked_sections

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
    return [
        Heading(1, analysis.folder.study.name),
        *section("Conclusions", bullets(conclusions)),
        *section("Further warnings", bullets(analysis.warnings[MAX_SENTENCES:])),
        *section("Caveats", bullets(analysis.caveats)),
        *section("Amendments", bullets(amendments)),
        *section("Reproductions", bullets(each.sentence for each in reproductions)),
        *section("Failures and earlier attempts", table("attempts", _attempts(analysis))),
        *section("Results", marked_sections(analysis, results)),
        *section("Verification", marked_sections(analysis, analysis.verification.elements)),
        *section(analysis.reporter.plots_title, _figures(analysis, plots)),
        *section("Paired differences", _figures(analysis, differences)),
        *section("How to read this report", bullets(_method(analysis))),
    ]


def _attempts(analysis: Analysis) -> list[Row]:
    def rows(name: str, state: ProfileState) -> Iterator[Row]:
        attempts = [*state.earlier_attempts, *([state] if state.status == "failed" else [])]
        for count, attempt in enumerate(attempts, 1):
            yield {
                "Profile": name,
                "Now": state.status,
                "Attempt": combined("{number}: {end}", number=whole(count), end=attempt.status),
                "Reason": clipped(attempt.reason),
                "Log": optional(log_name(attempt.log, analysis.folder.path)),
            }

    items = [
        *analysis.shared.items(),
        *((f"{pilot.name} (pilot)", pilot.state) for pilot in analysis.pilots),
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
    scope = "Each task is a family" if families.by == "task" else "The study is one family"
    yield (
        f"{scope}, with error rate δ = {families.delta:g}. "
        "Error is controlled within a family, not across families."
    )
    yield from analysis.reporter.legend(families)
    if analysis.comparisons:
        yield (
            "Arms are compared seed by seed. Only the exact sign-flip test, with "
            f"{families.correction.capitalize()}'s correction, names a winner. The corrected t "
            "interval is description only: it misleads when an arm sometimes collapses. No test "
            "can rule out a collapse that is too rare for these seeds to show."
        )
    if any(c.p_value and not c.p_value.exact for c in analysis.comparisons):
        yield "A p-value marked ≤ is a proven upper bound on the exact one, so it is conservative."
    if any(comparison.exploratory for comparison in analysis.comparisons):
        yield (
            "An exploratory comparison was added or changed after results existed, or a result in "
            "it was replaced. Its error rate is not controlled."
        )
