"""Jobs on Slurm, through sbatch, squeue and scancel alone, with one query to a pass."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence

from ....spec.errors import InputError
from ....spec.execution import POLL_SECONDS, Slurm, seconds
from ....spec.files import last_line, tail, write_bytes
from ....spec.phrases import listed
from ....spec.records.ledger import ItemBatch
from ....spec.records.paths import StudyPaths
from ..work_queue import Slot
from .executor import (
    OUT_OF_TIME,
    HopelessError,
    JobSpec,
    JobState,
    RefusedForNowError,
    RejectedError,
    stopped_job,
)
from .slurm_replies import FIELDS, NOT_THE_JOBS_FAULT, Row, read_rows, refusal, state_in_log
from .slurm_script import JobTemplate, job_prefix

_QUERY = ("squeue", "--me", "--all", "-h", "-r", "-t", "all", "-O", FIELDS)
_CLIENT_SECONDS = 180  # sbatch itself tries a full queue for two minutes
_PAUSE_SHARE = 0.25  # of the time for which the study's jobs have not changed


def slot_for(settings: Slurm, free: int) -> Slot:
    """The room of one job, while `free` can be submitted."""
    if settings.profiles_per_job:
        return Slot(size=settings.profiles_per_job)
    return Slot(jobs=settings.jobs_at_once, free=free)


def _call(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    """Run a Slurm client without the variables that would change what it does or shows."""
    dropped = ("SBATCH_", "SQUEUE_", "SCANCEL_")
    try:
        return subprocess.run(
            command,
            env={name: text for name, text in os.environ.items() if not name.startswith(dropped)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_CLIENT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", f"{command[0]} timed out")


class SlurmExecutor:
    name = "slurm"
    on_cluster = True

    def __init__(
        self,
        paths: StudyPaths,
        settings: Slurm,
        say: Callable[[str], None],
        template: JobTemplate | None = None,  # without one, it can only watch and cancel
    ) -> None:
        for client in ("sbatch", "squeue", "scancel"):
            if not shutil.which(client):
                raise InputError(f"{client} is not on the path; run this on a Slurm login node.")
        self._paths, self._settings, self._say, self._template = paths, settings, say, template
        self.poll_seconds, self.grace_seconds = settings.least_poll_seconds, seconds(settings.grace)
        self.capacity = settings.capacity
        self._prefix = job_prefix(paths)
        self._cluster = [each for each in settings.options if each.startswith("--clusters=")]
        self._room = 0
        self._pin_checked = False
        self._remarks: set[str] = set()
        self._last_refusal = ""
        self._states: dict[str, str] = {}  # of this study's living jobs, by id
        self._changed = time.monotonic()

    def poll(self, batches: Sequence[ItemBatch]) -> dict[str, JobState]:
        self._room, self._pin_checked = 0, False
        try:
            rows = self._query()
        except InputError as error:
            self._pace(self._states)
            self._remark([f"{error} Trying again at the next pass."])
            return {}
        alive = [row for row in rows if row.is_alive]
        ours = [row for row in alive if row.name.startswith(self._prefix)]
        # A name is unique to its batch, while Slurm may issue an id twice. Living rows win.
        by_token = {row.name.removeprefix(self._prefix): row for row in (*rows, *alive)}
        unconfirmed = sum(not batch.job and batch.token not in by_token for batch in batches)
        user_room = self._settings.max_user_jobs - len(alive)
        self._room = min(self._settings.max_active - len(ours), user_room) - unconfirmed
        self._pace({row.id: row.state for row in ours})

        pending = (row for row in ours if row.state == "PENDING" and row.reason != "None")
        remarks = [f"Job {row.id} is pending: {row.reason}." for row in pending]
        if user_room <= 0:
            remarks.append(f"You have {len(alive)} jobs; no more start while at max_user_jobs.")
        self._remark(remarks)
        return {batch.token: self._job(batch, by_token.get(batch.token)) for batch in batches}

    def free_slot(self) -> Slot | None:
        if self._room <= 0 or self._template is None:
            return None
        return slot_for(self._settings, self._room)

    def submit(self, spec: JobSpec, group: str) -> str | None:
        assert self._template is not None
        files = self._paths.job(spec.token)
        if not self._pin_checked:
            try:
                self._template.pin.check(untracked=False)
            except InputError as error:
                raise RejectedError(str(error)) from None
            self._pin_checked = True
        write_bytes(files.script, os.fsencode(self._template.script(spec)))
        done = _call(self._template.command(spec.token))
        if accepted := re.search(r"^(\d+)(;.*)?$", done.stdout, re.MULTILINE):
            self._room, self._last_refusal = self._room - 1, ""
            self._pace(self._states | {accepted[1]: "PENDING"})
            self._say(f"Submitted job {accepted[1]}: {listed(spec.items, 2)}")
            return accepted[1]
        self._room, complaint = 0, done.stderr.strip()
        match refusal(done.returncode, complaint):
            case "for good":
                raise RejectedError(f"Slurm rejected the job; check execution.slurm.\n{complaint}")
            case "for now":
                shutil.rmtree(files.root)  # or a long wait would leave thousands
                if complaint != self._last_refusal:
                    self._say(f"Slurm takes no job for now, so the run waits. {complaint}")
                self._last_refusal = complaint
                raise RefusedForNowError
        self._say(f"Slurm did not confirm a job; the next pass will look for it. {complaint}")
        return None

    def wait(self, seconds: float) -> bool:
        time.sleep(seconds)
        return False

    def cancel(self, batches: Sequence[ItemBatch]) -> None:
        """Cancel this folder's jobs by name, since an id in the ledger may now be another job's."""
        for row in self._query():
            if row.name.startswith(self._prefix) and row.is_alive:
                self._cancel(row)

    def dismiss(self, batch: ItemBatch) -> None:
        # If this fails, the job starts, finds nothing to do, and ends.
        _call(["scancel", *self._cluster, "--state=PENDING", f"--name={self._prefix}{batch.token}"])

    def close(self) -> None:
        pass

    def _query(self) -> list[Row]:
        done = _call([*_QUERY, *self._cluster])
        if done.returncode:
            raise InputError(f"The state of the jobs is unknown ({done.stderr.strip()}).")
        return read_rows(done.stdout)

    def _cancel(self, row: Row) -> None:
        done = _call(["scancel", *self._cluster, f"--name={row.name}", row.id])
        if done.returncode:
            raise InputError(f"Job {row.id} was not cancelled: {done.stderr.strip()}")

    def _pace(self, states: dict[str, str]) -> None:
        """Poll the less often, the longer the study's jobs have stayed as they are."""
        if states != self._states:
            self._states, self._changed = states, time.monotonic()
        if self._settings.poll is None:
            (least, most), quiet = POLL_SECONDS, time.monotonic() - self._changed
            self.poll_seconds = min(max(least, _PAUSE_SHARE * quiet), most)

    def _job(self, batch: ItemBatch, row: Row | None) -> JobState:
        if row is None or not row.is_alive:
            return self._ended(batch, row)
        # A new job's reason may be one that the scheduler has yet to look at again.
        if row.fix and time.time() - batch.since >= self.grace_seconds:
            self._cancel(row)
            ending = f"Slurm job {row.id} can never start ({row.reason}), so it was cancelled."
            return JobState(
                row.id, ending, blameless=True, fatal=HopelessError(f"{ending} {row.fix}")
            )
        return JobState(row.id, running_seconds=row.running_seconds)

    def _ended(self, batch: ItemBatch, row: Row | None) -> JobState:
        """Why a job is over, from its files where Slurm has forgotten it."""
        files, job = self._paths.job(batch.token), row.id if row else None
        written = tail(files.exit_status)
        status = int(written) if written.isdigit() else row.exit_status if row else None
        if stopped := stopped_job(job, status, files.log):
            return stopped
        state = row.state if row else state_in_log(tail(files.log))
        ending = f"Slurm job {job or batch.job or self._prefix + batch.token} "
        ending += f"ended as {state}" if state else "left the queue"
        if row and row.reason != "None":
            ending += f" ({row.reason})"
        last_words = last_line(files.log)
        ending += f" with no result: {last_words}" if last_words else " with no result"
        # A node that fails leaves no word.
        lost = state in NOT_THE_JOBS_FAULT or (state is None and status is None)
        out_of_time = state == "TIMEOUT" or last_words == OUT_OF_TIME
        return JobState(job, ending, blameless=lost, lost=lost, out_of_time=out_of_time)

    def _remark(self, remarks: list[str]) -> None:
        """Print those remarks that the last pass did not print."""
        for remark in remarks:
            if remark not in self._remarks:
                self._say(remark)
        self._remarks = set(remarks)
