"""The loop that settles batches and submits new ones, whatever the executor and the kind."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from ...spec.errors import InputError
from ...spec.records.states import all_failed_alike, arm_of, read_state
from .adapting import Pacing
from .batching import Batching
from .display import Display
from .executors.executor import Executor, JobSpec, JobState, RefusedForNowError, RejectedError
from .items import WorkItem
from .ledger import Ledger
from .reconciler import ReadResult, Reconciler, Settled
from .sharing import surplus, take_job
from .work_queue import WorkQueue

_TICK_SECONDS = 0.5  # between looks at the display and at requests to stop


def job_for(blank: JobSpec, token: str, items: Sequence[WorkItem], batching: Batching) -> JobSpec:
    """The job that runs these items. `blank` holds what all jobs of the command share."""
    digests = {item.id: item.fingerprint.digests for item in items}
    return replace(blank, token=token, items=digests, batch_sizes=batching.sizes(items))


class Controller:
    """Runs work items on an executor. Each pass settles what has ended and submits what fits."""

    def __init__(
        self,
        ledger: Ledger,
        read: ReadResult,
        executor: Executor,
        display: Display,
        items: Sequence[WorkItem],
        blank: JobSpec,
        on_settled: Callable[[Settled], None] = lambda entry: None,
        pacing: Pacing | None = None,
        batching: Batching | None = None,
        seeds_named: bool = False,  # by the user, so that no later run finds them needless
    ) -> None:
        self._ledger, self._executor, self._display = ledger, executor, display
        self._blank, self._on_settled, self._pacing = blank, on_settled, pacing
        self._batching, self._seeds_named = batching or Batching(), seeds_named
        self._items = {item.id: item for item in items}
        self._reconciler = Reconciler(ledger, read, executor)
        states = {i: read_state(ledger.paths, ledger.state, i, read(i)) for i in self._items}
        status = {item: state.status for item, state in states.items()}
        status |= dict.fromkeys(ledger.state.in_flight & status.keys(), "running")
        waiting, completed, failed = (
            {item for item in status if status[item] == wanted}
            for wanted in ("pending", "completed", "failed")
        )
        self._queue = WorkQueue(items, waiting, completed, pacing.optional if pacing else ())
        self._failures: dict[str, list[str | None]] = defaultdict(list)
        for item in completed | failed:
            self._note_end(item, states[item].reason)
        display.begin(items, completed, failed, may_stop=pacing is not None)

    def run(self, *, once: bool, should_stop: Callable[[], bool]) -> None:
        """Make one pass if `once`, or else passes until nothing is left that can run."""
        try:
            while not should_stop():
                self._make_pass(should_stop, once=once)
                if once or not (self._reconciler.live() or self._queue.has_ready()):
                    return
                self._wait(should_stop)
        except BaseException:
            with suppress(OSError):  # the first error is the one to show
                self._abandon()
            raise
        self._abandon()

    def _make_pass(self, should_stop: Callable[[], bool], *, once: bool) -> None:
        self._take_in(self._reconciler.settle())
        if self._reconciler.fatal:
            raise self._reconciler.fatal
        if self._executor.on_cluster:
            self._take_back_needless()
        if self._pacing:
            capacity, queued = self._executor.capacity, self._executor.on_cluster
            self._queue.keep_to(self._pacing.due(capacity, self._batching.size, queued=queued))
        halt = self._ledger.state.halt
        if once and halt and halt.commit == self._blank.commit and self._queue.has_ready():
            raise InputError(  # or cron would send the same jobs for ever
                f"{halt.reason} --once submits nothing until you commit a fix or run without it."
            )
        if self._executor.on_cluster and not self._queue.has_ready():
            self._take_back_surplus()
        while self._queue.has_ready() and not should_stop():
            slot = self._executor.free_slot()
            if slot is None:
                break
            job_length = self._ledger.state.job_length
            self._submit(
                take_job(self._queue, slot, self._batching.size, self._under_way, job_length)
            )

    @property
    def _under_way(self) -> int:
        return sum(len(batch.items) for batch in self._reconciler.live())

    def _take_back_needless(self) -> None:
        """Spare the jobs the seeds of settled comparisons, and those of arms that are held back."""
        spare, held = self._pacing.not_needed() if self._pacing else (), self._queue.held
        for batch in (each for each in self._reconciler.live() if not each.seeds_named):
            needless = [item for item in batch.items if item in spare or arm_of(item) in held]
            self._take_in(self._reconciler.take_back(batch, needless))

    def _take_back_surplus(self) -> None:
        """Find work for any further job that could start."""
        slot, under_way = self._executor.free_slot(), self._under_way
        if slot is None or slot.jobs is None:
            return
        for batch in self._reconciler.live():
            if not batch.seeds_named and (job := self._reconciler.jobs.get(batch.token)):
                beyond = surplus(batch, job, under_way, slot.jobs)
                ours = filter(self._items.__contains__, beyond)
                self._take_in(self._reconciler.take_back(batch, ours))

    def _submit(self, items: list[WorkItem]) -> None:
        facts = {"commit": self._blank.commit, "seeds_named": self._seeds_named}
        batch = self._ledger.intend(self._executor.name, [item.id for item in items], **facts)
        spec = job_for(self._blank, batch.token, items, self._batching)
        try:
            job = self._executor.submit(spec, items[-1].group)
        except RefusedForNowError:
            self._take_in(self._reconciler.unsend(batch))
            return
        except RejectedError as error:
            self._reconciler.give_up(batch, JobState(ending=str(error), blameless=True))
            raise
        if job is not None:
            self._ledger.record("submitted", token=batch.token, job=job)

    def _wait(self, should_stop: Callable[[], bool]) -> None:
        deadline = time.monotonic() + self._executor.poll_seconds
        while (left := deadline - time.monotonic()) > 0 and not should_stop():
            live = self._reconciler.live()
            self._display.refresh(next(self._batching.cut(job.items)) for job in live)
            if self._executor.wait(min(left, _TICK_SECONDS)):
                return

    def _abandon(self) -> None:
        """Stop the jobs, unless they can go on without a controller, as on Slurm."""
        if not self._executor.on_cluster:
            self._take_in(self._reconciler.cancel())

    def _take_in(self, settled: list[Settled]) -> None:
        """Update the queue and the display with attempts that have ended."""
        shown = []
        for entry in settled:
            self._on_settled(entry)
            reopened = entry.status == "failed" and self._ledger.state.current(entry.item) is None
            has_ended = entry.status in ("completed", "failed") and not reopened
            if has_ended and self._pacing:
                self._pacing.note_end(entry.item)
            item = self._items.get(entry.item)
            if item is None:  # started by an earlier run, with another --only
                continue
            if entry.status == "completed":
                self._queue.complete(item)
            elif entry.status != "failed" or reopened:
                self._queue.put_back(item)
            if has_ended:
                self._note_end(item.id, entry.reason)
            shown.append(replace(entry, status="interrupted") if reopened else entry)
        self._display.settled(shown)

    def _note_end(self, item: str, failure: str | None) -> None:
        """Hold back an arm for as long as all that it has finished has failed alike."""
        arm = arm_of(item)
        self._failures[arm].append(failure)
        if failure is None:
            self._batching.note_completed(item)
        if self._blank.holds_back_arms and all_failed_alike(self._failures[arm]):
            self._queue.held.add(arm)
        else:
            self._queue.held.discard(arm)
