"""Running a study: where the parts of this package are put together."""

import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from ...spec.errors import InputError
from ...spec.execution import Execution, Slurm, seconds
from ...spec.kinds import KINDS
from ...spec.profile import Profile
from ...spec.records import Stored, read_ledger
from ...spec.records.amendments import History
from ...spec.records.fingerprints import user_code
from ...spec.records.ledger import LedgerState
from ...spec.records.location import folder_of
from ...spec.records.paths import StudyPaths
from ...spec.records.results import Results
from ...spec.records.states import held_arms, read_state
from ...spec.study import Study
from .checks.admission import Admission, admit, assess, remembering
from .checks.inputs import pin_inputs
from .checks.ownership import create_folder, open_folder
from .checks.preflight import Preflight, left_to_run
from .checks.staleness import survey
from .controller import Controller, order_for
from .display import Display
from .executors.executor import Executor, JobSpec
from .executors.local import LocalExecutor
from .executors.machine import WorkerSlots
from .executors.slurm import SlurmExecutor
from .executors.slurm_script import JobTemplate, job_template
from .items import WorkItem, select, work_items
from .ledger import Ledger, new_token
from .lock import controller_lock, deferred_signals
from .schedule import Schedule, Slot
from .settle import Reconciler

# Of a Slurm job's memory. Past all of it the job would be killed, not its worker replaced.
_JOB_MEMORY_SHARE = 0.75


@dataclass(frozen=True)
class RunOptions:
    output: Path | None = None
    executor: str | None = None
    jobs: int | None = None
    only: Sequence[str] = ()
    once: bool = False
    retry_failed: bool = False
    supersede: bool = False
    threads: int | None = None  # of a local worker, for a kind that uses several


