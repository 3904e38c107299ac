"""One `run`: checking a study against its folder, then handing its work items to a controller."""

import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from ...spec.errors import InputError
from ...spec.kinds import KINDS
from ...spec.planning.adaptive.choice import point_text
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
from .adapting import Pacing, Score, Tuned, tune
from .backend import Backend, Say, catch_up, choose_executor
from .batching import Batching, most_seeds
from .checks.admission import Admission, admit, assess, with_ledger_facts
from .checks.inputs import pin_inputs
from .checks.ownership import create_folder, open_folder
from .checks.preflight import Key, Preflight, left_to_run
from .checks.staleness import Survey, survey
from .controller import Controller, job_for
from .display import Display
from .executors.executor import Executor, JobSpec
from .executors.machine import WorkerSlots, allowed_cores, jax_takes_gpu
from .executors.slurm import slot_for
from .items import WorkItem, select, work_items
from .ledger import Ledger, new_token
from .lock import controller_lock, stop_requests
from .sharing import take_job
from .tensorboard.files import is_behind, remove_events
from .tensorboard.follower import check_interpreter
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

    @property
    def names_seeds(self) -> bool:
        return any(each.startswith("seed=") for each in self.only)


class Run:
    """A study and the options of one `run`, checked before anything is written.

    A study with tuning or `until: decided` needs `score`.
    """

    def __init__(self, study: Study, options: RunOptions, score: Score = lambda *_: None) -> None:
        self._options, self._execution, self._score = options, study.manifest.execution, score
        self._execution.require_extras()
        if options.output is None and study.file_name:
            study = replace(study, output=folder_of(study.base / study.file_name, study.output))
        self.paths = StudyPaths((options.output or study.output).resolve())
        self.executor = choose_executor(self._execution, options.executor, options.jobs)
        self._stored = open_folder(self.paths, study)
        old, self._history = self._stored or (None, History())
        study = pin_inputs(study, old, self._history.same_inputs)
        study = replace(study, choices=old.choices) if old and old.choices else study
        self._offered: set[str] = set()  # the items that have had their chance of a retry
        self._adopt(tune(study, self.paths, self._history, score))
        self.admitted = False  # whether `start` got as far as storing the study
        self._backend = Backend(
            self.executor, self._execution, self.paths, study.base, self.paths.root
        )
        self._template = self._backend.template
        self._on_gpu = KINDS[study.kind].trains_with_jax and (
            self._template.settings.gpu_count > 0 if self._template else jax_takes_gpu()
        )
        if self._execution.tensorboard:
            check_interpreter(self._backend.python)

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
                self._retune()
            stored = self._admit(ledger, stored, display.say)
            if self._execution.tensorboard:
                self._write_missing_events(display.say)
            with stop_requests(paths) as should_stop:
                while True:  # again whenever tuning has made a choice, with the same workers
                    self._work(ledger, executor, display, blank, should_stop)
                    if (
                        history := with_ledger_facts(paths, ledger, self._history)
                    ) != self._history:
                        stored = Stored(stored.study, history)
                        ledger.store(*stored)
                    if should_stop() or not self._retune():
                        return not should_stop()
                    stored = self._admit(ledger, stored, display.say)

    def _adopt(self, tuned: Tuned) -> None:
        """Plan the work for the choices that tuning has made so far."""
        self._tuned, self.study, only = tuned, tuned.study, self._options.only
        items, unsettled = work_items(self.study), tuned.unsettled
        self._all_items = [item for item in items if item.id not in unsettled]
        self.items = select(self.study, items, only)
        waiting = tuned.waiting
        self._startable = select(self.study, items, only, waiting) if waiting else self.items
        self._surveyed: tuple[object, Survey] | None = None

    def _retune(self) -> bool:
        """Take in the tuning results that are there now, and say whether that changes the plan."""
        was, now = self._tuned, tune(self.study, self.paths, self._history, self._score)
        if changed := (now.study.choices, now.unfinished) != (was.study.choices, was.unfinished):
            self._adopt(now)
        return changed

    @property
    def _retry(self) -> set[str]:
        return {item.id for item in self.items if self._options.retry_failed} - self._offered

    def _admit(self, ledger: Ledger, stored: Stored | None, say: Say) -> Stored:
        """Fit the plan to the folder, and store it."""
        recorded = stored.study.choices if stored else {}
        for name, search in self._tuned.searches.items():
            if search.best and search.best.values and search.best.name != recorded.get(name):
                say(f"Tuning chose {point_text(search.best.values)} for {name}.")
        admission = self._assess(ledger.state, stored)
        for item in admission.superseded:  # or TensorBoard would show the archive's runs too
            remove_events(self.paths.item(item))
        stored, added = admit(self.paths, ledger, stored, self.study, admission)
        for amendment in added:
            say(f"Amendment: {amendment.sentence}")
        self.admitted, self._history = True, stored.history
        self._offered.update(item.id for item in self._all_items)
        if admission.superseded:
            self._retune()
        return stored

    def _write_missing_events(self, say: Say) -> None:
        """Give event files to the items that finished without them."""
        from .tensorboard.mirror import Mirror

        for files in (self.paths.item(item.id) for item in self._all_items):
            if files.result.exists() and is_behind(files):
                Mirror(files).finish()
        say(f"To watch: tensorboard --logdir {shlex.quote(str(self.paths.root))}")

    def _work(
        self,
        ledger: Ledger,
        executor: Executor,
        display: Display,
        blank: JobSpec,
        should_stop: Callable[[], bool],
    ) -> None:
        results = Results(self.paths, self.study, self._history)
        pacing = self._pacing(results, ledger.state, self._startable)
        items = pacing.items if pacing else self._startable
        batching = self._batching(results, executor.capacity, pacing)
        controller = Controller(
            ledger,
            results.read,
            executor,
            display,
            items,
            blank,
            pacing=pacing,
            batching=batching,
            seeds_named=self._options.names_seeds,
        )
        controller.run(once=self._options.once, should_stop=should_stop)

    def _batching(self, results: Results, workers: int, pacing: Pacing | None) -> Batching:
        if not KINDS[self.study.kind].trains_with_jax:
            return Batching()
        in_waves = pacing is not None
        most = most_seeds(self._execution.batch_size, on_gpu=self._on_gpu, stops_early=in_waves)
        if slurm := self._template and self._template.settings:
            workers = slurm.jobs_at_once
            if slurm.profiles_per_job:  # the manifest says how to share the profiles among the jobs
                most, workers = min(most, slurm.profiles_per_job), 1
        return Batching(self.items, most, workers, results.metadata, in_waves=in_waves)

    def _pacing(
        self,
        results: Results,
        ledger: LedgerState,
        items: Sequence[WorkItem],
        reopened: Collection[str] = (),
    ) -> Pacing | None:
        """None unless seeds run in waves. Those that --only names start regardless."""
        names_seeds = self._options.names_seeds
        if names_seeds or not self.study.stops_early or all(item.stage != "full" for item in items):
            return None
        return Pacing(self.study, results, ledger, items, self._score, reopened)

    def preview(self) -> Iterator[str]:
        """The items or job scripts that `start` would submit if all succeeded. Writes nothing.

        It ends with a comment at the point where the rest depends on results.
        """
        paths, ledger = self.paths, read_ledger(self.paths)
        admission = self._assess(ledger, self._stored)
        results = Results(paths, self.study, self._history)
        states = {i.id: read_state(paths, ledger, i.id, results.read(i.id)) for i in self.items}
        waiting = {item for item, s in states.items() if s.status == "pending" and not s.job}
        waiting |= {*admission.superseded, *admission.retried}
        completed = {item for item, s in states.items() if s.status != "failed"} - waiting
        items, retry = self._startable, self._retry
        if any(item.startswith("tuning/") for item in admission.superseded):
            items = [item for item in items if item.stage != "full"]
        pacing = self._pacing(results, ledger, items, {*admission.superseded, *admission.retried})
        queue = WorkQueue(items, waiting, completed, pacing.optional if pacing else ())
        queue.held = set(held_arms({i: s for i, s in states.items() if i not in retry}))
        workers = self._options.jobs or self._execution.jobs or len(allowed_cores())
        batching = self._batching(results, workers, pacing)
        if pacing:
            capacity = self._template.settings.capacity if self._template else workers
            queue.keep_to(pacing.due(capacity, batching.size, queued=bool(self._template)))
        number = ledger.batches
        while wave := list(self._jobs_for(queue, batching, ledger.job_length)):
            for batch in wave:
                yield self._show(batch, new_token(number := number + 1), batching)
                for item in batch:
                    queue.complete(item)
                    waiting.discard(item.id)
        if len(items) < len(self.items):
            yield "# What runs after the tuning depends on its results."
        elif pacing and any(item.id in waiting for item in pacing.items):
            yield "# Further seeds run only while a comparison is not settled."

    def _jobs_for(
        self, queue: WorkQueue, batching: Batching, job_length: int | None
    ) -> Iterator[list[WorkItem]]:
        """The jobs for all that is ready, as if each round of them ended together."""
        slurm = self._template and self._template.settings
        while queue.has_ready():
            under_way = 0
            for free in range(slurm.jobs_at_once if slurm else 1, 0, -1):
                slot = slot_for(slurm, free) if slurm else Slot()
                if batch := take_job(queue, slot, batching.size, under_way, job_length):
                    under_way += len(batch)
                    yield batch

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

    def _show(self, batch: list[WorkItem], token: str, batching: Batching) -> str:
        if self._template is None:
            return "\n".join(item.id for item in batch)
        spec = job_for(self._blank_job(), token, batch, batching)
        return f"# {shlex.join(self._template.command(token))}\n{self._template.script(spec)}"

    def _blank_job(self, local_memory_mib: int | None = None) -> JobSpec:
        return replace(self._backend.blank_job(local_memory_mib), needs_gpu=self._on_gpu)

    def _open_executor(self, say: Say) -> tuple[Executor, JobSpec]:
        """The executor and its blank job, after the checks that come before anything is written."""
        options, template = self._options, self._template
        left, unchecked = self._left_and_unchecked()
        preflight = Preflight(self.study, left, say)
        needs = preflight.needs(is_local=template is None)
        if self._on_gpu:
            fix = "Set `execution.slurm.gpus: 0`." if template else "Unset JAX_PLATFORMS."
            preflight.require_gpu_work(fix)
        if template and needs.gpus > template.settings.gpu_count:
            raise InputError("A task has `device: cuda`; set `execution.slurm.gpus: 1`.")
        jobs = options.jobs or self._execution.jobs
        slots = WorkerSlots(1) if template else preflight.slots(jobs, options.threads)
        executor = self._backend.open(slots, say)
        preflight.check(self._backend.python, unchecked, slots.count)
        return executor, self._blank_job(needs.memory_mib)

    def _left_and_unchecked(self) -> tuple[Sequence[Profile], set[Key]]:
        """The profiles that may start, and the isolation keys that must first pass the deep check.

        A login node is spared users' environments, which the workers check too.
        """
        study, options = self.study, self._options
        always = KINDS[study.kind].checked_before_run
        is_local = self._template is None
        keys = {k for k in map(isolation_key, study.runs) if always or (is_local and k)}
        if not keys:  # which spares a look at every result
            return (*study.tuning_runs, *study.profiles), keys
        results, stale = Results(self.paths, study, self._history), {}
        if options.supersede:
            stale = self._survey(read_ledger(self.paths), self._history).stale
        items = self.items
        if study.stops_early and self._stored and not (stale or options.retry_failed):
            pacing = self._pacing(results, read_ledger(self.paths), items)
            items = pacing.items if pacing and not self._tuned.unfinished else items
        left, proven = left_to_run(results, items, stale, retry=options.retry_failed)
        return left, keys if always else keys - proven
