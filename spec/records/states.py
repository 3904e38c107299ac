"""Where each work item stands, from its files and the ledger."""

import errno
import json
import re
import time
import traceback
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..errors import InputError, MetricError
from ..files import is_locked, last_line, read_if_whole, tail, write_json
from ..phrases import printable
from .ledger import AttemptRecord, Collapse, LedgerState
from .paths import AttemptPaths, ItemPaths, StudyPaths
from .results import Result

Status = Literal["completed", "failed", "running", "pending", "not_needed"]

FAILURES_TO_HOLD = 3  # alike, in an arm of which nothing has completed


@dataclass(frozen=True, slots=True)
class Attempt:
    """An attempt that came before a profile's present one."""

    token: str
    status: Literal["failed", "interrupted", "superseded"]
    reason: str | None
    log: Path | None
    collapse: Collapse | None = None  # if it failed so, with today's settings and code


@dataclass(frozen=True, slots=True)
class ProfileState:
    """The status of a pilot, a profile or a shared stage, with what explains it."""

    status: Status
    outcome: dict[str, Any] | None = None  # of a completed profile
    reason: str | None = None  # why it failed, or why it is pending
    log: Path | None = None  # of a failed or running profile
    earlier_attempts: tuple[Attempt, ...] = ()
    job: str | None = None  # the job that holds it, running or queued
    steps: int | None = None  # that a running profile has reported
    idle_seconds: float | None = None  # since it last moved
    collapse: Collapse | None = None  # if it failed on its own numbers

    @property
    def collapses(self) -> list[Collapse]:
        """Those of all its attempts with today's settings and code."""
        attempts = (*self.earlier_attempts, self)
        return [each.collapse for each in attempts if each.collapse is not None]

    @property
    def was_redrawn(self) -> bool:
        """Whether it completed with other numbers than an attempt that failed on its own."""
        outcome = self.outcome
        return outcome is not None and any(
            not collapse or collapse != outcome.get("metrics") for collapse in self.collapses
        )


def _log_of(paths: StudyPaths, item: str, attempt: AttemptRecord) -> Path | None:
    home = paths.archive(attempt.archive) if attempt.archive else paths
    logs = (home.item(item).attempt(attempt.token).log, paths.job(attempt.token).log)
    return next((log for log in logs if log.exists()), None)


def _earlier(paths: StudyPaths, item: str, attempts: list[AttemptRecord]) -> tuple[Attempt, ...]:
    earlier = []
    for attempt in attempts:
        status = (
            "superseded" if attempt.status == "completed" and attempt.archive else attempt.status
        )
        if status in ("failed", "interrupted", "superseded"):
            log = _log_of(paths, item, attempt)
            collapse = None if attempt.archive or attempt.mended else attempt.collapse
            earlier.append(Attempt(attempt.token, status, attempt.reason, log, collapse))
    return tuple(earlier)


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def write_failure(
    attempt: AttemptPaths,
    item: str,
    error: BaseException,
    notes: Sequence[str] = (),
    hint: str = "",
) -> None:
    """Store the error that ended an attempt. The `hint` is appended to its reason."""
    name = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    reason = printable(f"{name}{error}"[:2000]) + hint
    stack = printable("".join(traceback.format_exception(error)))
    record = {"id": item, "reason": reason, "traceback": stack, "notes": notes}
    write_json(attempt.failure, record | {"collapse": _collapse(error)})


def _collapse(error: BaseException) -> Collapse | None:
    """What the run had measured, if the error or its direct cause lies in the run's own numbers."""
    if isinstance(error, MetricError):
        return error.metrics
    diverged = any(isinstance(each, FloatingPointError) for each in (error, error.__cause__))
    return {} if diverged else None


def read_failure(attempt: AttemptPaths) -> dict[str, Any] | None:
    """The `reason`, `traceback` and `notes` of an attempt that raised or stalled, or else None."""
    if stack := tail(attempt.stack):
        notes = [f"Its stack is in {attempt.stack}."]
        return {"reason": describe_stall(stack), "traceback": printable(stack), "notes": notes}
    return read_if_whole(attempt.failure)


def describe_stall(stack: str) -> str:
    """A sentence on where work stalled, from the stack that faulthandler wrote at its timeout."""
    waited = re.search(r"Timeout \((.*?)\)!", stack)
    frames = re.findall(r'File "(.*)", line (\d+) in (.*)', stack.rpartition("Thread 0x")[2])
    places = ", called from ".join(f"{name} ({file}:{line})" for file, line, name in frames[:3])
    return printable(
        f"It made no progress for {waited[1] if waited else 'too long'}, in {places}. "
        "If it is only slow, raise execution.stall_timeout."
    )


def steps_reached(files: ItemPaths) -> int:
    with suppress(ValueError):  # no line yet, or half of one
        return json.loads(last_line(files.progress))["steps"]
    return 0


def read_state(
    paths: StudyPaths, ledger: LedgerState, item: str, result: Result | None
) -> ProfileState:
    """An item's state. Its files overrule the ledger, which lags while no controller runs."""
    attempt = ledger.current(item)
    decides = attempt is not None and attempt.status != "interrupted"
    tries = ledger.tries.get(item, [])
    earlier = _earlier(paths, item, tries[:-1] if decides else tries)
    if result:
        return ProfileState("completed", result["outcome"], earlier_attempts=earlier)
    if attempt is None or attempt.status not in ("failed", "live"):
        return ProfileState("pending", earlier_attempts=earlier)

    log = _log_of(paths, item, attempt)
    if attempt.status == "failed":
        return ProfileState("failed", None, attempt.reason, log, earlier, collapse=attempt.collapse)
    files = paths.item(item)
    own = files.attempt(attempt.token)
    if failure := read_failure(own):
        collapse = failure.get("collapse")
        return ProfileState("failed", None, failure["reason"], log, earlier, collapse=collapse)
    batch = ledger.live[attempt.token]
    if batch.ended is not None or (batch.executor == "local" and not is_locked(files.lock)):
        return ProfileState("pending", None, batch.reason, log, earlier)
    job = batch.job or "unconfirmed"
    if read_if_whole(own.claim) is None:
        return ProfileState("pending", None, None, log, earlier, job)
    idle = None
    with suppress(FileNotFoundError):
        idle = max(0.0, round(time.time() - own.heartbeat.stat().st_mtime, 1))
    return ProfileState("running", None, None, log, earlier, job, steps_reached(files), idle)


def arm_of(item: str) -> str:
    """An item's id without its seed, which names its arm."""
    return item.rpartition("/")[0]


def all_failed_alike(reasons: Sequence[str | None]) -> bool:
    """Whether enough seeds have failed, all for the same reason. None stands for a success."""
    if len(reasons) < FAILURES_TO_HOLD or None in reasons:
        return False
    # Numbers are steps, job ids and addresses, which differ even where the fault is the same.
    return len({re.sub(r"\w*\d\w*", "", str(reason)) for reason in reasons}) == 1


def held_arms(states: Mapping[str, ProfileState]) -> list[str]:
    """The arms whose other seeds `run` does not start, since the first ones all failed alike."""
    reasons: dict[str, list[str | None]] = defaultdict(list)
    waiting = set()
    for item, state in states.items():
        if state.status in ("completed", "failed"):
            reasons[arm_of(item)].append(state.reason)
        elif state.status == "pending":
            waiting.add(arm_of(item))
    return [arm for arm in reasons if arm in waiting and all_failed_alike(reasons[arm])]
