"""One `run`: checking a study against its folder, then handing its work items to a controller."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from ...spec.errors import InputError
from ...spec.kinds import KINDS
from ...spec.profile import Profile
from ...spec.records import Stored, read_ledger
from ...spec.records.amendments import History
from ...spec.records.fingerprints import isolation_key
from ...spec.records.ledger import LedgerState
from ...spec.records.location import folder_of
from ...spec.records.paths import StudyPaths
from ...spec.records.results import Results
from ...spec.records.states import held_arms, read_state
from ...spec.study import Study
from .backend import Backend, Say, catch_up, choose_executor
from .checks.admission import Admission, admit, assess, with_ledger_facts
from .checks.inputs import pin_inputs
from .checks.ownership import create_folder, open_folder
from .checks.preflight import Key, Preflight, left_to_run
from .checks.staleness import Survey, survey
from .controller import Controller, job_for
from .display import Display
from .executors.executor import Executor, JobSpec
from .executors.machine import WorkerSlots
from .items import WorkItem, select, work_items
from .ledger import Ledger, new_token
from .lock import controller_lock, stop_requests
from .work_queue import Slot, WorkQueue


@dataclass(frozen=True)
class RunOptions:
    """The options of `studyctl run`, as docs/running.md describes them."""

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
        self.executor = choose_executor(self._execution, options.executor, options.jobs)
        self._stored = open_folder(self.paths, study)
        old, self._history = self._stored or (None, History())
        self.study = study = pin_inputs(study, old, self._history.same_inputs)
        self._all_items = work_items(study)
        self.items = select(study, self._all_items, options.only)
        self._retry = {item.id for item in self.items} if options.retry_failed else set()
        self.admitted = False  # whether `start` got as far as storing the study
        self._backend = Backend(
            self.executor, self._execution, self.paths, study.base, self.paths.root
        )
        self._template = self._backend.template
        self._surveyed: tuple[object, Survey] | None = None

    def start(self) -> bool:
        """Run or resume the study. Returns False if it was interrupted or cancelled."""
        paths, display = self.paths, Display(self.paths)
        executor, blank = self._open_executor(display.say)
        create_folder(paths, is_new=self._stored is None)
        with controller_lock(paths), closing(display), closing(executor):
            # What has come into a folder that was empty is from the check, or from another run.
            is_known = self._stored or paths.study.exists()
            ledger, stored = Ledger(paths), open_folder(paths, self.study) if is_known else None
            if stored:
                read = Results(paths, *stored).read
                list(catch_up(ledger, read, self._execution, self.executor, display.say))
            admission = self._assess(ledger.state, stored)
            (study, history), added = admit(paths, ledger, stored, self.study, admission)
            for amendment in added:
                display.say(f"Amendment: {amendment.sentence}")
            self.admitted, results = True, Results(paths, self.study, history)
            controller = Controller(ledger, results.read, executor, display, self.items, blank)
            with stop_requests(paths) as should_stop:
                controller.run(once=self._options.once, should_stop=should_stop)
                if (remembered := with_ledger_facts(paths, ledger, history)) != history:
                    ledger.store(study, remembered)
                return not should_stop()

    def preview(self) -> Iterator[str]:
        """The items or job scripts that `start` would submit if all succeeded. Writes nothing."""
        paths, ledger = self.paths, read_ledger(self.paths)
        admission = self._assess(ledger, self._stored)
        results = Results(paths, self.study, self._history)
        states = {i.id: read_state(paths, ledger, i.id, results.read(i.id)) for i in self.items}
        waiting = {item for item, s in states.items() if s.status == "pending" and not s.job}
        waiting |= {*admission.superseded, *admission.retried}
        completed = {item for item, s in states.items() if s.status != "failed"} - waiting
        queue = WorkQueue(self.items, waiting, completed)
        queue.held = set(held_arms({i: s for i, s in states.items() if i not in self._retry}))
        slot = Slot(self._template.settings.profiles_per_job if self._template else 1)
        number = ledger.batches
        while wave := list(iter(lambda: queue.take(slot), [])):
            for batch in wave:
                yield self._show(batch, new_token(number := number + 1))
                for item in batch:
                    queue.complete(item)

    def _assess(self, ledger: LedgerState, stored: Stored | None) -> Admission:
        if stored is None:
            return Admission({}, [], {})
        return assess(
            *(self.paths, ledger, stored, self.study, self._all_items),
            found=self._survey(ledger, stored.history),
            retry=self._retry,
            supersede=self._options.supersede,
        )

    def _survey(self, ledger: LedgerState, history: History) -> Survey:
        """What is stale in the folder. It is read again only if work may have been done since."""
        stamp = object() if ledger.live else (ledger.batches, history)
        if self._surveyed is None or self._surveyed[0] != stamp:
            results, python = Results(self.paths, self.study, history), self._backend.python
            self._surveyed = stamp, survey(results, self._all_items, self.study.base, python)
        return self._surveyed[1]

    def _show(self, batch: list[WorkItem], token: str) -> str:
        if self._template is None:
            return "\n".join(item.id for item in batch)
        spec = job_for(self._backend.blank_job(), token, batch)
        return f"# {shlex.join(self._template.command(token))}\n{self._template.script(spec)}"

    def _open_executor(self, say: Say) -> tuple[Executor, JobSpec]:
        """The executor and its blank job, after the checks that come before anything is written."""
        options, template = self._options, self._template
        left, unchecked = self._left_and_unchecked()
        preflight = Preflight(self.study, left, say)
        needs = preflight.needs()
        if template and needs.gpus > template.settings.gpus:
            raise InputError("A task has `device: cuda`; set `execution.slurm.gpus: 1`.")
        jobs = options.jobs or self._execution.jobs
        slots = WorkerSlots(1) if template else preflight.slots(jobs, options.threads)
        executor = self._backend.open(slots, say)
        preflight.check(self._backend.python, unchecked, slots.count)
        return executor, self._backend.blank_job(needs.memory_mib)

    def _left_and_unchecked(self) -> tuple[Sequence[Profile], set[Key]]:
        """The profiles that may start, and the isolation keys that must first pass the deep check.

        A login node is spared users' environments, which the workers check too.
        """
        study, options = self.study, self._options
        always = KINDS[study.kind].checked_before_run
        is_local = self._template is None
        keys = {k for k in map(isolation_key, study.profiles) if always or (is_local and k)}
        if not keys:  # which spares a look at every result
            return study.profiles, keys
        results, stale = Results(self.paths, study, self._history), {}
        if options.supersede:
            stale = self._survey(read_ledger(self.paths), self._history).stale
        left, proven = left_to_run(results, self.items, stale, retry=options.retry_failed)
        return left, keys if always else keys - proven
