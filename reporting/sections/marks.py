"""Marks on the results of a task whose error rate is no longer controlled."""

from collections.abc import Iterable
from dataclasses import replace

from matplotlib.figure import Figure

from ...spec.phrases import listed
from ..analysis import Analysis
from ..formats.elements import Element, Folded, Heading, Table
from ..formats.plots import Plot
from ..results import TaskResults


def mark_of(analysis: Analysis, task: str) -> str | None:
    """`adjusted` after a change of thresholds, `exploratory` if a result is in doubt, or None."""
    if task in analysis.adjusted:
        return "adjusted"
    return "exploratory" if task in analysis.folder.exploratory_tasks else None


def default_thresholds(analysis: Analysis, task: TaskResults) -> list[str]:
    """The task's thresholds that the manifest does not set, each as a phrase."""
    declared = analysis.folder.study.manifest.tasks[task.name]
    return analysis.reporter.default_thresholds(task, declared)


def explanations(analysis: Analysis) -> dict[str, str]:
    """A sentence for each task with adjusted verdicts."""
    return {
        task: f"Verdicts on {task} are adjusted, so their error rate is not controlled: after "
        f"results existed, the manifest changed {listed(changes)}."
        for task, changes in analysis.adjusted.items()
        if analysis.tasks[task].started_arms
    }


def marked_sections(analysis: Analysis, elements: Iterable[Element]) -> list[Element]:
    """The elements, each marked for the task whose heading it stands under."""
    task, found, sentences = "", [], explanations(analysis)
    for element in elements:
        task = element.text if isinstance(element, Heading) else task
        found.append(marked(analysis, task, element))
        if isinstance(element, Heading) and task in sentences:
            found.append(sentences[task])
    return found


def marked_sentence(analysis: Analysis, task: str, sentence: str) -> str:
    mark = mark_of(analysis, task)
    return f"{sentence} These {_subject(analysis)} are {mark}." if mark else sentence


def _subject(analysis: Analysis) -> str:
    return "verdicts" if analysis.reporter.has_verdicts else "results"


def marked(analysis: Analysis, task: str, element: Element) -> Element:
    """The table or plot with its task's mark, which it must carry when it is exported alone."""
    if (mark := mark_of(analysis, task)) is None:
        return element
    label = f"{_subject(analysis).capitalize()} are"
    match element:
        case Table(_, rows):
            return replace(element, rows=[row | {label: mark} for row in rows])
        case Folded(title, elements):
            return Folded(title, [marked(analysis, task, each) for each in elements])
        case Plot():

            def draw(figure: Figure) -> None:
                element.draw(figure)
                title = f"{figure.get_suptitle()}\n{label} {mark}".strip()
                figure.suptitle(title, fontsize="medium")

            return replace(element, draw=draw)
    return element
