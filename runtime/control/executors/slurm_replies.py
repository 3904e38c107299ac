"""Reading what Slurm prints, from release 22.05 on: squeue's rows, sbatch's errors and job logs."""

import os
import re
from dataclasses import dataclass
from typing import Literal

# The name comes last, as it may hold anything.
FIELDS = "JobID:0|,State:0|,Reason:0|,exit_code:0|,TimeUsed:0|,Partition:0|,Name:0"
# Any other state, known or not, counts as alive.
_ENDED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
)
NOT_THE_JOBS_FAULT = ("BOOT_FAIL", "NODE_FAIL", "PREEMPTED")

# Reasons for pending that no wait mends, and what does.
_HOPELESS = {
    r"PartitionTimeLimit|MaxWallDurationPerJob|MinutesPerJob": (
        "Lower execution.slurm.walltime; `sinfo -o '%P %l'` lists the partitions' limits."
    ),
    r"MaxMem(ory)?Per(Job|Node|Limit)": "Lower execution.slurm.memory_mib, or set it to none.",
    r"MaxCpuPer(Job|Node)": "Lower execution.slurm.cores.",
    r"MaxGRESPer(Job|Node)": "Lower execution.slurm.gpus.",
    r"QOSMin|MaxBillingPer(Job|Node)": "Fit cores, memory_mib and gpus to what the qos allows.",
    # A job that is too long for its partition first shows this reason too.
    r"PartitionConfig|BadConstraints": (
        "Fit walltime, cores, memory_mib, gpus and options in execution.slurm to the partition; "
        "`sinfo -o '%P %l %c %m %G'` lists what each has."
    ),
    r"(Account|QOS)NotAllowed|InvalidQOS|not permitted to use this partition": (
        "Choose a partition, account and qos in execution.slurm that go together."
    ),
    r"DependencyNeverSatisfied|ReservationDeleted": "Remove that from execution.slurm.options.",
}

# After these, sbatch's job may exist all the same.
_NO_ANSWER = re.compile(
    r"timed out|unable to contact|\bconnect(ion|ed)?\b|socket (error|no longer)|zero bytes"
    r"|communication|message (send|receive)|standby mode",
    re.IGNORECASE,
)
_FOR_NOW = re.compile(
    r"partition not available|partition in down state|submissions disabled|nodes are busy"
    r"|MaxJobCount|temporarily|try again|retry later",
    re.IGNORECASE,
)
# Slurm names the limit on a line before its verdict, which is the same for all of accounting's.
_TOO_MANY_JOBS = re.compile(r"error: \w*(GrpSubmitJobs|MaxSubmitJob)")

# What slurmstepd writes in the log of a job that it ends, by that job's state.
_LAST_WORDS = {
    "PREEMPTED": r"\*\*\* JOB .* DUE TO PREEMPTION",
    "NODE_FAIL": r"\*\*\* JOB .* DUE TO NODE FAILURE",
    "TIMEOUT": r"\*\*\* JOB .* DUE TO TIME LIMIT",
    "OUT_OF_MEMORY": r"Detected \d+ oom[-_]kill event",
    "CANCELLED": r"\*\*\* JOB .* CANCELLED AT",
}


@dataclass(frozen=True)
class Row:
    """A job as squeue prints its FIELDS."""

    id: str
    state: str
    reason: str
    exit_code: str
    time_used: str
    partition: str
    name: str

    @property
    def is_alive(self) -> bool:
        return self.state not in _ENDED

    @property
    def exit_status(self) -> int | None:
        """Since 23.02 the field is `status:signal`. Before, it was the number that wait gives."""
        code, colon, _ = self.exit_code.partition(":")
        if not code.isdigit():
            return None
        return int(code) if colon else os.WEXITSTATUS(int(code) & 0xFFFF)

    @property
    def running_seconds(self) -> int:
        """From `[days-][hours:]minutes:seconds`. It is INVALID where the clocks disagree."""
        parts = reversed(re.findall(r"\d+", self.time_used))
        return sum(
            int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False)
        )

    @property
    def fix(self) -> str | None:
        """What the user must change, if the job can never start."""
        if self.state != "PENDING" or "," in self.partition:  # the reason may be of one of them
            return None
        return next(
            (fix for cause, fix in _HOPELESS.items() if re.search(cause, self.reason)), None
        )


def read_rows(output: str) -> list[Row]:
    fields = (line.split("|", 6) for line in output.split("\n"))
    return [Row(*row) for row in fields if len(row) == 7]


def refusal(status: int, complaint: str) -> Literal["unknown", "for now", "for good"]:
    """What became of a job for which sbatch printed no id."""
    # What comes before the verdict may quote the user's names, or be a site's own text.
    verdict = complaint.rpartition("Batch job submission failed:")[2]
    if status <= 0 or not verdict or _NO_ANSWER.search(verdict):
        return "unknown"
    return "for now" if _FOR_NOW.search(verdict) or _TOO_MANY_JOBS.search(complaint) else "for good"


def state_in_log(log: str) -> str | None:
    """The final state of a job that squeue no longer shows, if Slurm itself ended it."""
    return next((state for state, words in _LAST_WORDS.items() if re.search(words, log)), None)
