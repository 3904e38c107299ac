"""What a kind of study may ask of the worker that runs it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ...spec.records.paths import AttemptPaths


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

    @property
    def attempt(self) -> AttemptPaths:
        """The files of this attempt alone, such as the log that takes all output."""
        ...

    def launching(
        self, program: str | None, arguments: Sequence[str]
    ) -> AbstractContextManager[None]:
        """Start a program in this block. It and the files that its arguments name are inputs."""
        ...

    def overhear(self, event: str, path: str) -> None:
        """Add to the provenance what a program did: `read`, `write`, `import` or `temporary`."""
        ...

    def set_aside(self, *names: str) -> None:
        """Move what earlier attempts left under these names into this attempt's folder."""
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

    def progress(self, steps: float, facts: dict[str, Any]) -> None:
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
