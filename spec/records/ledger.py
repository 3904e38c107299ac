"""The state that a study's ledger describes.

The ledger is a journal: one JSON event a line, only ever appended to. An event counts once its
newline is on disk, so a crash in mid-write leaves the state as it was before that event.
"""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

# `unstarted`: the batch ended before the item's turn, so it does not count as an attempt.
AttemptStatus = Literal["live", "completed", "failed", "interrupted", "unstarted"]

# What a run that failed on its own numbers had measured: its finite metrics, if it got that far.
Collapse = dict[str, float]

_PLAN_MARK = b'"event": "planned"'


@dataclass(slots=True)
class ItemBatch:
    """Work items handed to one worker. The token names their attempt and never recurs."""

    token: str
    executor: str
    items: tuple[str, ...]  # that have not been settled
    since: float = 0.0  # when it was handed over
    false_starts: int = 0  # as they stood then
    commit: str | None = None  # to which its job is pinned
    seeds_named: bool = False  # with --only, so they run whether or not they are needed
    done: int = 0  # its items that have completed or failed
    job: str | None = None  # the executor's id, once it has confirmed the submission
    cancelled: bool = False
    ended: float | None = None  # when the job was first seen to be over
    reason: str | None = None  # the executor's account of that end


@dataclass(slots=True)
class AttemptRecord:
    """One batch's attempt at one item."""

    token: str
    status: AttemptStatus = "live"
    reason: str | None = None
    closed: bool = False  # retried or superseded: it no longer decides the item's status
    archive: int | None = None  # the amendment under which its files were archived
    collapse: Collapse | None = None
    fruitless: bool = False  # it was lost before it wrote a checkpoint
    mended: bool = False  # the code that it ran with had changed by the time of a retry


class Halt(NamedTuple):
    """Why the jobs of a commit cannot get anywhere."""

    reason: str
    commit: str | None


@dataclass(slots=True)
class LedgerState:
    """The batches in flight and every item's attempts, from replaying the ledger's events."""

    batches: int = 0
    live: dict[str, ItemBatch] = field(default_factory=dict)
    tries: dict[str, list[AttemptRecord]] = field(default_factory=dict)
    # By item and attempt, the digest of each outcome since the item was last superseded, whether
    # or not its files remain. Release 0.1.0 recorded none.
    outcomes: dict[str, dict[str, str | None]] = field(default_factory=dict)
    had_results: bool = False  # whether any full profile has ever completed
    tuning_seeds: set[int] = field(default_factory=set)  # on which a tuning run ever completed
    # Rounds of jobs in a row that died before they started an item. Jobs side by side are one.
    false_starts: int = 0
    # The items that a job gets through, once one has run out of time.
    job_length: int | None = None
    halt: Halt | None = None  # until the next job is submitted
    plan: bytes | None = None  # the line with the latest copy of study.json, which is rarely read

    @property
    def in_flight(self) -> set[str]:
        """The items of the batches that have not been settled."""
        return {item for batch in self.live.values() for item in batch.items}

    def replay(self, journal: bytes) -> None:
        lines = []
        for line in journal.split(b"\n")[:-1]:
            if _PLAN_MARK in line[:50]:
                self.plan = line
            else:
                lines.append(line)
        for event in json.loads(b"[" + b",".join(lines) + b"]"):
            self.apply(event)

    def current(self, item: str) -> AttemptRecord | None:
        """The attempt that decides the item's status, unless it was retried or superseded."""
        tries = self.tries.get(item)
        return tries[-1] if tries and not tries[-1].closed else None

    def apply(self, event: dict[str, Any]) -> None:
        match event["event"]:
            case "intent":
                token, items = event["token"], tuple(event["items"])
                self.batches += 1
                self.live[token] = ItemBatch(
                    token,
                    event["executor"],
                    items,
                    event["time"],
                    self.false_starts,
                    event.get("commit"),
                    event.get("seeds_named", False),
                )
                self.halt = None
                for item in items:
                    self.tries.setdefault(item, []).append(AttemptRecord(token))
            case "submitted":
                self.live[event["token"]].job = event["job"]
            case "halted":
                self.halt = Halt(event["reason"], event["commit"])
            case "cancelled":
                self.live[event["token"]].cancelled = True
            case "ended":
                batch = self.live[event["token"]]
                batch.ended, batch.reason = event["time"], event["reason"]
            case "reappeared":
                batch = self.live[event["token"]]
                batch.ended = batch.reason = None
            case "settled":
                self._shrink(self.live[event["token"]], event)
                for item, (status, reason) in event["items"].items():
                    self._settle(item, status, reason)
                    if status == "completed" and "outcomes" not in event:
                        self._note_outcome(item, event["token"], None)
                for item, collapse in event.get("collapses", {}).items():
                    self.tries[item][-1].collapse = collapse
                for item in event.get("fruitless", ()):
                    self.tries[item][-1].fruitless = True
            case "reopened":
                for item in event["items"]:
                    self.tries[item][-1].closed = True
                for item in event.get("mended", ()):
                    for attempt in self.tries[item]:
                        attempt.mended = True
            case "superseded":
                for item in event["items"]:
                    self._supersede(item, event["amendment"])
        for item, (attempt, digest) in event.get("outcomes", {}).items():
            self._note_outcome(item, attempt, digest)

    def _shrink(self, batch: ItemBatch, event: dict[str, Any]) -> None:
        """Take the items of a `settled` event out of their batch, which ends with its last."""
        statuses = [status for status, _ in event["items"].values()]
        batch.items = tuple(item for item in batch.items if item not in event["items"])
        batch.done += statuses.count("completed") + statuses.count("failed")
        if not batch.items:
            del self.live[batch.token]
        if event.get("false_start"):
            earlier = min(batch.false_starts, self.false_starts)
            self.false_starts = max(self.false_starts, earlier + 1)
        elif statuses.count("unstarted") < len(statuses):
            self.false_starts = 0
        if event.get("cut_short"):
            self.job_length = batch.done
        elif self.job_length is not None:
            self.job_length = max(self.job_length, batch.done)

    def _note_outcome(self, item: str, attempt: str, digest: str | None) -> None:
        self.outcomes.setdefault(item, {})[attempt] = digest
        self.had_results |= item.startswith("full/")
        if item.startswith("tuning/"):
            self.tuning_seeds.add(int(item.rpartition("/seed_")[2]))

    def _settle(self, item: str, status: AttemptStatus, reason: str | None) -> None:
        tries = self.tries[item]
        if status == "unstarted":
            tries.pop()
        else:
            tries[-1].status, tries[-1].reason = status, reason

    def _supersede(self, item: str, amendment: int) -> None:
        self.outcomes.pop(item, None)
        for attempt in self.tries.get(item, ()):
            attempt.closed = True
            attempt.archive = attempt.archive or amendment
