"""Gives a running attempt its log, its heartbeat and its stall timeout."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ....spec.files import link_or_copy
from ....spec.records.paths import AttemptPaths
from ..executors.executor import JobSpec
from .watchdog import watched


@contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """Send output to `log`, by file descriptor, so that what native libraries print goes too."""
    job_log = os.dup(2)
    with log.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        for descriptor in (1, 2):
            os.dup2(job_log, descriptor)
        os.close(job_log)


@contextmanager
def supervised(spec: JobSpec, *attempts: AttemptPaths) -> Iterator[None]:
    """Log the block's output in the first attempt, and end the process for all if it stalls."""
    first, *others = attempts
    with _output_to(first.log), first.stack.open("wb") as stack:
        for attempt in others:
            log_line(attempt, f"The log of its batch is {first.log}.")
            link_or_copy(first.stack, attempt.stack)
        with watched(spec.stall_seconds, stack, *(attempt.heartbeat for attempt in attempts)):
            yield
    for attempt in attempts:
        attempt.stack.unlink(missing_ok=True)
        attempt.heartbeat.unlink(missing_ok=True)


def log_line(attempt: AttemptPaths, text: str) -> None:
    with attempt.log.open("a", errors="backslashreplace") as log:
        print(text, file=log)
