"""What a kind of study may ask of the worker that runs it."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import numpy as np


class Workspace(Protocol):
    """The folder of one profile or shared stage. Every write is atomic."""

    @property
    def base(self) -> Path:
        """The folder in which the user's modules and input files are found."""
        ...

    @property
    def folder(self) -> Path:
        """Its own, for reading back what `write_folder` stored."""
        ...

    def describe(self, facts: dict[str, Any]) -> None:
        """Add to metadata.json."""
        ...

    def write_json(self, name: str, record: dict[str, Any]) -> None: ...

    def write_arrays(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        """Write a compressed .npz file."""
        ...

    def write_pickle(self, name: str, record: dict[str, Any]) -> None:
        """Store builtins only. The format version is added."""
        ...

    def write_folder(self, name: str) -> AbstractContextManager[Path]:
        """An empty folder to fill, which then takes this name and replaces an older one."""
        ...

    def progress(self, steps: int, facts: dict[str, Any]) -> None:
        """Append a line to progress.jsonl."""
        ...

    def checkpoint_due(self) -> bool:
        """Whether it is time for a periodic checkpoint."""
        ...

    def save_checkpoint(self, bundle: dict[str, Any], *, final: bool) -> None:
        """Store builtins only. The format version and the fingerprint are added."""
        ...

    def load_checkpoint(self, *, final: bool) -> dict[str, Any] | None:
        """This profile's checkpoint, or None if it has none."""
        ...

    def load_shared(self, name: str) -> dict[str, Any]:
        """The final checkpoint of the stage or earlier profile that this one waited for."""
        ...

    def folder_of(self, name: str) -> Path:
        """The folder of that stage or profile, if it finished with the planned settings."""
        ...

    def revision_of(self, model: str) -> str | None:
        """The commit to which `run` pinned a model on the Hub; None for a folder."""
        ...
