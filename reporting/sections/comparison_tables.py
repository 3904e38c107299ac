"""A task's comparisons between arms as tables: the tests, then every seed's difference."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...spec.phrases import counted
from ..analysis import Analysis
from ..formats.blocks import Block, Table, folded
from ..formats.cells import (
    SIGNED,
    Cell,
    Row,
    combined,
    ends,
    flagged,
    number,
    out_of,
    signed,
    whole,
)
from ..statistics.comparisons import Comparison, Finding
from .row_parts import tally

MAX_SEEDS_IN_VIEW = 12  # longer tables of seeds are folded

_FINDINGS: dict[Finding, str] = {
    "better": "better",
    "worse": "worse",
    "no_claim": "no difference shown",
    "too_few_seeds": "needs {seeds} seeds",
    "failed_seed": "none: a seed failed",
    "undefined": "none: metric undefined",
    "partial": "none: study unfinished",
}


def comparison_blocks(analysis: Analysis, task: str) -> list[Block]:
    comparisons = analysis.comparisons_of[task]
    if not comparisons:
        return []
    planned = counted(comparisons[0].family_contrasts, "comparison")
    return [
        f"Paired differences in {analysis.metric_name}. With {planned} in the family, "
        f"a claim takes at least {comparisons[0].seeds_needed} seeds.",
        Table(f"comparisons-{task}", [_row(analysis, each) for each in comparisons]),
        *_seed_differences(analysis, task, comparisons),
    ]


def _label(comparison: Comparison) -> Cell:
    return combined("{arm} − {against}", arm=comparison.arm.label, against=comparison.against.label)


def _row(analysis: Analysis, comparison: Comparison) -> Row:
    p_value = comparison.p_value
    bounded = bool(p_value and not p_value.exact)
    finding = _FINDINGS[comparison.finding].format(seeds=comparison.seeds_needed)
    p_values = {"p": p_value.value if p_value else None, "Corrected p": comparison.adjusted_p}
    row: Row = {
        "Comparison": _label(comparison),
        "Seeds": out_of(len(comparison.differences), len(comparison.contrast.seeds)),
        f"Mean in {analysis.metric_name}" if analysis.beside else "Mean": signed(comparison.mean),
        "t interval (description only)": ends(comparison.t_interval, SIGNED),
        **{key: flagged(number(p, ".3g"), "bound", bounded, "≤ {}") for key, p in p_values.items()},
        "Finding": flagged(finding, "exploratory", comparison.exploratory, "{} (exploratory)"),
    }
    for metric in analysis.beside:
        row[f"Mean in {analysis.kind.metrics[metric]}"] = signed(comparison.mean_in(metric))
    if analysis.kind.verdicts_are_on:
        sides = {"arm": tally(comparison.arm), "against": tally(comparison.against)}
        row["Corrected verdicts"] = combined("{arm} against {against}", **sides)
    return row


def _seed_differences(
    analysis: Analysis, task: str, comparisons: Sequence[Comparison]
) -> Iterator[Block]:
    """One table for each set of seeds, with the longer of its sides running down the page."""
    by_seeds: dict[tuple[int, ...], list[Comparison]] = defaultdict(list)
    for comparison in comparisons:
        if comparison.differences:
            by_seeds[comparison.contrast.seeds].append(comparison)
    metrics = analysis.shown_metrics

    def named(metric: str) -> Row:
        return {"Difference in": analysis.kind.metrics[metric]} if analysis.beside else {}

    def cell(comparison: Comparison, metric: str, seed: int) -> Cell:
        difference = comparison.differences_in(metric).get(seed)
        return signed(None if difference is None else float(difference))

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
