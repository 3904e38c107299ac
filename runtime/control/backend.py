"""Choosing and opening the executor on which a command's work items run."""

import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from ...spec.errors import InputError
from ...spec.execution import Execution, Slurm, seconds
from ...spec.records.ledger import LedgerState
from ...spec.records.paths import StudyPaths
from .executors.executor import Executor, JobSpec
from .executors.local import LocalExecutor
from .executors.machine import WORKER_SHARE, WorkerSlots
from .executors.slurm import SlurmExecutor
from .executors.slurm_script import job_template
from .ledger import Ledger
from .reconciler import ReadResult, Reconciler, Settled

Say = Callable[[str], None]


def choose_executor(execution: Execution, asked: str | None, jobs: int | None) -> str:
    """`local` or `slurm`, from the manifest and the options --executor and --jobs."""
    choice = asked or execution.executor
    if choice is None and execution.slurm is not None and shutil.which("sbatch"):
        raise InputError(
            "The manifest has a slurm block and sbatch is on the path, so this may be a login "
            "node. Choose --executor slurm or --executor local, or set execution.executor."
        )
    if choice == "slurm" and jobs is not None:
        raise InputError("--jobs counts local workers; on Slurm, set execution.slurm.max_active.")
    return choice or "local"


class Backend:
    """The chosen executor, checked but not yet opened. Making one writes nothing.

    `paths` holds the ledger and the jobs' files, and lies within the study's folder `output`.
    """

    def __init__(
        self, name: str, execution: Execution, paths: StudyPaths, base: Path, output: Path
    ) -> None:
        self._execution, self._paths, slurm = execution, paths, execution.slurm or Slurm()
        self.template = job_template(paths, slurm, base, output) if name == "slurm" else None
        if self.template:
            self.template.check_interpreter()
        self.python = self.template.launch[-1] if self.template else sys.executable

    def open(self, slots: WorkerSlots, say: Say) -> Executor:
        """The executor. Only a local one uses the `slots`."""
        if self.template is None:
            return LocalExecutor(self._paths, slots)
        return SlurmExecutor(self._paths, self.template.settings, say, self.template)

    def blank_job(self, local_memory_mib: int | None = None) -> JobSpec:
        """What the jobs of one command share: a JobSpec without a token or items."""
        blank = JobSpec(
            *(str(self._paths.root), "", {}, seconds(self._execution.checkpoint_every)),
            stall_seconds=self._execution.stall_seconds,
            memory_mib=local_memory_mib,
        )
        if self.template is None:
            return blank
        slurm = self.template.settings
        memory = slurm.requested_mib and WORKER_SHARE * slurm.requested_mib
        limits = {"memory_mib": memory, "walltime_seconds": 60 * slurm.walltime_minutes}
        return replace(blank, commit=self.template.pin.commit, **limits)


def executors_in_use(
    paths: StudyPaths, ledger: LedgerState, execution: Execution, say: Say
) -> Iterator[Executor]:
    """Each executor that has batches in flight, opened to poll and cancel but not to submit."""
    names = {batch.executor for batch in ledger.live.values()}
    if "local" in names:
        yield LocalExecutor(paths, WorkerSlots(0))
    if "slurm" in names:
        yield SlurmExecutor(paths, execution.slurm or Slurm(), say)


def catch_up(
    ledger: Ledger, read: ReadResult, execution: Execution, chosen: str, say: Say
) -> Iterator[Settled]:
    """Settle and print what ended while no controller ran.

    Raises if an executor other than the `chosen` one still has jobs in flight.
    """
    for executor in executors_in_use(ledger.paths, ledger.state, execution, say):
        reconciler = Reconciler(ledger, read, executor)
        for entry in reconciler.settle():
            say(str(entry))
            yield entry
        if reconciler.fatal:  # this command has made its own checks, so it tries again
            say(f"An earlier job gave up. {reconciler.fatal}")
        if executor.name != chosen and reconciler.live():
            raise InputError(
                f"This study has {executor.name} jobs in flight. Run it with --executor "
                f"{executor.name}, or stop them with `studyctl cancel`."
            )
