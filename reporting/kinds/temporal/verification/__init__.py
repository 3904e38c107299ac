"""What the findings of `studyctl verify` show. They change no verdict of the study."""

from collections.abc import Sequence

from .....spec.records import StudyFolder
from .....spec.records.verification import read_verification
from ....formats.elements import bullets, section, table
from ....results import TaskResults
from ....sections.environment import is_paired
from ...reporter import VerificationReport
from . import adjusted, judging, notes, tables


def verified(folder: StudyFolder, tasks: Sequence[TaskResults]) -> VerificationReport:
    stored = read_verification(folder.path, folder.study)
    if not (stored.profiles or stored.thresholds):
        return VerificationReport()
    found = VerificationReport(record={"profiles": [], "adjusted_thresholds": []})
    checked: list[judging.VerifiedProfile] = []
    for task in tasks:
        profiles = judging.judge(task, stored.profiles)
        adjustments = adjusted.judge(task, stored.thresholds)
        checked += profiles
        found.conclusions.extend(notes.findings(task, profiles))
        found.conclusions.extend(each.sentence for each in adjustments)
        elements = tables.deviations(task, profiles) + adjusted.elements(task, adjustments)
        found.elements.extend(section(task.name, elements, level=3))
        found.record["adjusted_thresholds"] += [each.record for each in adjustments]
    found.record["profiles"] = [each.record for each in checked]
    found.conclusions[:0] = notes.warnings(checked)
    failures = table("unverified", tables.failures(checked))
    found.elements[:0] = [
        *bullets(notes.legend(checked, paired=all(map(is_paired, tasks)))),
        *failures,
    ]
    return found
