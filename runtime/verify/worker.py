"""The process that verifies profiles, one after another."""

import os
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from ...spec.errors import InputError
from ...spec.phrases import printable
from ...spec.records.paths import StudyPaths
from ...spec.records.verification import Failure, checkpoint_digest, note_responses, records_folder
from ..control.executors.executor import thread_variables
from ..control.workers.children import guard_children
from ..control.workers.watchdog import watched
from ..kinds import load_kind
from .request import Request


@dataclass(frozen=True)
class Job:
    paths: StudyPaths
    base: Path
    kind: str
    profile: str  # its id
    request: Request
    stall_seconds: float
    isolation: tuple[str, ...]  # jobs share a process only if they agree in this

    @property
    def records(self) -> Path:
        return records_folder(self.paths, self.profile)

    @property
    def stack(self) -> Path:
        """Where a worker that stops moving leaves its stack."""
        return self.records / "stack.txt"


def carry_out(job: Job) -> Failure | None:
    """Each finding is stored as soon as it is made."""
    from ..saved import SavedProfile

    try:
        # Should the file be replaced in between, this order leaves the findings stale, not wrong.
        checkpoint = checkpoint_digest(job.paths, job.profile)
        saved = SavedProfile(job.paths.item(job.profile).root, job.base)
        with saved.at_base():
            for finding in load_kind(job.kind).verify(saved, job.request, checkpoint):
                note_responses(job.paths, job.profile, [finding])
                finding.write(job.records)
    except (Exception, SystemExit) as error:
        name = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        reason = printable(f"{name}{error}"[:2000])
        if isinstance(error.__cause__, ModuleNotFoundError):
            reason += ". If the manifest's modules have moved, name their folder with --base."
        return Failure(reason=reason, traceback=printable(traceback.format_exc()))
    return None


def serve(channel: Connection, cores: set[int]) -> None:
    """Answer jobs until the other end closes. NumPy and JAX must not have been loaded yet."""
    os.setsid()  # Ctrl-C is for the parent to act on
    guard_children()
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    os.environ |= thread_variables(1)
    if sys.platform == "linux":
        os.sched_setaffinity(0, cores)
    with suppress(EOFError, ConnectionError):
        while True:
            job = channel.recv()
            job.records.mkdir(parents=True, exist_ok=True)
            with job.stack.open("wb") as stack, watched(job.stall_seconds, stack):
                failure = carry_out(job)
            job.stack.unlink()
            channel.send(failure)
