"""Worker processes, one to a core. One that dies costs its present job and no other."""

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing import get_context
from multiprocessing.connection import wait

from ...spec.files import tail
from ...spec.phrases import printable
from ...spec.records.states import describe_stall
from ...spec.records.verification import Failure
from ..control.executors.machine import WorkerSlots
from .worker import Job, serve


class _Worker:
    def __init__(self, cores: set[int]) -> None:
        context = get_context("spawn")
        self.cores, (self.channel, theirs) = cores, context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, cores))
        with theirs:
            self.process.start()

    def begin(self, job: Job) -> None:
        with suppress(ConnectionError):  # it has just died, as `answer` will find
            self.channel.send(job)

    def answer(self, job: Job) -> Failure | None:
        try:
            return self.channel.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            if stack := tail(job.stack):
                return Failure(reason=describe_stall(stack), traceback=printable(stack))
            return Failure(reason=f"Its worker died with status {self.process.exitcode}.")

    def stop(self) -> None:
        self.process.kill()  # every record is written atomically
        self.process.join()
        self.channel.close()


def run_jobs(jobs: Sequence[Job], slots: WorkerSlots) -> Generator[tuple[Job, Failure | None]]:
    """Each job as it ends, with its failure if it had one."""
    waiting = deque(jobs)
    busy: dict[_Worker, Job] = {}

    def assign(worker: _Worker) -> None:
        busy[worker] = waiting.popleft()
        worker.begin(busy[worker])

    try:
        for slot in range(min(slots.count, len(jobs))):
            assign(_Worker(slots.cores(slot)))
        while busy:
            ready = wait([worker.channel for worker in busy])
            for worker in [worker for worker in busy if worker.channel in ready]:
                job = busy.pop(worker)
                failure = worker.answer(job)
                if waiting and waiting[0].isolation == job.isolation and worker.process.is_alive():
                    assign(worker)
                else:
                    worker.stop()
                    if waiting:
                        assign(_Worker(worker.cores))
                yield job, failure
    finally:
        for worker in busy:
            worker.stop()
