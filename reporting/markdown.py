"""summary.md: conclusions, then tables, then plots."""

from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import quote

from ..spec.phrases import counted
from ..spec.records import ProfileState
from .analysis import Analysis
from .comparisons import Comparison, Finding
from .conclusions import MAX_SENTENCES
from .plots import Plot
from .results import TaskResults
from .summary import log_name
from .text import MISSING, bullets, ends, escape, folded, heading, number, signed, table

MAX_PLOTTED_TASKS = 12
MAX_SEEDS_IN_VIEW = 12  # longer tables of seeds are folded
MAX_REASON = 300

_BOUNDS = {"clopper_pearson": "Clopper–Pearson", "hoeffding": "Hoeffding"}
_FINDINGS: dict[Finding, str] = {
    "better": "better",
    "worse": "worse",
    "no_claim": "no difference shown",
    "too_few_seeds": "needs {seeds} seeds",
    "failed_seed": "none: a seed failed",
    "undefined": "none: metric undefined",
    "partial": "none: study unfinished",
}


def render(analysis: Analysis, conclusions: list[str], plots: Mapping[str, Sequence[Plot]]) -> str:
    """`plots` holds each section's plots under its title."""
    blocks = [heading(1, analysis.folder.study.name)]
    blocks += _section("Conclusions", [bullets(conclusions)])
    if len(analysis.warnings) > MAX_SENTENCES:
        blocks += _section("Further warnings", [bullets(analysis.warnings[MAX_SENTENCES:])])
    blocks += _section("Caveats", [bullets(analysis.caveats)])
    amendments = [amendment.sentence for amendment in analysis.folder.amendments]
    blocks += _section("Amendments", [bullets(amendments)])
    blocks += _section("Failures and earlier attempts", [_attempts(analysis)])
    tables = [block for task in analysis.started_tasks for block in _task(analysis, task)]
    blocks += _section("Results", tables)
    for title, section in plots.items():
        blocks += _section(title, _figures(analysis, section))
    blocks += _section("How to read this report", [bullets(_method(analysis))])
    return "\n\n".join(blocks) + "\n"


def _section(title: str, blocks: list[str]) -> list[str]:
    return [heading(2, title), *blocks] if any(blocks) else []


def _attempts(analysis: Analysis) -> str:
    def rows(name: str, state: ProfileState) -> Iterator[dict[str, str]]:
        attempts = [*state.earlier_attempts, *([state] if state.status == "failed" else [])]
        for count, attempt in enumerate(attempts, 1):
            reason = attempt.reason or MISSING
            yield {
                "Profile": name,
                "Now": state.status,
                "Attempt": f"{count}: {attempt.status}",
                "Reason": reason if len(reason) <= MAX_REASON else f"{reason[:MAX_REASON]}…",
                "Log": log_name(attempt.log, analysis.folder.path) or MISSING,
            }

    items = [
        *analysis.shared.items(),
        *((f"{pilot.name} (pilot)", pilot.state) for pilot in analysis.pilots),
        *((result.name, result.state) for result in analysis.results),
    ]
    found = [row for name, state in items for row in rows(name, state)]
    return table(found) if found else ""


def _task(analysis: Analysis, task: TaskResults) -> Iterator[str]:
    yield heading(3, task.name)
    yield from analysis.kind.overview(task)
    if comparisons := analysis.comparisons_of[task.name]:
        planned = counted(comparisons[0].family_contrasts, "comparison")
        yield (
            f"Paired differences in {analysis.metric_name}. With {planned} in the family, "
            f"a claim takes at least {comparisons[0].seeds_needed} seeds."
        )
        yield table([_comparison_row(analysis, comparison) for comparison in comparisons])
        yield from _seed_differences(comparisons)
    yield from analysis.kind.details(task)


def _comparison_row(analysis: Analysis, comparison: Comparison) -> dict[str, str]:
    p_value = comparison.p_value
    bound = "≤ " if p_value and not p_value.exact else ""
    finding = _FINDINGS[comparison.finding].format(seeds=comparison.seeds_needed)
    row = {
        "Comparison": comparison.label,
        "Seeds": f"{len(comparison.differences)}/{len(comparison.contrast.seeds)}",
        "Mean": signed(comparison.mean),
        "t interval (description only)": ends(comparison.t_interval, "+z.3f"),
        "p": bound + number(p_value.value if p_value else None, ".3g"),
        "Corrected p": bound + number(comparison.adjusted_p, ".3g"),
        "Finding": finding + (" (exploratory)" if comparison.exploratory else ""),
    }
    if analysis.kind.verdicts_beside_claims:
        sides = (comparison.arm, comparison.against)
        row["Corrected verdicts"] = " against ".join(side.tally or MISSING for side in sides)
    return row


def _seed_differences(comparisons: Sequence[Comparison]) -> Iterator[str]:
    """One table for each set of seeds, with the longer of its sides running down the page."""
    by_seeds: dict[tuple[int, ...], list[Comparison]] = {}
    for comparison in comparisons:
        if comparison.differences:
            by_seeds.setdefault(comparison.contrast.seeds, []).append(comparison)

    def cell(comparison: Comparison, seed: int) -> str:
        difference = comparison.differences.get(seed)
        return MISSING if difference is None else signed(float(difference))

    for seeds, group in by_seeds.items():
        if len(seeds) <= MAX_SEEDS_IN_VIEW:
            yield table([{"Seed": c.label} | {str(s): cell(c, s) for s in seeds} for c in group])
        else:
            rows = [{"Seed": str(s)} | {c.label: cell(c, s) for c in group} for s in seeds]
            yield folded("Every seed's difference", [table(rows)])


def _figures(analysis: Analysis, plots: Sequence[Plot]) -> list[str]:
    blocks = []
    for plot in plots:
        blocks += [f"![{escape(plot.name)}]({quote(plot.file)})", f"*{escape(plot.caption)}*"]
    if plots and len(analysis.started_tasks) > MAX_PLOTTED_TASKS:
        blocks.append(f"Only the first {MAX_PLOTTED_TASKS} tasks are plotted.")
    return blocks


def _method(analysis: Analysis) -> Iterator[str]:
    families = analysis.families
    scope = "Each task is a family" if families.by == "task" else "The study is one family"
    yield (
        f"{scope}, with error rate δ = {families.delta:g}. "
        "Error is controlled within a family, not across families."
    )
    yield (
        f"Intervals are two-sided {_BOUNDS[families.bound]} bounds. A nominal one holds for all of "
        "a profile's bounds together, a corrected one for every profile ever planned in its "
        "family. A profile is certified when each whole interval meets its threshold, refuted "
        "when a whole interval misses it, and otherwise inconclusive."
    )
    yield analysis.kind.legend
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
            "An exploratory comparison was added or changed after results existed. Its error "
            "rate is not controlled."
        )
