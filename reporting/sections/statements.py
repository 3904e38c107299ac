"""The sentences on comparisons: who wins on most seeds, whose mean is higher, and what is open."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...spec.phrases import counted, joined
from ...spec.planning.bounds import Interval, smallest_p_value
from ...spec.planning.designs import pooling_sentences
from ..analysis import Analysis
from ..formats.cells import ends, number, telling
from ..formats.elements import Claim
from ..results import ArmResults, TaskResults
from ..statistics.comparisons import PairedComparison
from .marks import mark_of
from .tables import tally

_SIGNED = "+z.3g"


def statements(analysis: Analysis, comparisons: Sequence[PairedComparison]) -> Iterator[str]:
    """A sentence for each statement that is shown."""
    for comparison in comparisons:
        if comparison.mean_finding != "undecided":
            yield _on_mean(analysis, comparison)
        if comparison.ranking:
            yield _on_wins(analysis, comparison)


def _on_wins(analysis: Analysis, comparison: PairedComparison) -> str:
    assert comparison.ranking and comparison.win_interval
    winner, loser = comparison.ranking
    wins, share = comparison.wins, comparison.win_interval
    share = share if winner is comparison.arm else (1 - share[1], 1 - share[0])
    verb = "appears to win" if comparison.exploratory else "wins"
    direction = "lower" if comparison.design.measure.lower_is_better else "higher"
    if comparison.mean_interval is None:
        spread = f"t interval {_interval(comparison, winner, comparison.t_interval)}, "
        spread += "description only"
    else:
        spread = f"interval {_interval(comparison, winner, comparison.mean_interval)}"
        spread += ", so the mean is undecided" if comparison.mean_finding == "undecided" else ""
    return Claim(
        f"{_opening(comparison, comparison.exploratory)}, {_named(analysis, comparison, winner)} "
        f"{verb} on most seeds against {_named(analysis, comparison, loser)}"
        f"{', ties aside' if wins.tied else ''}:",
        f"its {comparison.task.metric.label} is {direction} "
        f"on {max(wins.won, wins.lost):,} of {counted(sum(wins), 'seed')}"
        f"{f', with {wins.tied:,} tied' if wins.tied else ''} "
        f"(corrected p {'=' if comparison.p_value_exact else '≤'} {comparison.adjusted_p:.2g}; "
        f"share of wins {ends(share, '.2f', [0.5]).text}). "
        f"The mean difference is {_lead(comparison, winner, comparison.metric)} ({spread}). "
        f"{_context(analysis, comparison, winner, loser)}",
    )


def _on_mean(analysis: Analysis, comparison: PairedComparison) -> str:
    assert comparison.mean_interval
    first, second = comparison.mean_ranking or (comparison.arm, comparison.against)
    margin, wins = comparison.design.margin, comparison.wins
    verb = "appears" if comparison.mean_exploratory else "is"
    direction = "lower" if comparison.design.measure.lower_is_better else "higher"
    relation = f"{direction} than that of {_named(analysis, comparison, second)}"
    if comparison.mean_finding == "equivalent":
        relation = f"the same as that of {_named(analysis, comparison, second)} within ±{margin:g}"
    elif margin and max(map(abs, comparison.mean_interval)) <= margin:
        relation += f", though by less than the margin of {margin:g}"
    headline = (
        f"{_opening(comparison, comparison.mean_exploratory)}, the mean "
        f"{comparison.task.metric.label} of {_named(analysis, comparison, first)} {verb} "
        f"{relation}:"
    )
    evidence = (
        f"the difference is {_lead(comparison, first, comparison.metric)} over "
        f"{counted(sum(wins), 'seed')} "
        f"(interval {_interval(comparison, first, comparison.mean_interval)})."
    )
    if comparison.ranking:  # the sentence on wins follows, with the rest
        return Claim(headline, evidence)
    context = _context(analysis, comparison, first, second)
    return Claim(headline, f"{evidence} Neither is shown to win on most seeds. {context}")


def _place(comparison: PairedComparison) -> str:
    tasks = comparison.design.tasks
    return f"on {tasks[0]}" if len(tasks) == 1 else f"over {len(tasks)} tasks ({joined(tasks, 5)})"


def _opening(comparison: PairedComparison, exploratory: bool) -> str:
    place = _place(comparison)
    if exploratory:
        return f"Exploratory, to be confirmed on fresh seeds: {place}"
    return place[0].upper() + place[1:]


def _named(analysis: Analysis, comparison: PairedComparison, arm: ArmResults) -> str:
    """The arm's label, and whether it is shown to break a threshold that its metric ignores."""
    subject, task = analysis.reporter.threshold_name, comparison.task
    refuted = {
        t.name: t.arms[arm.id].verdicts("corrected")["refuted"] for t in task.parts or [task]
    }
    if not subject or not any(refuted.values()):
        return arm.label
    where = joined(name for name, count in refuted.items() if count)
    if not task.parts:
        where = f"{refuted[task.name]:,} of {counted(len(arm.judgements), 'seed')}"
    adjusted = ", as adjusted," if any(name in analysis.adjusted for name in refuted) else ""
    return f"{arm.label} (which breaks {subject}{adjusted} on {where})"


def _lead(comparison: PairedComparison, side: ArmResults, metric: str) -> str:
    mean = comparison.mean_in(metric)
    return _signed(mean and (mean if side is comparison.arm else -mean))


def _signed(value: float | None, bounds: Sequence[float] = ()) -> str:
    spec = "+,.0f" if value and 999 < abs(value) < 1e9 else _SIGNED
    return number(value, telling(spec, [value or 0], bounds)).text


