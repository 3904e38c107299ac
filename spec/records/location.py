"""Which manifest a study's folder belongs to, after either may have been moved or renamed."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from ..inputs import file_digest
from ..loading import load_study, output_of
from ..phrases import one_line
from ..study import Study
from . import read_study
from .design_changes import compare_designs
from .paths import STUDY_FILE, StudyPaths

_DEFAULT_PARENT = Path("exports")


def manifest_of(study: Study, folder: Path) -> Path | None:
    """A stored study's manifest: in the project around the folder, or else where it was."""
    for base in dict.fromkeys((*_bases_near(study, folder.resolve()), study.base)):
        if study.file_name:
            found = filter(os.path.isfile, [base / study.file_name])
        else:
            files = sorted((*base.glob("*.yaml"), *base.glob("*.yml")))
            found = (file for file in files if _writes_to(file, study.output))
        if manifest := next(found, None):
            return manifest
    return None


def base_of(study: Study, folder: Path) -> Path:
    """Where a stored study's modules and input files are now."""
    manifest = manifest_of(study, folder)
    return manifest.parent if manifest else study.base


def _bases_near(study: Study, folder: Path) -> Iterator[Path]:
    """Where the manifest's folder is if it moved together with the study's."""
    if was := study.folder or (study.output if study.output.is_absolute() else None):
        yield Path(os.path.normpath(folder / os.path.relpath(study.base, was)))
    elif len(study.output.parts) < len(folder.parts):  # from a working directory that is unknown
        working = Path(*folder.parts[: len(folder.parts) - len(study.output.parts)])
        for start in range(len(study.base.parts), 0, -1):
            yield working.joinpath(*study.base.parts[start:])


def _writes_to(manifest: Path, output: Path) -> bool:
    with suppress(InputError):
        return output_of(manifest) == output
    return False


def still_owns(manifest: Path, study: Study) -> bool:
    """Whether a stored study's manifest has not been given another output since it ran."""
    try:
        output = output_of(manifest)
    except InputError:  # it is being edited
        return True
    return study.output in (output, folder_of(manifest, output))


def folder_of(manifest: Path, output: Path) -> Path:
    """A manifest's output folder. The default is named after the file, and outlasts a new name."""
    if output != _DEFAULT_PARENT / output.name or os.path.lexists(output):
        return output
    for folder in sorted(record.parent for record in _DEFAULT_PARENT.glob(f"*/{STUDY_FILE}")):
        with suppress(InputError, OSError):
            if _is_renamed(read_study(StudyPaths(folder))[0], folder, manifest):
                return folder
    return output


def _is_renamed(study: Study, folder: Path, manifest: Path) -> bool:
    """Whether `manifest` is this stored study's own, under a new name.

    A folder that was itself renamed has been put aside, and is not taken up again.
    """
    if study.output != folder or study.manifest.name or study.manifest.output:
        return False
    owner = manifest_of(study, folder)
    is_same = owner.samefile(manifest) if owner else not _edits(study, manifest)
    if not is_same:
        return False
    declared = load_study(manifest).manifest
    return not (declared.name or declared.output)


def manifest_notice(study: Study, folder: Path, manifest: Path | None = None) -> str | None:
    """A sentence on how the manifest has changed since the study ran, or None if it has not."""
    manifest = manifest or manifest_of(study, folder)
    if manifest is None:
        return None
    try:
        edits = "; ".join(edit[0].lower() + edit[1:] for edit in _edits(study, manifest))
    except (InputError, OSError):
        edits = "`studyctl validate` does not accept it now"
    if not edits:
        return None
    return one_line(
        f"{manifest.name} has changed since the last run, and this is the study as it ran: {edits}."
    )


def _edits(study: Study, manifest: Path) -> list[str]:
    if file_digest(manifest) == study.file_digest:
        return []
    now = load_study(manifest)
    if now.kind != study.kind:
        return [f"Changed kind from {study.kind} to {now.kind}"]
    if now.declaration == study.declaration:
        return []  # though a later release may fill in other defaults
    unpinned = replace(study, arms=tuple(replace(arm, pins={}) for arm in study.arms))
    return [action for _, action, _ in compare_designs(unpinned, now)[0]]
