"""What can be concluded, in plain sentences."""

from collections import defaultdict
from collections.abc import Iterator

from ...spec.phrases import counted, joined
from ..analysis import Analysis
from ..formats.cells import number
from ..statistics.comparisons import PairedComparison
from .marks import explanations, mark_of, marked_sentence
from .tables import tally

MAX_SENTENCES = 10  # of one sort; the tables and summary.json hold the rest
MAX_ARMS = 16


def conclude(analysis: Analysis) -> list[str]:
    claims = [_claim(c, analysis) for c in analysis.comparisons if c.ranking]
    partial = analysis.counts["pending"] > 0
    tasks = [
        [
            marked_sentence(analysis, task.name, s)
            for s in analysis.reporter.conclusions(task, partial)
        ]
        for task in analysis.started_tasks
    ]
    return [
        *_progress(analysis),
        *_first(analysis.folder.left_out_sentences, "note"),
        *filter(None, [analysis.manifest_notice]),
        *_first(claims, "claim"),
        *_unclaimed(analysis),
        *(line for task in tasks[:MAX_SENTENCES] for line in _first(task, "arm", MAX_ARMS)),
        *_rest(len(tasks) - MAX_SENTENCES, "task"),
        *_first(analysis.verification.conclusions, "finding"),
        *_first(analysis.warnings, "warning"),
        *_history(analysis),
    ]


def _first(sentences: list[str], noun: str, most: int = MAX_SENTENCES) -> list[str]:
    return [*sentences[:most], *_rest(len(sentences) - most, noun)]


def _rest(rest: int, noun: str) -> list[str]:
    return [f"The full report has {counted(rest, f'more {noun}')}."] if rest > 0 else []


def _progress(analysis: Analysis) -> Iterator[str]:
    planned, completed, failed, pending = (
        analysis.counts[key] for key in ("planned", "completed", "failed", "pending")
    )
    counts = f"{completed} of {counted(planned, 'planned profile')} completed"
    if pending:
        yield (
            f"Partial summary: {counts}, {failed} failed and {pending} pending. It names no winner."
        )
    else:
        yield f"{counts} and {failed} failed." if failed else f"{counts}."
    if pilots := [pilot.name for pilot in analysis.pilots if pilot.state.status == "failed"]:
        yield f"The pilot failed for {joined(pilots)}."
    if stages := [item for item, state in analysis.shared.items() if state.status == "failed"]:
        yield f"Profiles are waiting for shared work that failed: {joined(stages)}."


def _claim(comparison: PairedComparison, analysis: Analysis) -> str:
    assert comparison.ranking and comparison.mean and comparison.p_value
    winner, loser = comparison.ranking
    results = analysis.tasks[comparison.contrast.task]
    lower = results.measure.lower_is_better
    sign = 1 if (comparison.finding == "better") != lower else -1
    wins = sum(sign * difference > 0 for difference in comparison.differences.values())
    evidence = (
        f"its {results.metric.label} is {'lower' if lower else 'higher'} by "
        f"{abs(comparison.mean):.3g} on average, and on {wins} of "
        f"{counted(len(comparison.differences), 'seed')} "
        f"(corrected p {'=' if comparison.p_value.exact else '≤'} {comparison.adjusted_p:.2g})."
    )
    for metric in analysis.beside(results.name):
        mean = comparison.mean_in(metric)
        lead = number(mean and (mean if winner is comparison.arm else -mean), "+z.3g")
        evidence += f" Its {results.metrics[metric].label} differs by {lead.text}."
    if subject := analysis.reporter.threshold_name:
        level = mark_of(analysis, comparison.contrast.task) or "corrected"
        evidence += (
            f" {level.capitalize()} verdicts on {subject}: "
            f"{tally(winner).text} for {winner.label}; {tally(loser).text} for {loser.label}."
        )
    task = comparison.contrast.task
    if comparison.exploratory:
        return (
            f"Exploratory, to be confirmed on fresh seeds: on {task}, {winner.label} appears "
            f"better than {loser.label}; {evidence}"
        )
    return f"On {task}, {winner.label} is better than {loser.label}: {evidence}"


def _unclaimed(analysis: Analysis) -> Iterator[str]:
    if not analysis.comparisons:
        yield "The study plans no comparison between arms."
    by_finding: dict[str, list[PairedComparison]] = defaultdict(list)
    for comparison in analysis.comparisons:
        by_finding[comparison.finding].append(comparison)

    def which(comparisons: list[PairedComparison]) -> str:
        tasks = joined(comparison.contrast.task for comparison in comparisons)
        if len(comparisons) == len(analysis.comparisons) > 1:
            return f"any of the {len(comparisons)} comparisons"
        if len(comparisons) <= 2:
            return joined(
                f"{c.arm.label} against {c.against.label} on {c.contrast.task}" for c in comparisons
            )
        return f"{len(comparisons)} comparisons on {tasks}"

    def labels(comparisons: list[PairedComparison]) -> str:
        return joined(analysis.tasks[each.contrast.task].metric.label for each in comparisons)

    if unclear := by_finding["no_claim"]:
        task = analysis.tasks[unclear[0].contrast.task]
        untested = joined(task.metrics[metric].label for metric in analysis.beside(task.name))
        yield (
            f"No difference in {labels(unclear)} is shown for {which(unclear)}"
            f"{untested and f'; {untested} are not tested'}. "
            "That does not show that the arms are equal."
        )
    if few := by_finding["too_few_seeds"]:
        most = max(len(comparison.contrast.seeds) for comparison in few)
        yield (
            f"No winner can be named for {which(few)}: with {counted(most, 'seed')}, the exact "
            f"test cannot go below p = {2.0 ** (1 - most):.3g} before correction. "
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
        tasks[comparison.seeds_needed].append(comparison.contrast.task)
    if len(tasks) == 1:
        return f"at least {comparisons[0].seeds_needed} seeds"
    return "at least " + ", and ".join(f"{n} seeds on {joined(tasks[n])}" for n in sorted(tasks))


def _history(analysis: Analysis) -> Iterator[str]:
    retried = sum(
        any(attempt.status == "failed" for attempt in result.state.earlier_attempts)
        for result in analysis.results
    )
    if retried:
        yield f"An earlier attempt failed for {counted(retried, 'profile')}."
    yield from analysis.folder.unconfirmed_sentences
    yield from _first([*explanations(analysis).values()], "adjusted task")
    yield from (each.sentence for each in analysis.folder.history.reproductions[-MAX_SENTENCES:])
    if amendments := analysis.folder.amendments:
        sentence = f"The study has {counted(len(amendments), 'amendment')}"
        if exploratory := sum(comparison.exploratory for comparison in analysis.comparisons):
            sentence += f", leaving {counted(exploratory, 'comparison')} exploratory"
        yield f"{sentence}."
