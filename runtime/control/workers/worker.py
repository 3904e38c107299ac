"""The worker process. It carries out each JobSpec on its standard input, and answers each."""

import faulthandler
import json
import os
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import chain, islice, takewhile
from pathlib import Path
from tempfile import TemporaryFile
from typing import NoReturn, Protocol

import psutil

from ....spec.errors import InputError
from ....spec.files import read_lines
from ....spec.records.paths import AttemptPaths, StudyPaths
from ....spec.records.states import (
    all_failed_alike,
    arm_of,
    is_disk_full,
    read_failure,
    write_failure,
)
from ...verify.attempt import Verifying
from ..executors import machine
from ..executors.executor import (
    DISK_FULL,
    EXIT_DISK_FULL,
    EXIT_WRONG_CODE,
    OUT_OF_TIME,
    STOP_MARK,
    WORKER_ARGUMENTS,
    JobSpec,
    WrongCode,
)
from ..lock import locked
from .children import guard_children, memory_mib
from .claims import claim
from .supervision import log_line, supervised
from .termination import notice_termination
from .training_work import TrainingWork
from .watchdog import watched

_LOCK_SECONDS = 1800  # for an earlier worker to let go of an item, without a stall timeout
_TIME_MARGIN = 1.25  # on the longest item so far, which the next is assumed to resemble


class Work(Protocol):
    """What a worker does with its items, which are named by their ids: train or verify them."""

    def check(self, spec: JobSpec) -> None:
        """Raise WrongCode if this process must start none of the job's items."""

    def isolation_key(self, item: str) -> tuple[str, ...]:
        """Items share a process only if they agree in this."""
        ...

    def prepare(self, item: str) -> None:
        """Called before the item is claimed. It may raise WrongCode."""

    def is_done(self, item: str) -> bool: ...

    def attempt(self, spec: JobSpec, item: str) -> None:
        """Do the work, and write either the item's result or the attempt's failure."""


class Worker:
    """Gives each item of a job one attempt: claimed, logged, and ended if it stalls."""

    def __init__(self, first: JobSpec) -> None:
        self._paths = StudyPaths(Path(first.folder))
        self._work: Work = {"train": TrainingWork, "verify": Verifying}[first.work](self._paths)
        self._isolation_key: tuple[str, ...] | None = None

    def carry_out(self, spec: JobSpec) -> JobSpec | None:
        """Attempt the job's items in turn. Returns the rest, if that needs a fresh process."""
        withdrawn = self._withdrawn(spec)
        left = {item: digests for item, digests in spec.items.items() if item not in withdrawn}
        self._work.check(replace(spec, items=left))
        failures: dict[str, list[str | None]] = defaultdict(list)
        longest = 0.0
        for item in spec.items:
            if item not in left:  # it was withdrawn, or was in an earlier item's batch
                continue
            if self._is_taken(spec, item):
                del left[item]
                continue
            if longest and not _has_time(spec, _TIME_MARGIN * longest):
                print(OUT_OF_TIME, file=sys.stderr)
                break
            key = self._work.isolation_key(item)
            if self._isolation_key is None:
                self._isolation_key = key
            elif self._isolation_key != key or _has_outgrown(spec):
                return replace(spec, items=left)
            if spec.holds_back_arms and all_failed_alike(failures[arm_of(item)]):
                del left[item]
                continue
            began = time.monotonic()
            attempted = self._attempt(spec, left)
            longest = max(longest, time.monotonic() - began)
            for each in attempted:
                failure = read_failure(self._paths.item(each).attempt(spec.token))
                failures[arm_of(each)].append(failure["reason"] if failure else None)
                del left[each]
        return None

    def _withdrawn(self, spec: JobSpec) -> set[str]:
        lines = read_lines(self._paths.job(spec.token).withdrawn)
        return {item for line in lines for item in line["items"]}

    def _is_taken(self, spec: JobSpec, item: str) -> bool:
        claim = self._paths.item(item).attempt(spec.token).claim
        return claim.exists() or item in self._withdrawn(spec)

    def _attempt(self, spec: JobSpec, waiting: Collection[str]) -> list[str]:
        """Attempt the first item, with any that can train in one batch with it. Returns those."""
        if not self._paths.ledger.exists():
            raise WrongCode(f"{self._paths.root} was deleted or moved after submission.")
        work, first = self._work, next(iter(waiting))
        work.prepare(first)
        items, width = self._batch(spec, waiting)
        with ExitStack() as locks:
            attempts = {item: own for item in items if (own := self._claim(spec, item, locks))}
            if not attempts:
                return items
            with supervised(spec, *attempts.values()):
                if width > 1 and isinstance(work, TrainingWork):
                    work.attempt_batch(spec, list(attempts), width)
                else:
                    work.attempt(spec, first)
        return items

    def _batch(self, spec: JobSpec, waiting: Collection[str]) -> tuple[list[str], int]:
        """The first items that train together, and the number of seeds for which to compile."""
        work, first = self._work, next(iter(waiting))
        size = spec.batch_sizes.get(arm := arm_of(first), 1)
        items = list(takewhile(lambda item: arm_of(item) == arm, islice(waiting, size)))
        # A program for the arm's other batches serves this one too, unless it is far too wide.
        width = size if first.startswith("pilot/") or 2 * len(items) > size else len(items)
        if width > 1 and isinstance(work, TrainingWork):
            with watched(spec.stall_seconds, sys.stderr):
                if work.can_batch(first):
                    return items, width
        return [first], 1

    def _claim(self, spec: JobSpec, item: str, locks: ExitStack) -> AttemptPaths | None:
        """The item's attempt, unless that is taken or not needed."""
        if self._is_taken(spec, item):  # another job may hold its lock for hours
            return None
        files = self._paths.item(item)
        files.root.mkdir(parents=True, exist_ok=True)
        attempt = files.attempt(spec.token)
        # The lock comes first, so that a claim with no lock means that its worker is gone.
        # Where a compute node has no locks, the claim alone keeps an attempt to one worker.
        lock = locks.enter_context(ExitStack())
        try:
            lock.enter_context(locked(files.lock, spec.stall_seconds or _LOCK_SECONDS))
        except TimeoutError as error:
            if claim(attempt):
                reason = f"It could not start, as {error}. End any earlier worker, and retry."
                write_failure(attempt, item, InputError(reason))
            return None
        if not claim(attempt) or self._work.is_done(item):
            lock.close()  # another job may be waiting for it
            return None
        log_line(attempt, f"Attempt {spec.token} at {item}.")
        return attempt


