"""Marks on the verdicts of a task whose error rate is no longer controlled."""

from collections.abc import Iterable
from dataclasses import replace

from matplotlib.figure import Figure

from ...spec.phrases import listed
from ..analysis import Analysis
from ..formats.blocks import Block, Folded, Heading, Table
from ..formats.plots import Plot


def standing(analysis: Analysis, task: str) -> str | None:
    """`adjusted` after a change of thresholds, `exploratory` if a result is in doubt, or None."""
    if task in analysis.folder.adjusted:
        return "adjusted"
    return "exploratory" if task in analysis.folder.exploratory_tasks else None


def explanations(analysis: Analysis) -> dict[str, str]:
    """A sentence for each task with adjusted verdicts."""
    return {
        task: f"Verdicts on {task} are adjusted, so their error rate is not controlled: after "
        f"results existed, the manifest changed {listed(changes)}."
        for task, changes in analysis.folder.adjusted.items()
        if analysis.tasks[task].started_arms
    }


def marked_sections(analysis: Analysis, blocks: Iterable[Block]) -> list[Block]:
    """Blocks that stand under the headings of their tasks."""
    task, found, sentences = "", [], explanations(analysis)
    for block in blocks:
        task = block.text if isinstance(block, Heading) else task
        found.append(marked(analysis, task, block))
        if isinstance(block, Heading) and task in sentences:
            found.append(sentences[task])
    return found


def marked_sentence(analysis: Analysis, task: str, sentence: str) -> str:
    mark = standing(analysis, task)
    return f"{sentence} These verdicts are {mark}." if mark else sentence


def marked(analysis: Analysis, task: str, block: Block) -> Block:
    """Each table and plot carries the mark, since an export takes it away from the text."""
    if (mark := standing(analysis, task)) is None:
        return block
    match block:
        case Table(name, rows):
            return Table(name, [row | {"Verdicts are": mark} for row in rows])
        case Folded(title, blocks):
            return Folded(title, [marked(analysis, task, each) for each in blocks])
        case Plot():

            def draw(figure: Figure) -> None:
                block.draw(figure)
                title = f"{figure.get_suptitle()}\nVerdicts are {mark}".strip()
                figure.suptitle(title, fontsize="medium")

            return replace(block, draw=draw)
    return block