class Run:
    """A study and the options of one `run`, checked before anything is written."""

    def __init__(self, study: Study, options: RunOptions) -> None:
        self._options, self._execution = options, study.manifest.execution
        if options.output is None and study.file_name:
            study = replace(study, output=folder_of(study.base / study.file_name, study.output))
        self.paths = StudyPaths((options.output or study.output).resolve())
        self.executor = _choose_executor(self._execution, options)
        self._stored = open_folder(self.paths, study)
        old, self._history = self._stored or (None, History())
        self.study = study = pin_inputs(study, old, self._history.same_inputs)
        self._all_items = work_items(study)
        self.items = select(study, self._all_items, options.only)
        self._retry = {item.id for item in self.items} if options.retry_failed else set()
        self.admitted = False  # whether `start` got as far as storing the study
        self._blank = JobSpec(
            *(str(self.paths.root), "", {}, seconds(self._execution.checkpoint_every)),
            stall_seconds=seconds(self._execution.stall_timeout),
        )
        self._template: JobTemplate | None = None
        if self.executor == "slurm":
            slurm = self._execution.slurm or Slurm()
            self._template = job_template(self.paths, slurm, study.base)
            self._blank = replace(self._blank, memory_mib=_JOB_MEMORY_SHARE * slurm.memory_mib)
        self.python = self._template.launch[-1] if self._template else sys.executable

    def start(self) -> bool:
        """Run or resume the study. Returns False if it was interrupted or cancelled."""
        paths, display = self.paths, Display(self.paths)
        executor = self._make_executor(display.say)
        create_folder(paths, is_new=self._stored is None)
        with controller_lock(paths), closing(display), closing(executor):
            # What has come into a folder that was empty is from the check, or from another run.
            is_known = self._stored or paths.study.exists()
            ledger, stored = Ledger(paths), open_folder(paths, self.study) if is_known else None
            if stored:
                self._catch_up(ledger, stored, display.say)
            admission = self._assess(ledger.state, stored)
            (study, history), added = admit(paths, ledger, stored, self.study, admission)
            for amendment in added:
                display.say(f"Amendment: {amendment.sentence}")
            self.admitted, results = True, Results(paths, self.study, history)
            controller = Controller(results, ledger, executor, display, self.items, self._blank)
            with deferred_signals() as signalled:

                def should_stop() -> bool:
                    return signalled.is_set() or paths.stop_request.exists()

                controller.run(once=self._options.once, should_stop=should_stop)
                if (remembered := remembering(paths, ledger, history)) != history:
                    ledger.store(study, remembered)
                return not should_stop()

    def preview(self) -> Iterator[str]:
        """What `start` would submit if every job succeeded. Writes nothing."""
        paths, ledger = self.paths, read_ledger(self.paths)
        admission = self._assess(ledger, self._stored)
        results = Results(paths, self.study, self._history)
        states = {i.id: read_state(paths, ledger, i.id, results.read(i.id)) for i in self.items}
        waiting = {item for item, s in states.items() if s.status == "pending" and not s.job}
        waiting |= {*admission.superseded, *admission.retried}
        completed = {item for item, s in states.items() if s.status != "failed"} - waiting
        schedule = Schedule(self.items, waiting, completed)
        schedule.held = set(held_arms({i: s for i, s in states.items() if i not in self._retry}))
        slot = Slot(self._template.settings.profiles_per_job if self._template else 1)
        number = ledger.batches
        while wave := list(iter(lambda: schedule.take(slot), [])):
            for batch in wave:
                yield self._show(batch, new_token(number := number + 1))
                for item in batch:
                    schedule.complete(item)

    def _assess(self, ledger: LedgerState, stored: Stored | None) -> Admission:
        return assess(
            *(self.paths, ledger, stored, self.study, self._all_items),
            python=self.python,
            retry=self._retry,
            supersede=self._options.supersede,
        )

    def _show(self, batch: list[WorkItem], token: str) -> str:
        if self._template is None:
            return "\n".join(item.id for item in batch)
        order = order_for(self._blank, token, batch)
        return f"# {shlex.join(self._template.command(token))}\n{self._template.script(order)}"

    def _make_executor(self, say: Callable[[str], None]) -> Executor:
        """Also makes the checks that come before anything is written."""
        study, options, template = self.study, self._options, self._template
        if template:
            template.check_interpreter()
        left, unchecked = self._left_and_unchecked()
        preflight = Preflight(study, left, say)
        if template:
            executor, processes = SlurmExecutor(self.paths, template.settings, say, template), 1
            if preflight.needs().gpus > template.settings.gpus:
                raise InputError("A task has `device: cuda`; set `execution.slurm.gpus: 1`.")
        else:
            slots = preflight.slots(options.jobs or self._execution.jobs, options.threads)
            executor, processes = LocalExecutor(self.paths, slots), slots.count
            self._blank = replace(self._blank, memory_mib=preflight.needs().memory_mib)
        preflight.check(self.python, unchecked, processes)
        return executor

    def _left_and_unchecked(self) -> tuple[Sequence[Profile], set[str]]:
        """The profiles that may start, and the tasks that must first pass the deep check.

        A login node is spared users' environments, which the workers check too.
        """
        study, options = self.study, self._options
        always = KINDS[study.kind].checked_before_run
        is_local = self._template is None
        tasks = {p.task for p in study.profiles if always or (is_local and user_code(p))}
        if not tasks:  # which spares a look at every result
            return study.profiles, tasks
        results, stale = Results(self.paths, study, self._history), {}
        if options.supersede:
            stale = survey(results, self.items, study.base, self.python).stale
        left, proven = left_to_run(results, self.items, stale, retry=options.retry_failed)
        return left, tasks if always else tasks - proven

    def _catch_up(self, ledger: Ledger, stored: Stored, say: Callable[[str], None]) -> None:
        """Settle what ended while no controller ran, so that it can be retried or superseded."""
        for name, reconciler in settlers(self.paths, ledger, stored, self._execution, say):
            for entry in reconciler.settle():
                say(str(entry))
            if reconciler.fatal:  # this run has made its own checks, so it tries again
                say(f"An earlier job gave up. {reconciler.fatal}")
            if name != self.executor and reconciler.live():
                raise InputError(
                    f"This study has {name} jobs in flight. Run it with --executor {name}, or "
                    "stop them with `studyctl cancel`."
                )


def watchers(
    paths: StudyPaths, ledger: LedgerState, execution: Execution, say: Callable[[str], None]
) -> Iterator[Executor]:
    """Each executor that has batches in flight. None of them can submit."""
    names = {batch.executor for batch in ledger.live.values()}
    if "local" in names:
        yield LocalExecutor(paths, WorkerSlots(0))
    if "slurm" in names:
        yield SlurmExecutor(paths, execution.slurm or Slurm(), say)


def settlers(
    paths: StudyPaths,
    ledger: Ledger,
    stored: Stored,
    execution: Execution,
    say: Callable[[str], None],
) -> Iterator[tuple[str, Reconciler]]:
    for executor in watchers(paths, ledger.state, execution, say):
        yield executor.name, Reconciler(Results(paths, *stored), ledger, executor)


def _choose_executor(execution: Execution, options: RunOptions) -> str:
    choice = options.executor or execution.executor
    if choice is None and execution.slurm is not None and shutil.which("sbatch"):
        raise InputError(
            "The manifest has a slurm block and sbatch is on the path, so this may be a login "
            "node. Choose --executor slurm or --executor local, or set execution.executor."
        )
    if choice == "slurm" and options.jobs is not None:
        raise InputError("--jobs counts local workers; on Slurm, set execution.slurm.max_active.")
    return choice or "local"
