"""Stopping a study's controller and jobs, also where nothing can be written."""

import os
import signal
import socket
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...spec.errors import InputError
from ...spec.execution import Execution
from ...spec.files import is_locked, read_if_whole, write_bytes
from ...spec.records import describe_holder, read_ledger, read_study
from ...spec.records.paths import StudyPaths
from ...spec.records.results import Results, read_result
from .backend import Say, executors_in_use
from .display import Display
from .ledger import Ledger
from .lock import controller_lock
from .reconciler import ReadResult, Reconciler

_STOP_SECONDS = 90  # for a controller to notice a request to stop, perhaps over NFS


def cancel_study(folder: Path) -> None:
    """Stop the controllers and jobs of `run`, `reproduce` and `verify`. Their work can resume."""
    paths = StudyPaths(folder.resolve())
    say, stored = Display(paths).say, read_study(paths)
    reproduction = paths.reproduction(len(stored.history.reproductions) + 1)
    if reproduction.study.exists():
        cancel_study(reproduction.root)
    execution, verifying = stored.study.manifest.execution, paths.verification
    try:
        _cancel(paths, Results(paths, *stored).read, execution, say)
    finally:
        if is_locked(verifying.lock) or read_ledger(verifying).live:
            _cancel(verifying, partial(read_result, verifying), execution, say)


def _cancel(paths: StudyPaths, read: ReadResult, execution: Execution, say: Say) -> None:
    try:
        _cancel_and_record(paths, read, execution, say)
    except OSError as error:
        _cancel_unrecorded(paths, execution, say)
        say(f"The ledger could not record this: {error.strerror or error}.")


def _cancel_and_record(paths: StudyPaths, read: ReadResult, execution: Execution, say: Say) -> None:
    if is_locked(paths.lock):
        say("Asking the controller to stop.")
        write_bytes(paths.stop_request, b"")
    with controller_lock(paths, _STOP_SECONDS):
        ledger = Ledger(paths)
        for executor in executors_in_use(paths, ledger.state, execution, say):
            reconciler = Reconciler(ledger, read, executor)
            for entry in reconciler.settle():  # what has already died was not cancelled
                say(str(entry))
            for entry in reconciler.cancel():
                say(str(entry))
        if ledger.state.live:
            raise InputError("Some jobs have not stopped yet; run `studyctl cancel` again.")


def _cancel_unrecorded(paths: StudyPaths, execution: Execution, say: Say) -> None:
    """Stop everything by signals and scancel, writing nothing. The next run finds the jobs gone."""
    holder = read_if_whole(paths.holder)
    if is_locked(paths.lock) and holder and holder["host"] == socket.gethostname():
        with suppress(ProcessLookupError, PermissionError):
            os.kill(holder["pid"], signal.SIGTERM)
        deadline = time.monotonic() + _STOP_SECONDS
        while is_locked(paths.lock) and time.monotonic() < deadline:
            time.sleep(0.1)
    if is_locked(paths.lock):
        raise InputError(
            f"Nothing can be written in {paths.root}, so the controller cannot be asked to stop. "
            f"It is {describe_holder(paths)}; run `studyctl cancel` there, as that user."
        )
    ledger = read_ledger(paths)
    for executor in executors_in_use(paths, ledger, execution, say):
        executor.cancel(
            [batch for batch in ledger.live.values() if batch.executor == executor.name]
        )
        if executor.on_cluster:
            say("The profiles of these jobs will count as failed; resume with --retry-failed.")
