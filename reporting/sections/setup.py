"""What was run: each task's environment and criteria, its settings, and how its arms differ."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ...spec.files import read_if_whole
from ...spec.phrases import counted, joined, listed, shortened
from ...spec.records.paths import StudyPaths
from ..analysis import Analysis
from ..formats.cells import MAX_CHARACTERS, Row, optional
from ..formats.elements import Element, Heading, folded, table
from ..results import ArmResults, TaskResults
from ..settings import active_settings, as_text

MAX_TASKS_IN_VIEW = 3  # with more, each task's settings are folded


def setup_elements(analysis: Analysis) -> Iterator[Element]:
    tasks, manifest = analysis.tasks, analysis.folder.study.manifest
    for name, task in tasks.items():
        if len(tasks) > 1:
            yield Heading(3, name)
        yield from analysis.reporter.setup(task, manifest.tasks[name])
        changes, settings = _arms_and_settings(analysis, task)
        yield from changes
        yield from folded("Settings", settings) if len(tasks) > MAX_TASKS_IN_VIEW else settings
    yield from _software(analysis)


def _arms_and_settings(
    analysis: Analysis, task: TaskResults
) -> tuple[list[Element], list[Element]]:
    """A table of what each arm changes from the main control, and one of that arm's settings."""
    kind = analysis.folder.study.kind
    controls = Counter(control.id for control in task.controls.values())
    reference = task.arms[max(task.arms, key=controls.__getitem__)]
    base = active_settings(kind, reference)

    several = len(task.arms) > 1
    seeds_title = "Seeds needed" if analysis.folder.study.stops_early else "Planned seeds"

    def row(arm: ArmResults) -> Row:
        found: Row = {
            "Arm": arm.label + " (control)" * (arm.id in controls),
            seeds_title: _seeds(list(arm.by_seed)),
        }
        if steps := listed(f"{r.profile.steps:,}" for r in arm.by_seed.values() if r.profile.steps):
            found["Training steps"] = steps
        if several:
            changes = _changes(base, active_settings(kind, arm)) or "nothing"
            found[f"Differs from {reference.label} in"] = optional(
                None if arm is reference else changes
            )
        return found

    note = f"The settings of {reference.label}, with defaults filled in."
    note += " The other arms share those that they do not change." * several
    return (
        table(f"changes-{task.name}", map(row, task.arms.values())),
        table(f"settings-{task.name}", _groups(base, analysis.reporter.described_settings), note),
    )


def _seeds(seeds: Sequence[int]) -> str:
    if len(seeds) > 3 and list(seeds) == list(range(seeds[0], seeds[0] + len(seeds))):
        return f"{seeds[0]} to {seeds[-1]}"
    return listed(seeds, 8)


def _value(value: Any) -> str:
    return shortened(as_text(value), MAX_CHARACTERS)


def _changes(base: dict[str, Any], own: dict[str, Any]) -> str:
    parts = [
        f"{key} = {_value(value)}" + (f" (from {_value(base[key])})" if key in base else "")
        for key, value in own.items()
        if key not in base or as_text(value) != as_text(base[key])
    ]
    if unused := joined((key for key in base if key not in own), 30):
        parts.append(f"no {unused}")
    return "; ".join(parts)


def _groups(settings: dict[str, Any], described: Sequence[str]) -> Iterator[Row]:
    groups: dict[str, list[str]] = defaultdict(list)
    for key, value in settings.items():
        group, _, name = key.partition(".")
        if group == "learner" and not name:
            name = "name"
        if group not in described:
            groups[group if name else "general"].append(f"{name or key} = {_value(value)}")
    for group, values in groups.items():
        yield {"Group": group, "Settings": "; ".join(values)}


def _software(analysis: Analysis) -> Iterator[str]:
    first = next((result for result in analysis.results if result.judgement), None)
    if first is None:
        return
    metadata = read_if_whole(StudyPaths(analysis.folder.path).item(first.profile.id).metadata) or {}
    packages, platform = metadata.get("packages"), metadata.get("platform")
    if isinstance(packages, dict) and platform:
        names = ("studyctl", "python", *analysis.reporter.packages)
        versions = joined(f"{name} {packages[name]}" for name in names if name in packages)
        if (device := metadata.get("device", "cpu")) != "cpu":
            platform = f"{platform} and its {device}"
        yield (
            f"The first profile ran on {platform}, with {versions}. Its metadata.json gives the "
            f"versions of {counted(len(packages), 'package')}."
        )
