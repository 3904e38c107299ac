"""A task's comparisons as tables of tests and of every seed's difference, and a plot."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from matplotlib.figure import Figure

from ...spec.phrases import counted, joined
from ..analysis import Analysis
from ..formats.cells import (
    Cell,
    Header,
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
from ..statistics.comparisons import PairedComparison
from .tables import tally

MAX_SEED_COLUMNS = 12  # more seeds run down the page

_FINDINGS = {
    "no_claim": "no difference shown",
    "too_few_seeds": "needs {seeds} seeds",
    "failed_seed": "none: a seed failed",
    "undefined": "none: metric undefined",
    "partial": "none: study unfinished",
    "no_range": "none: no range",
    "out_of_range": "none: a value is out of range",
}


def comparison_tables(analysis: Analysis, task: str) -> list[Element]:
    comparisons = analysis.comparisons_of[task]
    if not comparisons:
        return []
    design, metric = comparisons[0].design, analysis.tasks[task].metric
    within = f", whose range is {ends(design.measure.range, 'g').text}" if design.width else ""
    return [
        f"Paired differences in {metric.label}{within}. With "
        f"{counted(design.family_contrasts, 'comparison')} in the family, a statement on wins "
        f"takes {design.seeds_needed} seeds.",
        Table(f"comparisons-{task}", comparison_rows(analysis, comparisons)),
        *folded("Every seed's difference", [*_seed_differences(analysis, task, comparisons)]),
    ]


def comparison_rows(analysis: Analysis, comparisons: Sequence[PairedComparison]) -> list[Row]:
    return [_row(analysis, each) for each in comparisons]


def _label(comparison: PairedComparison) -> Cell:
    return combined("{arm} − {against}", arm=comparison.arm.label, against=comparison.against.label)


def _row(analysis: Analysis, comparison: PairedComparison) -> Row:
    task, design = comparison.task, comparison.design
    metric, signed = task.metric, f"+z{task.metric.digits}"
    sides = {"arm": comparison.arm, "against": comparison.against}
    beside = [] if task.parts else analysis.beside(task.name)
    bounded = comparison.p_value is not None and not comparison.p_value_exact
    p_values = {Header("p of wins", "p"): comparison.p_value, "Corrected p": comparison.adjusted_p}
    worst = {key: number(comparison.worst(arm), f"z{metric.digits}") for key, arm in sides.items()}
    counts = {key: whole(count) for key, count in comparison.wins._asdict().items()}
    row: Row = {
        "Comparison": _label(comparison),
        **({"Tasks": whole(len(design.tasks))} if task.parts else {}),
        "Seeds: paired/planned": out_of(
            len(comparison.differences), len(comparison.contrast.seeds)
        ),
        _mean_header(metric.label if beside else ""): number(comparison.mean, signed),
    }
    if design.width and not task.outliers:
        row["Interval of the mean"] = ends(comparison.mean_interval, signed, comparison.mean_bounds)
    else:
        row["t interval (description only)"] = ends(comparison.t_interval, signed)
    row |= {
        "Finding on the mean": _marked(_mean_finding(comparison), comparison.mean_exploratory),
        "Wins: won, lost, tied": combined("{won}, {lost}, {tied}", **counts),
        "Share of wins: interval": ends(comparison.win_interval, ".2f", [0.5]),
        **{key: _p_value(p, bounded) for key, p in p_values.items()},
        Header("Finding on wins", "Finding"): _marked(
            _wins_finding(comparison), comparison.exploratory
        ),
        Header(f"Worst seed's {metric.label}", "Worst seed"): combined(
            "{arm} against {against}", **worst
        ),
    }
    for name in beside:
        other = task.metrics[name]
        row[_mean_header(other.label)] = number(comparison.mean_in(name), f"+z{other.digits}")
    if analysis.reporter.threshold_name:
        verdicts = {
            key: tally(*(t.arms[arm.id] for t in task.parts or [task]))
            for key, arm in sides.items()
        }
        row["Corrected verdicts"] = combined("{arm} against {against}", **verdicts)
    return row


def _p_value(p: float | None, is_bound: bool) -> Cell:
    cell = number(p, ".3g")
    return flagged(cell, "bound", is_bound, "no evidence" if cell.text == "1" else "≤ {}")


def _mean_header(label: str) -> Header:
    within = label and f" in {label}"
    return Header(f"Mean difference{within}", f"Mean{within}")


def _marked(finding: str, exploratory: bool) -> Cell:
    return flagged(finding, "exploratory", exploratory, "{} (exploratory)")


def _wins_finding(comparison: PairedComparison) -> str:
    if comparison.ranking:
        verb = "wins" if comparison.finding == "better" else "loses"
        return f"{verb} on most {'untied ' if comparison.wins.tied else ''}seeds"
    return _FINDINGS[comparison.finding].format(seeds=comparison.design.seeds_needed)


def _mean_finding(comparison: PairedComparison) -> str:
    finding, design = comparison.mean_finding, comparison.design
    if comparison.mean_ranking:
        return "lower" if (finding == "better") == design.measure.lower_is_better else "higher"
    if finding == "equivalent":
        return f"the same within ±{design.margin:g}"
    return _FINDINGS[obstacle] if (obstacle := comparison.mean_obstacle) else finding


def _seed_differences(
    analysis: Analysis, task: str, comparisons: Sequence[PairedComparison]
) -> Iterator[Element]:
    """One table for each set of seeds, with the longer of its sides running down the page."""
    by_seeds: dict[tuple[int, ...], list[PairedComparison]] = defaultdict(list)
    for comparison in comparisons:
        if comparison.differences:
            by_seeds[comparison.contrast.seeds[: comparison.settled_at]].append(comparison)
    metrics = analysis.shown_metrics(task)

    def named(metric: str) -> Row:
        return (
            {"Difference in": analysis.tasks[task].metrics[metric].label}
            if analysis.beside(task)
            else {}
        )

    differences = {(id(c), m): c.differences_in(m) for c in comparisons for m in metrics}

    def cell(comparison: PairedComparison, metric: str, seed: int) -> Cell:
        difference = differences[id(comparison), metric].get(seed)
        digits = analysis.tasks[task].metrics[metric].digits
        return number(None if difference is None else float(difference), f"+z{digits}")

    for index, (seeds, group) in enumerate(by_seeds.items(), 1):
        name = f"differences{index if index > 1 else ''}-{task}"
        if len(seeds) <= MAX_SEED_COLUMNS:
            rows = [
                {"Comparison": _label(c), **named(m), **{f"Seed {s}": cell(c, m, s) for s in seeds}}
                for c in group
                for m in metrics
            ]
        else:
            rows = [
                {"Seed": whole(s), **named(m), **{_label(c).text: cell(c, m, s) for c in group}}
                for s in seeds
                for m in metrics
            ]
        yield Table(name, rows)


def difference_plots(analysis: Analysis, task: str) -> list[Plot]:
    measured = [each for each in analysis.comparisons_of[task] if each.differences]
    if not measured:
        return []
    metrics = {
        metric: analysis.tasks[task].metrics[metric].label
        for metric in analysis.shown_metrics(task)
    }
    caption = f"{task}: paired differences in {joined(metrics.values())}."
    caption += " Each is the first arm minus the second on one seed."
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
            ends, kind = comparison.mean_interval, "interval of the mean"
            if comparison.mean_obstacle in ("no_range", "out_of_range"):
                ends, kind = comparison.t_interval, "corrected t interval (description only)"
            ends = ends if metric == comparison.metric else None
            handles |= draw_row(axes, row, values, ends, kind)
    name_rows(panels[0], [f"{short(c.arm.label)} − {short(c.against.label)}" for c in comparisons])
    figure.suptitle(short(task))
    legend_below(figure, list(handles.items()))
