"""Running and cancelling a study: where the parts of this package are put together."""

import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ...spec.errors import InputError
from ...spec.execution import Execution, Slurm, seconds
from ...spec.kinds import KINDS
from ...spec.paths import StudyPaths
from ...spec.records import Results, is_locked, read_ledger, read_state, read_study, write_bytes
from ...spec.study import Study
from .admission import admit, assess, create_folder
from .controller import Controller, order_for
from .display import Display
from .executor import Executor
from .inputs import pin_inputs
from .items import WorkItem, select, work_items
from .ledger import Ledger, new_token
from .local import LocalExecutor
from .lock import controller_lock, deferred_signals
from .machine import Seats
from .preflight import Preflight, left_to_run
from .schedule import Schedule, Slot
from .settle import Settler
from .slurm import SlurmExecutor
from .slurm_script import JobTemplate, job_template

_STOP_SECONDS = 90  # for a controller to notice a request to stop, perhaps over NFS


@dataclass(frozen=True)
class RunOptions:
    output: Path | None = None
    executor: str | None = None
    jobs: int | None = None
    only: Sequence[str] = ()
    once: bool = False
    retry_failed: bool = False
    supersede: bool = False


class Run:
    """A study and the options of one `run`, checked before anything is written."""

    def __init__(self, study: Study, options: RunOptions) -> None:
        self._options, self._execution = options, study.manifest.execution
        self.paths = StudyPaths((options.output or study.output).resolve())
        self.executor = _choose_executor(self._execution, options)
        self._study = study = pin_inputs(study, self.paths)
        self._all_items = work_items(study)
        self.items = select(study, self._all_items, options.only)
        self._retry = {item.id for item in self.items} if options.retry_failed else set()
        self._checkpoint_seconds = seconds(self._execution.checkpoint_every)
        self.admitted = False  # whether `start` got as far as storing the study
        self._template: JobTemplate | None = None
        if self.executor == "slurm":
            self._template = job_template(self.paths, self._execution.slurm or Slurm(), study.base)

    def start(self) -> bool:
        """Run or resume the study. Returns False if it was interrupted or cancelled."""
        paths, display = self.paths, Display(self.paths)
        executor = self._make_executor(display.say)
        create_folder(paths)
        with controller_lock(paths), closing(display), closing(executor):
            ledger = Ledger(paths)
            self._catch_up(ledger, display.say)
            admission = assess(
                paths,
                ledger.state,
                self._study,
                self._all_items,
                retry=self._retry,
                supersede=self._options.supersede,
            )
            for amendment in admit(paths, ledger, self._study, admission):
                display.say(f"Amendment: {amendment.sentence}")
            self.admitted, results = True, Results(paths, self._study)
            controller = Controller(
                results, ledger, executor, display, self.items, self._checkpoint_seconds
            )
            with deferred_signals() as signalled:

                def should_stop() -> bool:
                    return signalled.is_set() or paths.stop_request.exists()

                controller.run(once=self._options.once, should_stop=should_stop)
                return not should_stop()

    def preview(self) -> Iterator[str]:
        """What `start` would submit if every job succeeded. Writes nothing."""
        ledger = read_ledger(self.paths)
        admission = assess(
            self.paths,
            ledger,
            self._study,
            self._all_items,
            retry=self._retry,
            supersede=self._options.supersede,
        )
        results = Results(self.paths, self._study)
        states = {item.id: read_state(results, ledger, item.id) for item in self.items}
        waiting = {item for item, s in states.items() if s.status == "pending" and not s.job}
        waiting |= {*admission.superseded, *admission.retried}
        completed = {item for item, s in states.items() if s.status != "failed"} - waiting
        schedule = Schedule(self.items, waiting, completed)
        slot = Slot(self._template.settings.profiles_per_job if self._template else 1)
        number = ledger.batches
        while wave := list(iter(lambda: schedule.take(slot), [])):
            for batch in wave:
                yield self._show(batch, new_token(number := number + 1))
                for item in batch:
                    schedule.complete(item)

    def _show(self, batch: list[WorkItem], token: str) -> str:
        if self._template is None:
            return "\n".join(item.id for item in batch)
        order = order_for(self.paths, token, batch, self._checkpoint_seconds)
        return f"# {shlex.join(self._template.command(token))}\n{self._template.script(order)}"

    def _make_executor(self, say: Callable[[str], None]) -> Executor:
        """Also makes the checks that come before anything is written."""
        study, options, template = self._study, self._options, self._template
        checked = KINDS[study.kind].checked_before_run
        left = study.profiles
        if checked:  # which is worth a look at every result, to spare a finished study the check
            retry, supersede = options.retry_failed, options.supersede
            left = left_to_run(self.paths, study, self.items, retry=retry, supersede=supersede)
        preflight = Preflight(study, left, say)
        if template:
            executor = SlurmExecutor(self.paths, template.settings, say, template)
            template.check_interpreter()
            if preflight.needs().gpus > template.settings.gpus:
                raise InputError("A task has `device: cuda`; set `execution.slurm.gpus: 1`.")
        else:
            seats = preflight.seats(options.jobs or self._execution.jobs)
            executor = LocalExecutor(self.paths, seats)
        if checked:
            preflight.check(template.launch[-1] if template else sys.executable)
        return executor

    def _catch_up(self, ledger: Ledger, say: Callable[[str], None]) -> None:
        """Settle what ended while no controller ran, so that it can be retried or superseded."""
        for name, settler in _settlers(self.paths, ledger, self._execution, say):
            for entry in settler.settle():
                say(str(entry))
            if settler.fatal:  # this run has made its own checks, so it tries again
                say(f"An earlier job gave up. {settler.fatal}")
            if name != self.executor and settler.live():
                raise InputError(
                    f"This study has {name} jobs in flight. Run it with --executor {name}, or "
                    "stop them with `studyctl cancel`."
                )


def cancel_study(folder: Path) -> None:
    """Stop the study's controller and its jobs. What they had not finished is pending again."""
    paths = StudyPaths(folder.resolve())
    say = Display(paths).say
    study, _ = read_study(paths)
    if is_locked(paths.lock):
        say("Asking the controller to stop.")
        write_bytes(paths.stop_request, b"")
    with controller_lock(paths, _STOP_SECONDS):
        ledger = Ledger(paths)
        for _, settler in _settlers(paths, ledger, study.manifest.execution, say):
            for entry in settler.settle():  # what has already died was not cancelled
                say(str(entry))
            for entry in settler.cancel():
                say(str(entry))
        if ledger.state.live:
            raise InputError("Some jobs have not stopped yet; run `studyctl cancel` again.")


def _settlers(
    paths: StudyPaths, ledger: Ledger, execution: Execution, say: Callable[[str], None]
) -> Iterator[tuple[str, Settler]]:
    """One for each executor that has batches in flight. None of them can submit."""
    if not ledger.state.live:
        return
    results = Results(paths, read_study(paths)[0])
    if ledger.live("local"):
        yield "local", Settler(results, ledger, LocalExecutor(paths, Seats(0)))
    if ledger.live("slurm"):
        executor = SlurmExecutor(paths, execution.slurm or Slurm(), say)
        yield "slurm", Settler(results, ledger, executor)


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
