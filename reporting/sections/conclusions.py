"""What can be concluded, in plain sentences."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ...spec.phrases import counted, joined, shortened
from ..analysis import Analysis
from .marks import default_thresholds, explanations, marked_sentence
from .statements import limits, statements, unshown
from .stopping import stopping_sentences
from .tuning import tuning_sentences

MAX_SENTENCES = 10  # of one sort; the tables and summary.json hold the rest
MAX_ARMS = 16

# By whether the statement on wins, and that on the mean, is exploratory.
_HALF_CONFIRMED = {
    (True, False): "that applies to the wins only: the next seeds were appended, which the test of "
    "the mean allows for and the sign test does not",
    (False, True): "that applies to the mean only: the range or the margin changed, and the sign "
    "test uses neither",
}


def conclude(analysis: Analysis) -> list[str]:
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
        *_comparisons(analysis),
        *stopping_sentences(analysis),
        *tuning_sentences(analysis),
        *_first([*_defaults(analysis)], "note"),
        *(line for task in tasks[:MAX_SENTENCES] for line in _first(task, "arm", MAX_ARMS)),
        *_rest(len(tasks) - MAX_SENTENCES, "task"),
        *_first(analysis.verification.conclusions, "finding"),
        *_first(analysis.warnings, "warning"),
        *_history(analysis),
    ]


def _comparisons(analysis: Analysis) -> Iterator[str]:
    if not analysis.comparisons:
        yield "The study plans no comparison between arms."
    for comparisons in (analysis.suite.comparisons, analysis.comparisons):
        yield from _first([*statements(analysis, comparisons)], "claim")
        yield from unshown(analysis, comparisons)
    yield from _first([*limits(analysis)], "note")


def _defaults(analysis: Analysis) -> Iterator[str]:
    tasks: dict[str, list[str]] = defaultdict(list)
    for task in analysis.started_tasks:
        if thresholds := joined(default_thresholds(analysis, task)):
            tasks[thresholds].append(task.name)
    for thresholds, names in tasks.items():
        yield f"On {joined(names)}, verdicts use a default threshold: {thresholds}."


def _first(sentences: list[str], noun: str, most: int = MAX_SENTENCES) -> list[str]:
    return [*sentences[:most], *_rest(len(sentences) - most, noun)]


def _rest(rest: int, noun: str) -> list[str]:
    where = "the report's further warnings" if noun == "warning" else "the report's tables"
    return [f"For {counted(rest, f'more {noun}')}, see {where}."] if rest > 0 else []


def _progress(analysis: Analysis) -> Iterator[str]:
    planned, completed, failed, pending = (
        analysis.counts[key] for key in ("planned", "completed", "failed", "pending")
    )
    counts = f"{completed:,} of {counted(planned, 'planned profile')} completed"
    if spared := analysis.counts.get("not_needed"):
        counts += f" ({spared:,} not needed{' so far' * bool(failed or pending)})"
    if pending:
        yield (
            f"Partial summary: {counts}, {failed:,} failed and {pending:,} pending. "
            "It names no winner."
        )
    else:
        yield f"{counts} and {failed:,} failed." if failed else f"{counts}."
    if pilots := [pilot.name for pilot in analysis.pilots if pilot.state.status == "failed"]:
        yield f"The pilot failed for {joined(pilots)}."
    if stages := [item for item, state in analysis.shared.items() if state.status == "failed"]:
        yield f"Profiles are waiting for shared work that failed: {joined(stages)}."


def _history(analysis: Analysis) -> Iterator[str]:
    yield from _earlier_failures(analysis)
    yield from analysis.folder.unconfirmed_sentences
    yield from _first([*explanations(analysis).values()], "adjusted task")
    yield from (each.sentence for each in analysis.folder.history.reproductions[-MAX_SENTENCES:])
    if amendments := analysis.folder.amendments:
        sentence = f"The study has {counted(len(amendments), 'amendment')}"
        marks = Counter((c.exploratory, c.mean_exploratory) for c in analysis.comparisons)
        if exploratory := marks.total() - marks[False, False]:
            sentence += f", leaving {counted(exploratory, 'comparison')} exploratory"
        yield " ".join(
            [f"{sentence}."]
            + [
                f"In {counted(marks[mark], 'comparison')}, {text}."
                for mark, text in _HALF_CONFIRMED.items()
                if marks[mark]
            ]
        )


def _earlier_failures(analysis: Analysis) -> Iterator[str]:
    arms, causes = Counter[str](), Counter[str]()
    for result in analysis.results:
        if failed := [each for each in result.state.earlier_attempts if each.status == "failed"]:
            arms[result.profile.arm_name] += 1
            causes.update(each.reason or "unknown" for each in failed)
    if arms:
        where = joined(f"{count:,} of {arm}" for arm, count in arms.items())
        cause = shortened(causes.most_common(1)[0][0].partition("\n")[0], 200).rstrip(".")
        yield (
            f"An earlier attempt failed for {counted(arms.total(), 'profile')} ({where}). "
            f"{'One' if len(causes) > 1 else 'The'} cause: {cause}."
        )
