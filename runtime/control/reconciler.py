"""Bringing the ledger up to date with what became of the batches in flight.

An item has completed only if its result is on disk. What the executor says of a job serves only
to tell when it has ended, and why it left an item unfinished.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from ...spec.errors import InputError
from ...spec.files import append_line, read_lines
from ...spec.records.ledger import AttemptStatus, Collapse, ItemBatch
from ...spec.records.outcomes import outcome_digest
from ...spec.records.results import Result
from ...spec.records.states import read_failure
from .executors.executor import Executor, HopelessError, JobState
from .ledger import Ledger
from .workers.claims import revoke, withdraw

_CANCEL_SECONDS = 60  # Slurm kills a job 30 s after asking it to stop
_MAX_LOSSES = 3  # in a row with no checkpoint between them, after which an item fails
_MAX_FALSE_STARTS = 3  # rounds of jobs that die before they start an item, after which a run stops

ReadResult = Callable[[str], Result | None]  # an item's valid result, by its id


@dataclass(frozen=True)
class Settled:
    """How one attempt at a work item ended."""

    item: str
    status: AttemptStatus
    reason: str | None = None
    notes: Sequence[str] = ()
    outcome: tuple[str, str] | None = None  # the attempt that made one, and its digest
    collapse: Collapse | None = None
    fruitless: bool = False  # it was lost before it wrote a checkpoint

    def __str__(self) -> str:
        line = f"{self.status} {self.item}" + (f": {self.reason}" if self.reason else "")
        return "\n  ".join((line, *self.notes))


class Reconciler:
    """Compares one executor's jobs with their items' files, and records how each batch ended."""

    def __init__(self, ledger: Ledger, read: ReadResult, executor: Executor) -> None:
        self._ledger, self._read, self._executor = ledger, read, executor
        self._paths = ledger.paths
        self.jobs: dict[str, JobState] = {}  # by token, from the last poll
        self._state_unknown = False  # the last poll left a batch's state unknown
        self._cancelling = False
        self.fatal: Exception | None = None  # why no further job should start

    def live(self) -> list[ItemBatch]:
        return self._ledger.live(self._executor.name)

    def settle(self) -> list[Settled]:
        """Ask the executor once, and settle every item whose fate is now certain."""
        batches = self.live()
        self.jobs = jobs = self._executor.poll(batches)
        self._state_unknown = any(batch.token not in jobs for batch in batches)
        settled = []
        for batch in batches:
            job = jobs.get(batch.token)
            if job and job.id and not batch.job:
                self._ledger.record("submitted", token=batch.token, job=job.id)
            if job and job.fatal:
                self._stop_for(batch, job.fatal)
            # A batch that is under way costs one look: at its next item, or locally its last.
            step = 1 if self._executor.on_cluster else -1
            ends = (self._recorded(batch, item) for item in batch.items[::step])
            recorded = [entry for entry in takewhile(bool, ends) if entry][::step]
            if len(recorded) == len(batch.items):
                settled += self._record(batch, recorded)
            elif job and self._is_over(batch, job):
                settled += self.give_up(batch, job)
            elif recorded and self._executor.on_cluster:
                settled += self._record(batch, recorded)
        return settled

    def take_back(self, batch: ItemBatch, items: Iterable[str]) -> list[Settled]:
        """Take from a living job those of these items that it has not started."""
        taken = [item for item in items if withdraw(self._paths.item(item).attempt(batch.token))]
        if not taken:
            return []
        files = self._paths.job(batch.token)
        files.root.mkdir(parents=True, exist_ok=True)
        append_line(files.withdrawn, {"items": taken}, durable=True)
        settled = self._record(batch, [Settled(item, "unstarted") for item in taken])
        if not batch.items:
            self._executor.dismiss(batch)
        return settled

    def unsend(self, batch: ItemBatch) -> list[Settled]:
        """Close a batch for which no job was made."""
        return self._record(batch, [Settled(item, "unstarted") for item in batch.items])

    def cancel(self) -> list[Settled]:
        """Stop the jobs in flight. The items that they had not finished are pending again."""
        if self._state_unknown:
            raise InputError("No job was cancelled, as their state is unknown; try again later.")
        self._cancelling = True
        batches = [batch for batch in self.live() if batch.ended is None]
        try:
            for batch in batches:
                self._ledger.record("cancelled", token=batch.token)
        finally:  # a full disk must not keep jobs running
            self._executor.cancel(batches)
        deadline, pause = time.monotonic() + _CANCEL_SECONDS, 0.1
        settled = self.settle()
        while self.live() and time.monotonic() < deadline:
            self._executor.wait(pause := min(2 * pause, 10))
            settled += self.settle()
        return settled

    def give_up(self, batch: ItemBatch, job: JobState) -> list[Settled]:
        """Close a batch whose job is gone, first making sure that none of it can still start."""
        attempts = {item: self._paths.item(item).attempt(batch.token) for item in batch.items}
        started = {item for item, attempt in attempts.items() if not revoke(attempt)}
        recorded = {item: self._recorded(batch, item) for item in batch.items}
        done = batch.done + sum(map(bool, recorded.values()))
        # Only an item that had all of a job's time is too long for one.
        blameless = job.blameless or batch.cancelled or (job.out_of_time and done > 0)
        is_lost, on_cluster = job.lost and not batch.cancelled, self._executor.on_cluster
        false_start = not (started or batch.done) and (is_lost or not blameless)
        reason = "it was stopped on request" if batch.cancelled else batch.reason or job.ending
        receipts = read_lines(self._paths.job(batch.token).outcomes)
        deleted = {receipt["id"]: (batch.token, receipt["outcome"]) for receipt in receipts}

        def unfinished(item: str) -> Settled:
            if item in deleted:
                return Settled(item, "interrupted", "its result is gone", outcome=deleted[item])
            if item in started and is_lost:
                return self._lost(batch, item, reason)
            if item in started:
                return Settled(item, "interrupted" if blameless else "failed", reason)
            # A local worker that starts nothing would fare no better a second time.
            if false_start and batch.job and not (on_cluster or blameless):
                return Settled(item, "failed", reason)
            return Settled(item, "unstarted")

        settled = [entry or unfinished(item) for item, entry in recorded.items()]
        if not on_cluster or batch.cancelled or job.fatal:
            return self._record(batch, settled)
        if not false_start:
            return self._record(batch, settled, cut_short=job.out_of_time)
        self._record(batch, settled, false_start=True)
        if self._ledger.state.false_starts >= _MAX_FALSE_STARTS:
            error = HopelessError(
                f"Stopped, because jobs keep dying before they start a profile. {reason}. Its log "
                f"is {self._paths.job(batch.token).log}. No profile has failed for this."
            )
            self._stop_for(batch, error)
        return settled

    def _stop_for(self, batch: ItemBatch, error: Exception) -> None:
        self.fatal = error
        if isinstance(error, HopelessError):
            self._ledger.record("halted", reason=str(error), commit=batch.commit)

    def _lost(self, batch: ItemBatch, item: str, reason: str | None) -> Settled:
        """An item that was lost with its job. It resumes, unless it never gets anywhere."""
        files = self._paths.item(item)
        if files.checkpointed_since(files.attempt(batch.token).claim.stat().st_mtime):
            return Settled(item, "interrupted", reason)
        earlier = self._ledger.state.tries[item][-_MAX_LOSSES:-1]
        if 1 + sum(each.fruitless and not each.closed for each in earlier) < _MAX_LOSSES:
            return Settled(item, "interrupted", reason, fruitless=True)
        return Settled(
            item, "failed", f"{reason}, {_MAX_LOSSES} times in a row with no new checkpoint"
        )

    def _is_over(self, batch: ItemBatch, job: JobState) -> bool:
        """Whether the job has ended, and its files have had their grace period to appear."""
        if job.ending is None:
            if batch.ended is not None:
                self._ledger.record("reappeared", token=batch.token)
            return False
        if batch.cancelled or self._cancelling or job.fatal or not self._executor.grace_seconds:
            return True
        if batch.ended is None:
            self._ledger.record("ended", token=batch.token, reason=job.ending)
            return False
        return time.time() - batch.ended >= self._executor.grace_seconds

    def _recorded(self, batch: ItemBatch, item: str) -> Settled | None:
        """How the item ended, if its worker wrote a result or a failure."""
        if result := self._read(item):
            outcome = (str(result.get("attempt")), outcome_digest(result["outcome"]))
            return Settled(item, "completed", None, result.get("notes", ()), outcome)
        if failure := read_failure(self._paths.item(item).attempt(batch.token)):
            collapse = failure.get("collapse")
            return Settled(item, "failed", failure["reason"], failure["notes"], collapse=collapse)
        return None

    def _record(self, batch: ItemBatch, settled: list[Settled], **of_job: bool) -> list[Settled]:
        """Write these ends to the ledger, with any facts `of_job` that hold."""
        items = {entry.item: (entry.status, entry.reason) for entry in settled}
        outcomes = {entry.item: entry.outcome for entry in settled if entry.outcome}
        collapses = {entry.item: entry.collapse for entry in settled if entry.collapse is not None}
        rare = {"fruitless": [entry.item for entry in settled if entry.fruitless], **of_job}
        self._ledger.record(
            "settled",
            token=batch.token,
            items=items,
            outcomes=outcomes,
            collapses=collapses,
            **{name: fact for name, fact in rare.items() if fact},
        )
        return settled
