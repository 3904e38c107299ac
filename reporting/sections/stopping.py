"""What the report says of a study whose seeds run `until: decided`."""

from collections import defaultdict
from collections.abc import Iterator

from ...spec.phrases import counted, joined
from ..analysis import Analysis
from ..statistics.comparisons import PairedComparison


def stopping_sentences(analysis: Analysis) -> Iterator[str]:
    """Where the comparisons ended, for the conclusions."""
    sequential = [each for each in analysis.comparisons if each.contrast.sequential]
    if settled := [each for each in sequential if each.settled_at]:
        counts = [each.settled_at or 0 for each in settled]
        span = f"{min(counts):,}" + f" to {max(counts):,}" * (min(counts) < max(counts))
        which = f"{len(settled):,} of {counted(len(sequential), 'comparison')}"
        most = max(len(each.contrast.seeds) for each in settled)
        yield (
            f"Seeds ran until decided: {'the comparison' if len(sequential) == 1 else which} "
            f"settled after {span} of at most {most:,} seeds."
        )
    spent: dict[str, list[PairedComparison]] = defaultdict(list)
    for each in sequential:
        if not each.settled_at and _has_all_seeds(each):
            spent[_advice(each)].append(each)
    for advice, group in spent.items():
        yield f"All seeds ran without settling {_names(group)}. {advice}"
    if halted := [each for each in sequential if each.finding == "failed_seed"]:
        yield (
            f"A failed seed halts {_names(halted)}, since no seed may be skipped. "
            "`studyctl run --retry-failed` goes on from it."
        )
    if cut := [each for each in analysis.suite.comparisons if _is_cut_short(analysis, each)]:
        yield (
            "A comparison over tasks reads only the seeds that all its tasks needed, which left "
            f"{_names(cut)} unsettled."
        )


def stopping_method(analysis: Analysis) -> Iterator[str]:
    """How to read the figures of a study that stops early."""
    if not analysis.folder.study.stops_early:
        return
    yield (
        "A comparison that may stop early ends at the first seeds that settle it, in their "
        "declared order. Its wins are tested by a betting interval, not the sign test."
    )
    yield (
        "An arm's own figures use the seeds that its comparisons needed. Any that ran beyond "
        "those are left out, so the report does not depend on how many ran at once. Stopping at a "
        "clear result tends to overstate a difference: the betting intervals allow for that, while "
        "means, t intervals and bootstrap intervals do not."
    )
    if analysis.reporter.has_verdicts:
        yield "A family's size counts every profile that could have run, needed or not."


def _advice(comparison: PairedComparison) -> str:
    more = "Raising `count` goes on from there, and keeps the error rate."
    if comparison.design.margin and comparison.design.width:
        return more
    equal = "equal arms settle only with a range and `families.margin`."
    if any(comparison.differences.values()):
        return f"{more} But {equal}"
    return f"The arms tied on every seed, so more would hardly help: {equal}"


def _has_all_seeds(comparison: PairedComparison) -> bool:
    return len(comparison.differences) == len(comparison.contrast.seeds)


def _is_cut_short(analysis: Analysis, comparison: PairedComparison) -> bool:
    is_open = comparison.contrast.sequential and not comparison.settled_at
    is_tested = comparison.p_value is not None and not analysis.counts["pending"]
    return is_open and is_tested and not _has_all_seeds(comparison)


def _names(comparisons: list[PairedComparison]) -> str:
    return joined(
        (
            f"{each.arm.label} against {each.against.label}"
            + ("" if each.task.parts else f" on {each.task.name}")
            for each in comparisons
        ),
        4,
    )
