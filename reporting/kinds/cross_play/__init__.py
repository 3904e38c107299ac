"""How agents from different seeds do together, in every kind that `studyctl verify` takes."""

from collections.abc import Sequence

from ....spec.records import StudyFolder
from ....spec.records.verification import Verification, read_verification
from ...formats.elements import Element, bullets, section
from ...results import TaskResults
from ..reporter import VerificationReport
from . import figure, showing
from .gaps import gaps
from .teams import crossed_arms

MAX_PLOTTED_TASKS = 12


class CrossPlayReport:
    """Gathers a study's cross-play, task by task."""

    def __init__(self, stored: Verification) -> None:
        self._stored, self._tasks = stored, 0
        self.records: list[dict[str, object]] = []

    def add(self, task: TaskResults) -> tuple[list[str], list[Element]]:
        """The task's conclusions, and its tables and figure."""
        if not (arms := list(crossed_arms(task, self._stored))):
            return [], []
        self.records += [arm.record for arm in arms]
        self._tasks += 1
        plots = figure.matrices(arms) if self._tasks <= MAX_PLOTTED_TASKS else []
        return [showing.conclusion(arms)], [*showing.tables(arms), *plots]

    @property
    def legend(self) -> list[str]:
        return [showing.LEGEND] if self.records else []


def verified(folder: StudyFolder, tasks: Sequence[TaskResults]) -> VerificationReport:
    """The whole verification of a kind that has nothing but cross-play."""
    stored = read_verification(folder.path, folder.study)
    if not stored.profiles:
        return VerificationReport()
    crossed, (conclusions, elements) = CrossPlayReport(stored), gaps(tasks, stored)
    for task in tasks:
        sentences, shown = crossed.add(task)
        conclusions += sentences
        elements += section(task.name, shown, level=3)
    elements[:0] = bullets(crossed.legend)
    return VerificationReport(conclusions, elements, {"cross_play": crossed.records})
