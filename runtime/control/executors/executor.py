"""The Executor protocol, and what passes between the controller, an executor and a worker."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from ....spec.errors import InputError
from ....spec.files import tail
from ....spec.records.ledger import ItemBatch
from ..work_queue import Slot

# -P keeps the working directory, with the user's files, from shadowing installed modules.
WORKER_ARGUMENTS = ("-P", "-m", "studyctl.runtime.control.workers.worker")

# Exit statuses by which a worker says that the fault is not its item's.
EXIT_DISK_FULL = os.EX_IOERR
EXIT_WRONG_CODE = os.EX_CONFIG
# The log says the same after this mark, since a scheduler soon forgets a job's exit status.
STOP_MARK = "studyctl stopped: "
DISK_FULL = "the disk is full"
OUT_OF_TIME = "The job's time would not suffice for another profile."


class WrongCode(BaseException):
    """Stops a worker whose code, inputs or folder are not those that the job was submitted with.

    It is not an Exception, since no item is to blame and no kind may catch it.
    """


class RejectedError(InputError):
    """The executor definitely refused a job, as opposed to not answering."""


class HopelessError(InputError):
    """Jobs cannot start their items, for a reason that no check on the login node shows."""


class RefusedForNowError(Exception):
    """The executor definitely refused a job, but may take one later."""


@dataclass(frozen=True)
class JobSpec:
    """A job: the batch of items that one worker is to do, sent as a line on its standard input."""

    folder: str  # that holds the ledger
    token: str
    items: dict[str, dict[str, str]]  # the digests that each item must have
    checkpoint_seconds: float
    commit: str | None = None
    stall_seconds: float | None = 1800
    memory_mib: float | None = None  # a worker that holds more is replaced before its next item
    walltime_seconds: float | None = None  # a worker starts no item that seems too long for it
    work: Literal["train", "verify"] = "train"
    needs_gpu: bool = False  # whether the worker must refuse to train with JAX on the CPU
    # By `arm_of`, the number of seeds for which to compile, if they are to train as one program.
    batch_sizes: dict[str, int] = field(default_factory=dict)

    @property
    def holds_back_arms(self) -> bool:
        """Whether an arm's other seeds wait once its first ones have all failed alike."""
        return self.work == "train"

    def to_line(self) -> str:
        return json.dumps(asdict(self)) + "\n"


@dataclass(frozen=True)
class JobState:
    """What an executor knows of a submitted job: whether it has ended, and why."""

    id: str | None = None
    ending: str | None = None  # why it is over; None while it is alive
    blameless: bool = False  # its unfinished items were interrupted, and did not fail
    lost: bool = False  # as to preemption; an item fails if that keeps it from making progress
    out_of_time: bool = False
    running_seconds: float = 0.0  # where the executor knows it
    fatal: Exception | None = None  # for the controller to raise, as later jobs would end alike


def stopped_job(job: str | None, status: int | None, log: Path) -> JobState | None:
    """The state of a job that stopped for a full disk or for WrongCode, or else None."""
    _, mark, rest = tail(log).rpartition(STOP_MARK)
    why = rest.partition("\n")[0] if mark else None
    if status == EXIT_DISK_FULL or why == DISK_FULL:
        return JobState(job, DISK_FULL, blameless=True, fatal=OSError(DISK_FULL))
    if status == EXIT_WRONG_CODE or why:
        why = why or f"a job found other code than was pinned; see {log}."
        return JobState(job, why, blameless=True, fatal=InputError(f"Stopped, because {why}"))
    return None


class Executor(Protocol):
    """A place where jobs run."""

    name: str
    capacity: int  # the number of items for which a wave of seeds is sized
    poll_seconds: float  # the longest wait between two passes
    grace_seconds: float  # how long an ended job's files may take to appear
    # Jobs on a cluster are few and long. They outlive the controller, their items are settled one
    # by one or taken back, and a job that cannot start any says something of its node.
    on_cluster: bool

    def poll(self, batches: Sequence[ItemBatch]) -> dict[str, JobState]:
        """The state of each batch's job, by token. A batch is left out if its state is unknown."""
        ...

    def free_slot(self) -> Slot | None:
        """Room for another batch, going by the last poll and the submissions since."""
        ...

    def submit(self, spec: JobSpec, group: str) -> str | None:
        """Start a job. Returns its id, or None if it is unknown whether the job was taken."""
        ...

    def wait(self, seconds: float) -> bool:
        """Wait for at most this long, and say whether a job is known to have ended."""
        ...

    def cancel(self, batches: Sequence[ItemBatch]) -> None: ...

    def dismiss(self, batch: ItemBatch) -> None:
        """Take a job that has been left with no items out of the queue, if it waits there."""
        ...

    def close(self) -> None:
        """Release the executor's resources. Jobs in flight go on."""
        ...


def local_variables(threads: int) -> dict[str, str]:
    """The environment of a process that runs users' code on this machine."""
    return {"JAX_PLATFORMS": "cpu", **os.environ, **thread_variables(threads)}


def thread_variables(threads: int) -> dict[str, str]:
    """Environment variables that hold the numerical libraries to this many threads."""
    libraries = ("OMP", "OPENBLAS", "MKL", "NUMEXPR")
    names = (*(f"{library}_NUM_THREADS" for library in libraries), "PJRT_NPROC")  # XLA's pool
    # Threads that spin while they wait make torch many times slower on a busy machine.
    return dict.fromkeys(names, str(threads)) | {"OMP_WAIT_POLICY": "PASSIVE"}
