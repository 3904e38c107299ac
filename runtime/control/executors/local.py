"""Long-lived worker processes on this machine."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait as wait_for_any
from pathlib import Path

from ....spec.files import is_locked, last_line, read_if_whole
from ....spec.records.ledger import ItemBatch
from ....spec.records.paths import StudyPaths
from ..work_queue import Slot
from ..workers.claims import revoke
from .executor import WORKER_ARGUMENTS, JobSpec, JobState, local_variables, stopped_job
from .machine import WorkerSlots

# Each batch costs three synchronous writes to the ledger, which would dominate very short items.
_BATCH_SECONDS = 0.5
_MAX_BATCH = 64
_ITEMS_SEEN_PER_ITEM = 8  # a batch is at most this small a share of what its worker has timed


@dataclass
class _WorkerProcess:
    process: subprocess.Popen[bytes]
    channel: socket.socket  # jobs go out; a byte comes back as each is done
    log: Path
    token: str | None = None
    group: str | None = None
    items: int = 0  # of that group that it has been given in a row
    since: float = 0.0  # when it was given the first of them

    @property
    def batch_size(self) -> int:
        """One item, unless many of its group have proved very short."""
        pace = self.items / max(time.monotonic() - self.since, 1e-9)
        fitting = int(pace * _BATCH_SECONDS)
        return max(1, min(fitting, self.items // _ITEMS_SEEN_PER_ITEM, _MAX_BATCH))


class LocalExecutor:
    """Gives each worker one batch at a time, and waits for an earlier controller's workers."""

    name = "local"
    poll_seconds = 0.5  # only adopted workers are polled; ours wake the controller
    grace_seconds = 0.0
    on_cluster = False

    def __init__(self, paths: StudyPaths, slots: WorkerSlots) -> None:
        self._paths, self._slots, self.capacity = paths, slots, slots.count
        self._workers: dict[
            int, _WorkerProcess
        ] = {}  # by slot, which decides the cores and the GPU
        self._adopted = 0

    def poll(self, batches: Sequence[ItemBatch]) -> dict[str, JobState]:
        jobs = {}
        for slot, worker in list(self._workers.items()):
            token, job = worker.token, self._check(worker)
            if token:
                jobs[token] = job
            if worker.process.returncode is not None:
                self._workers.pop(slot).channel.close()
        adopted = {b.token: self._check_adopted(b) for b in batches if b.token not in jobs}
        self._adopted = sum(job.ending is None for job in adopted.values())
        return jobs | adopted

    def free_slot(self) -> Slot | None:
        slot = self._free_number()
        if slot is None:
            return None
        groups = {number: worker.group for number, worker in self._workers.items()}
        size = self._workers[slot].batch_size if slot in self._workers else 1
        return Slot(size, groups.pop(slot, None), frozenset(groups.values()))

    def submit(self, spec: JobSpec, group: str) -> str:
        slot = self._free_number()
        assert slot is not None
        if slot not in self._workers:
            self._workers[slot] = self._spawn(slot, self._paths.job(spec.token).log)
        worker = self._workers[slot]
        if worker.group != group:
            worker.items, worker.since = 0, time.monotonic()
        worker.token, worker.group = spec.token, group
        worker.items += len(spec.items)
        with suppress(ConnectionError):  # it has just died, as the next poll will find
            worker.channel.sendall(spec.to_line().encode())
        return str(worker.process.pid)

    def wait(self, seconds: float) -> bool:
        return bool(wait_for_any([worker.channel for worker in self._workers.values()], seconds))

    def cancel(self, batches: Sequence[ItemBatch]) -> None:
        # Every file is written atomically, so there is nothing to wait for.
        pids = {worker.process.pid for worker in self._workers.values()}
        for batch in batches:
            for item in batch.items:
                files = self._paths.item(item)
                claim = read_if_whole(files.attempt(batch.token).claim)
                if claim and claim["host"] == socket.gethostname() and is_locked(files.lock):
                    pids.add(claim["pid"])
        for pid in pids:
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)

    def dismiss(self, batch: ItemBatch) -> None:
        pass

    def close(self) -> None:
        for worker in self._workers.values():
            worker.channel.close()  # a busy worker finishes its batch, then exits
            if worker.token is None:
                worker.process.kill()
                worker.process.wait()

    def _free_number(self) -> int | None:
        busy = {slot for slot, worker in self._workers.items() if worker.token}
        if len(busy) + self._adopted >= self._slots.count:
            return None
        if self._adopted and self._slots.gpus:  # it is not known which GPU such a worker holds
            return None
        idle = self._workers.keys() - busy
        return min(idle or set(range(len(busy) + 1)) - busy)

    def _spawn(self, slot: int, log: Path) -> _WorkerProcess:
        log.parent.mkdir(parents=True, exist_ok=True)
        variables = local_variables(self._slots.threads)
        if self._slots.gpus:
            variables["CUDA_VISIBLE_DEVICES"] = self._slots.gpus[slot]
            variables["JAX_PLATFORMS"] = os.environ.get("JAX_PLATFORMS", "")
        ours, theirs = socket.socketpair()
        with theirs, log.open("ab") as errors:
            process = subprocess.Popen(
                [sys.executable, *WORKER_ARGUMENTS],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=errors,
                env=variables,
                start_new_session=True,  # Ctrl-C is for the controller to act on
            )
        if sys.platform == "linux":
            os.sched_setaffinity(process.pid, self._slots.cores(slot))
        ours.setblocking(False)
        return _WorkerProcess(process, ours, log)

    def _check(self, worker: _WorkerProcess) -> JobState:
        pid = str(worker.process.pid)
        try:
            reply = worker.channel.recv(64)
        except BlockingIOError:
            reply = None if worker.process.poll() is None else b""
        except ConnectionError:
            reply = b""
        if reply is None:
            return JobState(pid)
        worker.token = None
        if reply:
            return JobState(pid, "its worker finished without a result")
        status = worker.process.wait()
        if stopped := stopped_job(pid, status, worker.log):
            return stopped
        if status < 0:
            name = signal.strsignal(-status)
            return JobState(pid, f"its worker was stopped by signal {-status} ({name})")
        return JobState(
            pid, f"its worker exited with status {status}. {last_line(worker.log)}".strip()
        )

    def _check_adopted(self, batch: ItemBatch) -> JobState:
        """The state of an earlier controller's worker, which holds its item's lock while alive."""
        for item in batch.items:
            files = self._paths.item(item)
            if not revoke(files.attempt(batch.token)) and is_locked(files.lock):
                return JobState(batch.job)
        ending = "its worker crashed or was stopped while no controller ran"
        return JobState(batch.job, ending, blameless=True, lost=True)
