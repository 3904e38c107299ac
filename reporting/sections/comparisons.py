"""A task's comparisons as tables of tests and of every seed's difference, and a plot."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from matplotlib.figure import Figure

from ...spec.phrases import counted, joined
from ..analysis import Analysis
from ..formats.cells import (
    Cell,
    Row,
    combined,
    ends,
    flagged,
    number,
    out_of,
    whole,
)
from ..formats.elements import Element, Table, folded
from ..formats.plots import MAX_ROWS, Plot, draw_row, left_out, legend_below, name_rows, short
from ..statistics.comparisons import ComparisonFinding, PairedComparison
from .tables import tally

MAX_SEEDS_IN_VIEW = 12  # longer tables of seeds are folded

_FINDINGS: dict[ComparisonFinding, str] = {
    "better": "better",
    "worse": "worse",
    "no_claim": "no difference shown",
    "too_few_seeds": "needs {seeds} seeds",
    "failed_seed": "none: a seed failed",
    "undefined": "none: metric undefined",
    "partial": "none: study unfinished",
}


def comparison_tables(analysis: Analysis, task: str) -> list[Element]:
    comparisons = analysis.comparisons_of[task]
    if not comparisons:
        return []
    planned = counted(comparisons[0].family_contrasts, "comparison")
    return [
        f"Paired differences in {analysis.tasks[task].metric.label}. With {planned} in the family, "
        f"a claim takes at least {comparisons[0].seeds_needed} seeds.",
        Table(f"comparisons-{task}", [_row(analysis, each) for each in comparisons]),
        *_seed_differences(analysis, task, comparisons),
    ]


def _label(comparison: PairedComparison) -> Cell:
    return combined("{arm} − {against}", arm=comparison.arm.label, against=comparison.against.label)


def _row(analysis: Analysis, comparison: PairedComparison) -> Row:
    p_value = comparison.p_value
    task = analysis.tasks[comparison.contrast.task]
    metric, signed = task.metric, f"+z{task.metric.digits}"
    bounded = bool(p_value and not p_value.exact)
    finding = _FINDINGS[comparison.finding].format(seeds=comparison.seeds_needed)
    p_values = {"p": p_value.value if p_value else None, "Corrected p": comparison.adjusted_p}
    row: Row = {
        "Comparison": _label(comparison),
        "Seeds": out_of(len(comparison.differences), len(comparison.contrast.seeds)),
        f"Mean in {metric.label}" if analysis.beside(task.name) else "Mean": number(
            comparison.mean, signed
        ),
        "t interval (description only)": ends(comparison.t_interval, signed),
        **{key: flagged(number(p, ".3g"), "bound", bounded, "≤ {}") for key, p in p_values.items()},
        "Finding": flagged(finding, "exploratory", comparison.exploratory, "{} (exploratory)"),
    }
    for name in analysis.beside(task.name):
        other = task.metrics[name]
        row[f"Mean in {other.label}"] = number(comparison.mean_in(name), f"+z{other.digits}")
    if analysis.reporter.threshold_name:
        sides = {"arm": tally(comparison.arm), "against": tally(comparison.against)}
        row["Corrected verdicts"] = combined("{arm} against {against}", **sides)
    return row


def _seed_differences(
    analysis: Analysis, task: str, comparisons: Sequence[PairedComparison]
) -> Iterator[Element]:
    """One table for each set of seeds, with the longer of its sides running down the page."""
    by_seeds: dict[tuple[int, ...], list[PairedComparison]] = defaultdict(list)
    for comparison in comparisons:
        if comparison.differences:
            by_seeds[comparison.contrast.seeds].append(comparison)
    metrics = analysis.shown_metrics(task)

    def named(metric: str) -> Row:
        return (
            {"Difference in": analysis.tasks[task].metrics[metric].label}
            if analysis.beside(task)
            else {}
        )

    def cell(comparison: PairedComparison, metric: str, seed: int) -> Cell:
        difference = comparison.differences_in(metric).get(seed)
        digits = analysis.tasks[task].metrics[metric].digits
        return number(None if difference is None else float(difference), f"+z{digits}")

    for index, (seeds, group) in enumerate(by_seeds.items(), 1):
        name = f"differences{index if index > 1 else ''}-{task}"
        if len(seeds) <= MAX_SEEDS_IN_VIEW:
            rows = [
                {"Comparison": _label(c), **named(m), **{f"Seed {s}": cell(c, m, s) for s in seeds}}
                for c in group
                for m in metrics
            ]
            yield Table(name, rows)
        else:
            rows = [
                {"Seed": whole(s), **named(m), **{_label(c).text: cell(c, m, s) for c in group}}
                for s in seeds
                for m in metrics
            ]
            yield from folded("Every seed's difference", [Table(name, rows)])


def difference_plots(analysis: Analysis, task: str) -> list[Plot]:
    measured = [each for each in analysis.comparisons_of[task] if each.differences]
    if not measured:
        return []
    metrics = {
        metric: analysis.tasks[task].metrics[metric].label
        for metric in analysis.shown_metrics(task)
    }
    caption = f"{task}: paired differences in {joined(metrics.values())}."
    caption += left_out(len(measured), MAX_ROWS, "comparisons")
    draw = partial(_draw, task, measured[:MAX_ROWS], metrics)
    return [Plot(f"differences-{task}", caption, draw)]


def _draw(
    task: str, comparisons: Sequence[PairedComparison], metrics: dict[str, str], figure: Figure
) -> None:
    figure.set_size_inches(7 + len(metrics), 1.3 + 0.5 * len(comparisons))
    panels = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    handles = {}
    for axes, (metric, name) in zip(panels, metrics.items(), strict=True):
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_xlabel(f"difference in {short(name)}")
        for row, comparison in enumerate(comparisons):
            values = [float(each) for each in comparison.differences_in(metric).values()]
            ends = comparison.t_interval if metric == comparison.metric else None
            handles |= draw_row(axes, row, values, ends, "corrected t interval (description only)")
    name_rows(panels[0], [f"{short(c.arm.label)} − {short(c.against.label)}" for c in comparisons])
    figure.suptitle(short(task))
    legend_below(figure, list(handles.items()))