def _interval(comparison: PairedComparison, side: ArmResults, interval: Interval | None) -> str:
    assert interval
    low, high = interval if side is comparison.arm else (-interval[1], -interval[0])
    return f"[{_signed(low, comparison.mean_bounds)}, {_signed(high, comparison.mean_bounds)}]"


def _context(analysis: Analysis, comparison: PairedComparison, *sides: ArmResults) -> str:
    """What no statement stands without: the worst seeds, and what the metric leaves out."""
    task, digits = comparison.task, f"z{comparison.task.metric.digits}"
    worst = (f"{number(comparison.worst(side), digits).text} for {side.label}" for side in sides)
    text = f"The worst seed gives {' and '.join(worst)}."
    arms = (part.arms[side.id] for part in task.parts or [task] for side in sides)
    if greedy := joined(arm.label for arm in arms if arm.is_greedy):
        text += f" Evaluation took greedy actions for {greedy}."
    if task.parts:
        return text
    for metric in analysis.beside(task.name):
        lead = _lead(comparison, sides[0], metric)
        text += f" The {task.metrics[metric].label} of {sides[0].label} differs by {lead}."
    if subject := analysis.reporter.threshold_name:
        level = mark_of(analysis, task.name) or "corrected"
        verdicts = "; ".join(f"{tally(side).text} for {side.label}" for side in sides)
        text += f" {level.capitalize()} verdicts on {subject}: {verdicts}."
    return text


def _name(analysis: Analysis, comparison: PairedComparison) -> str:
    sides = (_named(analysis, comparison, side) for side in (comparison.arm, comparison.against))
    return f"{' against '.join(sides)} {_place(comparison)}"


def unshown(analysis: Analysis, comparisons: Sequence[PairedComparison]) -> Iterator[str]:
    """Sentences on the comparisons that have no statement, and on why."""
    by_finding: dict[str, list[PairedComparison]] = defaultdict(list)
    for comparison in comparisons:
        if comparison.mean_finding == "undecided":
            by_finding[comparison.finding].append(comparison)

    def which(group: list[PairedComparison]) -> str:
        over = " over tasks" if group[0].task.parts else ""
        if len(group) == len(comparisons) > 1:
            return f"any of the {len(group)} comparisons{over}"
        if len(group) <= 2:
            return joined(_name(analysis, each) for each in group)
        return f"{len(group)} comparisons ({joined((_name(analysis, c) for c in group), 4)})"

    def labels(group: list[PairedComparison]) -> str:
        return joined(each.task.metric.label for each in group)

    if unclear := by_finding["no_claim"]:
        task = unclear[0].task
        beside = () if task.parts else analysis.beside(task.name)
        untested = joined(task.metrics[metric].label for metric in beside)
        yield (
            f"No difference in {labels(unclear)} is shown for {which(unclear)}"
            f"{untested and f'; {untested} are not tested'}. "
            "That does not show that the arms are equal."
        )
    if few := by_finding["too_few_seeds"]:
        most = max((each.contrast for each in few), key=lambda contrast: len(contrast.seeds))
        least = smallest_p_value(len(most.seeds), most.sequential)
        yield (
            f"No winner can be named for {which(few)}: with {counted(len(most.seeds), 'seed')}, "
            f"the test cannot go below p = {least:.3g} before correction. "
            f"A claim would need {_seeds_needed(few)}."
        )
    if failed := by_finding["failed_seed"]:
        yield f"No winner is named for {which(failed)}, because a seed failed."
    if undefined := by_finding["undefined"]:
        yield (
            f"No winner is named for {which(undefined)}, because the {labels(undefined)} "
            "is undefined on a seed."
        )


def _seeds_needed(comparisons: list[PairedComparison]) -> str:
    tasks: dict[int, list[str]] = defaultdict(list)
    for comparison in comparisons:
        tasks[comparison.design.seeds_needed].append(comparison.task.name)
    if len(tasks) == 1:
        return f"at least {next(iter(tasks))} seeds"
    return "at least " + ", and ".join(f"{n} seeds on {joined(tasks[n])}" for n in sorted(tasks))


def limits(analysis: Analysis) -> Iterator[str]:
    """Sentences on missing and broken ranges, and on pooled blocks."""
    compared = [task for task in analysis.started_tasks if analysis.comparisons_of[task.name]]
    if unbounded := [task for task in compared if not task.measure.range]:
        also = ", and any that stop early or are over tasks"
        also *= bool(analysis.suite.labels) or analysis.folder.study.stops_early
        left_out = ", so statements over tasks leave it out" if analysis.suite.labels else ""
        yield (
            f"On {joined(task.name for task in unbounded)}, the mean is not tested: the "
            f"compared metric has no known range{left_out}. "
            "A task's `range` declares one. Added now that results exist, it makes the statement "
            f"on the mean exploratory{also}."
        )
    yield from (_out_of_range(task) for task in compared if task.outliers)
    pooled = (each for each in analysis.comparisons if each.design.blocks)
    yield from pooling_sentences([(_name(analysis, each), each.design) for each in pooled])


def _out_of_range(task: TaskResults) -> str:
    assert task.measure.range
    (first, value), *others = task.outliers
    return (
        f"On {task.name}, the mean is not tested, because the range "
        f"{ends(task.measure.range, '.12g').text} does not hold: the {task.metric.label} of "
        f"{first.name} is {value:.12g}"
        f"{f', and lies outside it for {len(others):,} more' if others else ''}. "
        "Declare a range that no run can leave, and confirm on fresh seeds."
    )
