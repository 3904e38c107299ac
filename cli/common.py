"""Finds the study that a command's argument, or the lack of one, stands for."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..spec.document import MAX_BYTES
from ..spec.errors import InputError
from ..spec.loading import output_of
from ..spec.paths import STUDY_FILE
from ..spec.phrases import one_line


def find_manifest(argument: Path | None) -> Path:
    """A file as it is, or the one manifest in a folder, by default the working directory."""
    if argument is not None and not os.path.isdir(argument):  # noqa: PTH112 (this never raises)
        return argument
    folder = argument or Path()
    return _only(_manifests_in(folder), folder)


def find_folder(argument: Path | None) -> Path:
    """A study's output folder, for which its manifest may stand."""
    if argument is not None:
        if os.path.isdir(argument):  # noqa: PTH112
            return argument
        if not os.path.exists(argument):  # noqa: PTH110
            raise InputError(f"There is no study folder or manifest at {one_line(str(argument))}.")
        return argument.parent if argument.name == STUDY_FILE else output_of(argument)
    here = Path()
    if (here / STUDY_FILE).is_file():
        return here
    if manifests := _manifests_in(here):
        return output_of(_only(manifests, here))
    records = (*here.glob(f"*/{STUDY_FILE}"), *here.glob(f"exports/*/{STUDY_FILE}"))
    return _only(sorted(record.parent for record in records), here)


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
