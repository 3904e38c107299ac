"""Jobs on Slurm, through sbatch, squeue and scancel alone, with one query to a pass."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ....spec.errors import InputError
from ....spec.execution import Slurm, seconds
from ....spec.files import last_line, write_bytes
from ....spec.phrases import listed
from ....spec.records.ledger import ItemBatch
from ....spec.records.paths import StudyPaths
from ..work_queue import Slot
from .executor import JobSpec, JobState, RejectedError, stopped_job
from .slurm_script import JobTemplate, job_prefix

# Any other state, known or not, counts as alive.
_ENDED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
)
# The name comes last, as it may hold anything.
_FIELDS = "JobID:0|,State:0|,Reason:0|,exit_code:0|,Name:0"
_QUERY = ("squeue", "--me", "--all", "-h", "-r", "-t", "all", "-O", _FIELDS)
# After these, sbatch's job may exist all the same, or a later try may succeed.
_NOT_A_REJECTION = re.compile(
    r"timed out|unable to contact|\bconnect(ion|ed)?\b|socket (error|no longer)|zero bytes"
    r"|temporarily|try again|communication|message (send|receive)|standby|MaxSubmit",
    re.IGNORECASE,
)
_CLIENT_SECONDS = 180


@dataclass(frozen=True)
class _Row:
    id: str
    state: str
    reason: str
    wait_status: str
    name: str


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
    outlives_controller = True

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
        self.poll_seconds, self.grace_seconds = seconds(settings.poll), seconds(settings.grace)
        self.capacity = settings.capacity
        self._prefix = job_prefix(paths)
        self._room = 0
        self._pin_checked = False
        self._remarks: set[str] = set()

    def poll(self, batches: Sequence[ItemBatch]) -> dict[str, JobState]:
        self._room, self._pin_checked = 0, False
        try:
            rows = self._query()
        except InputError as error:
            self._remark([f"{error} Trying again in {self._settings.poll}."])
            return {}
        alive = [row for row in rows if row.state not in _ENDED]
        ours = [row for row in alive if row.name.startswith(self._prefix)]
        # A name is unique to its batch, while Slurm may issue an id twice. Living rows win.
        by_token = {row.name.removeprefix(self._prefix): row for row in (*rows, *alive)}
        unconfirmed = sum(not batch.job and batch.token not in by_token for batch in batches)
        user_room = self._settings.max_user_jobs - len(alive)
        self._room = min(self._settings.max_active - len(ours), user_room) - unconfirmed

        pending = (row for row in ours if row.state == "PENDING" and row.reason != "None")
        remarks = [f"Job {row.id} is pending: {row.reason}." for row in pending]
        if user_room <= 0:
            remarks.append(f"You have {len(alive)} jobs; no more start while at max_user_jobs.")
        self._remark(remarks)
        return {batch.token: self._job(batch, by_token.get(batch.token)) for batch in batches}

    def free_slot(self) -> Slot | None:
        if self._room <= 0 or self._template is None:
            return None
        if not self._pin_checked:
            self._template.pin.check(untracked=False)
            self._pin_checked = True
        return Slot(size=self._settings.profiles_per_job)

    def submit(self, spec: JobSpec, group: str) -> str | None:
        assert self._template is not None
        script = self._template.script(spec)
        write_bytes(self._paths.job(spec.token).script, os.fsencode(script))
        done = _call(self._template.command(spec.token))
        if accepted := re.search(r"^(\d+)(;.*)?$", done.stdout, re.MULTILINE):
            self._room -= 1
            self._say(f"Submitted job {accepted[1]}: {listed(spec.items, 2)}")
            return accepted[1]
        complaint = done.stderr.strip()
        if done.returncode > 0 and complaint and not _NOT_A_REJECTION.search(complaint):
            raise RejectedError(f"Slurm rejected the job; check execution.slurm.\n{complaint}")
        self._room = 0
        self._say(f"Slurm did not confirm a job; the next pass will look for it. {complaint}")
        return None

    def wait(self, seconds: float) -> bool:
        time.sleep(seconds)
        return False

    def cancel(self, batches: Sequence[ItemBatch]) -> None:
        """Cancel this folder's jobs by name, since an id in the ledger may now be another job's."""
        for row in self._query():
            if row.name.startswith(self._prefix) and row.state not in _ENDED:
                done = _call(["scancel", f"--name={row.name}", row.id])
                if done.returncode:
                    raise InputError(f"Job {row.id} was not cancelled: {done.stderr.strip()}")

    def close(self) -> None:
        pass

    def _query(self) -> list[_Row]:
        done = _call(_QUERY)
        if done.returncode:
            raise InputError(f"The state of the jobs is unknown ({done.stderr.strip()}).")
        fields = (line.split("|", 4) for line in done.stdout.split("\n"))
        return [_Row(*row) for row in fields if len(row) == 5]

    def _job(self, batch: ItemBatch, row: _Row | None) -> JobState:
        if row and row.state not in _ENDED:
            return JobState(row.id)
        log = self._paths.job(batch.token).log
        status = os.WEXITSTATUS(int(row.wait_status)) if row and row.wait_status.isdigit() else None
        if stopped := stopped_job(row.id if row else None, status, log):
            return stopped
        if row:
            reason = "" if row.reason == "None" else f" ({row.reason})"
            ending = f"Slurm job {row.id} ended as {row.state}{reason}"
        else:
            ending = f"Slurm job {batch.job or self._prefix + batch.token} left the queue"
        last_words = last_line(log)
        ending += f" with no result: {last_words}" if last_words else " with no result"
        return JobState(row.id if row else None, ending)

    def _remark(self, remarks: list[str]) -> None:
        """Print those remarks that the last pass did not print."""
        for remark in remarks:
            if remark not in self._remarks:
                self._say(remark)
        self._remarks = set(remarks)
