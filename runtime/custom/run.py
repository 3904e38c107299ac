"""What a custom profile is given: a folder, a log and a place for a checkpoint."""

import sys
from pathlib import Path
from typing import Any

from ...spec.errors import InputError
from ...spec.files import read_lines
from ...spec.phrases import quoted
from ...spec.records.paths import CUSTOM_CHECKPOINT, CUSTOM_FOLDER, ItemPaths
from ..kinds.workspace import Workspace
from .curves import curves_from
from .metrics import MAX_MAGNITUDE, as_number

MAX_NAMES = 200


class Run:
    """The argument `run` of a user's function.

    What an interrupted attempt left in `folder` is still there, unless the settings, code or data
    have changed since.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._paths = workspace, ItemPaths(workspace.folder)
        self._folder = workspace.folder / CUSTOM_FOLDER
        self._names: set[str] = set()
        # studyctl's own checkpoint is empty. It records the provenance of the user's files.
        self._is_resumed = workspace.load_checkpoint(final=False) is not None
        self._modules_recorded: int | None = None  # None until the folder is used
        if not self._is_resumed:
            workspace.set_aside(CUSTOM_FOLDER, self._paths.progress.name)

    @property
    def folder(self) -> Path:
        """An existing folder of this profile's own, for anything that it wants to keep."""
        if self._modules_recorded is None:
            self._folder.mkdir(exist_ok=True)
            self._modules_recorded = 0
        self.record_provenance()
        return self._folder

    @property
    def checkpoint(self) -> Path:
        """Where to save a file or folder from which to resume. At first nothing is there."""
        return self.folder / CUSTOM_CHECKPOINT

    def log(self, /, step: float, **values: Any) -> None:
        """Add a point to the curve of each named number. One that is not finite is left out."""
        at = as_number(step)
        if at is None or not 0 <= at <= MAX_MAGNITUDE:
            raise InputError(f"A logged step must be a number from 0 up, not {quoted(step)}.")
        numbers = {}
        for name, value in values.items():
            if (number := as_number(value)) is None and value is not None:
                raise InputError(f"The logged {name} = {quoted(value)} is not one number.")
            numbers[name] = number if number is not None and abs(number) <= MAX_MAGNITUDE else None
        self._names.update(numbers)
        if len(self._names) > MAX_NAMES:
            raise InputError(f"A profile may log at most {MAX_NAMES} different names.")
        self._workspace.progress(int(at) if at.is_integer() else at, {"values": numbers})
        self.record_provenance()

    def record_provenance(self, *, has_grown: bool = False) -> None:
        """Note what the files in `folder` may have been made with, if that is due."""
        if self._modules_recorded is None:
            return
        has_grown |= self._modules_recorded != len(sys.modules)
        # Until a resumed attempt has lasted a while, its failure is put down to those files.
        if self._workspace.checkpoint_due() or (has_grown and not self._is_resumed):
            self._workspace.save_checkpoint({}, final=False)
            self._modules_recorded, self._is_resumed = len(sys.modules), False

    def curves(self) -> dict[str, dict[str, list[float]]]:
        return curves_from(read_lines(self._paths.progress))
