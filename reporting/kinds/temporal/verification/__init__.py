"""What the findings of `studyctl verify` show. They change no verdict of the study."""

from collections.abc import Sequence

from .....spec.records import StudyFolder
from .....spec.records.verification import read_verification
from ....formats.elements import bullets, section
from ....results import TaskResults
from ....sections.environment import is_paired
from ...cross_play import CrossPlayReport, gaps
from ...reporter import VerificationReport
from . import adjusted, judging, notes, tables


def verified(folder: StudyFolder, tasks: Sequence[TaskResults]) -> VerificationReport:
    stored = read_verification(folder.path, folder.study)
    if not (stored.profiles or stored.thresholds):
        return VerificationReport()
    crossed = CrossPlayReport(stored)
    record = {"profiles": [], "adjusted_thresholds": [], "cross_play": crossed.records}
    found = VerificationReport(record=record)
    checked: list[judging.VerifiedProfile] = []
    for task in tasks:
        profiles = judging.judge(task, stored.profiles)
        adjustments = adjusted.judge(task, stored.thresholds)
        checked += profiles
        sentences, teams = crossed.add(task)
        found.conclusions.extend([*notes.findings(task, profiles), *sentences])
        found.conclusions.extend(each.sentence for each in adjustments)
        elements = tables.deviations(task, profiles) + teams + adjusted.elements(task, adjustments)
        found.elements.extend(section(task.name, elements, level=3))
        found.record["adjusted_thresholds"] += [each.record for each in adjustments]
    found.record["profiles"] = [each.record for each in checked]
    warnings, failures = gaps(tasks, stored)
    found.conclusions[:0] = [*warnings, *notes.warnings(checked)]
    legend = notes.legend(checked, paired=all(map(is_paired, tasks)))
    found.elements[:0] = [
        *bullets([*legend, *notes.sibling_legend(checked), *crossed.legend]),
        *failures,
    ]
    return found
