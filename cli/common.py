"""Finds the study that a command's argument, or the lack of one, stands for."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..spec.errors import InputError
from ..spec.loading import output_of
from ..spec.parsing.document import MAX_BYTES
from ..spec.phrases import one_line
from ..spec.records.paths import STUDY_FILE, StudyPaths

if TYPE_CHECKING:
    from ..spec.records import StudyFolder

Folder = Annotated[
    Path | None, typer.Argument(metavar="[DIR]", help="A study's folder, or its manifest.")
]
Base = Annotated[
    Path | None, typer.Option(help="The folder of the manifest's modules, if it has moved.")
]


def find_manifest(argument: Path | None) -> Path:
    """A file as it is, or the one manifest in a folder, by default the working directory."""
    if argument is not None and not os.path.isdir(argument):  # noqa: PTH112 (this never raises)
        return argument
    folder = argument or Path()
    return _only(_manifests_in(folder), folder)


def find_folder(argument: Path | None) -> Path:
    """A study's output folder, for which its manifest may stand."""
    if manifest := named_manifest(argument):
        from ..spec.records.location import folder_of

        return folder_of(manifest, output_of(manifest))
    if argument is not None:
        if not os.path.exists(argument):  # noqa: PTH110
            raise InputError(f"There is no study folder or manifest at {one_line(str(argument))}.")
        return argument if argument.is_dir() else argument.parent
    here = Path()
    if (here / STUDY_FILE).is_file():
        return here
    records = (*here.glob(f"*/{STUDY_FILE}"), *here.glob(f"exports/*/{STUDY_FILE}"))
    return _only(sorted(record.parent for record in records), here)


def read_reviewed(root: Path) -> "StudyFolder":
    """A study's folder, with the states that follow from early stopping and tuning."""
    from ..spec.records import read_folder

    folder = read_folder(root)
    if not folder.study.is_adaptive:  # which spares loading the report's libraries
        return folder
    from ..reporting.review import reviewed

    return reviewed(folder)


def named_manifest(argument: Path | None) -> Path | None:
    """The manifest, if that is what stands for the study's folder."""
    if argument is not None:
        is_file = os.path.exists(argument) and not argument.is_dir()  # noqa: PTH110
        return argument if is_file and argument.name != STUDY_FILE else None
    if Path(STUDY_FILE).is_file() or not (manifests := _manifests_in(Path())):
        return None
    return _only(manifests, Path())


def find_base(folder: Path, argument: Path | None, given: Path | None) -> Path:
    """Where a stored study's modules are: in the `given` folder, or beside its manifest."""
    from ..spec.records import read_study
    from ..spec.records.location import base_of

    study, _ = read_study(StudyPaths(folder))
    if given and not given.is_dir():
        raise InputError(f"--base: there is no folder {one_line(str(given))}.")
    if given:
        return given.resolve()
    manifest = named_manifest(argument)
    return manifest.resolve().parent if manifest else base_of(study, folder)


def _manifests_in(folder: Path) -> list[Path]:
    for place in (folder, folder / "manifests"):
        files = sorted((*place.glob("*.yaml"), *place.glob("*.yml")))
        if manifests := [path for path in files if _looks_like_manifest(path)]:
            return manifests
    return []


def _looks_like_manifest(path: Path) -> bool:
    """Without parsing, so that a manifest with an error is found and the error shown."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        start = file.read(MAX_BYTES)
    return b"tasks" in start and (b"seeds" in start or b"kind" in start)


def _only(candidates: Sequence[Path], folder: Path) -> Path:
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        place = "the working directory" if folder == Path() else one_line(str(folder))
        raise InputError(
            f"There is no study in {place}. Name one, or start one with `studyctl init temporal`."
        )
    lines = "".join(f"\n  {one_line(str(path))}" for path in candidates)
    raise InputError(f"There are several studies. Name one of them:{lines}")