def _has_time(spec: JobSpec, needed: float) -> bool:
    used = time.time() - psutil.Process().create_time()
    return spec.walltime_seconds is None or used + needed < spec.walltime_seconds


def _has_outgrown(spec: JobSpec) -> bool:
    held = memory_mib()
    if held <= (spec.memory_mib or machine.WORKER_SHARE * machine.memory_mib()):
        return False
    print(f"This worker holds {held:,.0f} MiB, so a new one replaces it.", file=sys.stderr)
    return True


def serve() -> int:
    """Carry out jobs until standard input ends, and return the exit status.

    An argument is the file descriptor of the job that `start_afresh` left unfinished.
    """
    environment, folder = dict(os.environ), Path.cwd()
    end_children = guard_children()
    notice_termination()
    # Keep the controller's channel away from whatever users' code reads and prints.
    jobs, replies = os.fdopen(os.dup(0)), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def start_afresh(left: JobSpec) -> NoReturn:
        """Replace this process by a new worker. Its id and channel stay, so no executor notices."""
        end_children()
        with TemporaryFile("w+") as handover:
            handover.write(left.to_line())
            handover.seek(0)
            os.set_inheritable(handover.fileno(), True)
            os.dup2(jobs.fileno(), 0)
            os.dup2(replies, 1)
            os.chdir(folder)
            arguments = [sys.executable, *WORKER_ARGUMENTS, str(handover.fileno())]
            os.execve(sys.executable, arguments, environment)

    worker = None
    try:
        for line in chain(*map(_handed_over, sys.argv[1:]), jobs):
            spec = JobSpec(**json.loads(line))
            worker = worker or Worker(spec)
            if left := worker.carry_out(spec):
                start_afresh(left)
            os.write(replies, b"\n")
    except WrongCode as error:
        print(f"{STOP_MARK}{error}", file=sys.stderr)
        return EXIT_WRONG_CODE
    except ConnectionError:  # the controller is gone
        pass
    except OSError as error:
        if not is_disk_full(error):
            raise
        with suppress(OSError):
            os.write(2, f"{STOP_MARK}{DISK_FULL}\n".encode())
        return EXIT_DISK_FULL
    return 0


def _handed_over(descriptor: str) -> list[str]:
    with os.fdopen(int(descriptor)) as handover:
        return handover.readlines()


def main() -> NoReturn:
    faulthandler.enable()
    status = 1
    try:
        status = serve()
    except Exception:
        traceback.print_exc()
    finally:
        # An ordinary exit would wait for an environment's threads and children, perhaps for ever.
        os._exit(status)


if __name__ == "__main__":
    main()
