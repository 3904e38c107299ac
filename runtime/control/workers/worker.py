"""The worker process. It carries out each JobSpec on its standard input, and answers each."""

import faulthandler
import json
import os
import socket
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import chain, islice, takewhile
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NoReturn, Protocol

from filelock import FileLock

from ....spec.files import link_or_copy
from ....spec.phrases import one_line
from ....spec.planning.shared import SharedStage
from ....spec.profile import Profile
from ....spec.records import read_study
from ....spec.records.fingerprints import Fingerprinter, isolation_key
from ....spec.records.paths import AttemptPaths, StudyPaths
from ....spec.records.results import Results
from ....spec.records.states import all_failed_alike, arm_of, is_disk_full, read_failure
from ...kinds import load_kind
from ...verify.attempt import Verifying
from ..checks.inputs import changed_input
from ..executors.executor import (
    DISK_FULL,
    EXIT_DISK_FULL,
    EXIT_WRONG_CODE,
    STOP_MARK,
    WORKER_ARGUMENTS,
    JobSpec,
    WrongCode,
)
from ..tensorboard.follower import Follower
from .artifacts import Artifacts
from .children import guard_children, memory_mib
from .claims import claim
from .provenance_guard import ProvenanceGuard
from .recorder import Recorder
from .watchdog import watched

_WRITERS = 8  # threads that compress a batch's files, and wait for the disk


@contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """Send output to `log`, by file descriptor, so that what native libraries print goes too."""
    job_log = os.dup(2)
    with log.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        for descriptor in (1, 2):
            os.dup2(job_log, descriptor)
        os.close(job_log)


@contextmanager
def _supervised(spec: JobSpec, *attempts: AttemptPaths) -> Iterator[None]:
    """Log the block's output in the first attempt, and end the process for all if it stalls."""
    first, *others = attempts
    with _output_to(first.log), first.stack.open("wb") as stack:
        for attempt in others:
            _log(attempt, f"The log of its batch is {first.log}.")
            link_or_copy(first.stack, attempt.stack)
        with watched(spec.stall_seconds, stack, *(attempt.heartbeat for attempt in attempts)):
            yield
    for attempt in attempts:
        attempt.stack.unlink(missing_ok=True)
        attempt.heartbeat.unlink(missing_ok=True)


def _log(attempt: AttemptPaths, text: str) -> None:
    with attempt.log.open("a", errors="backslashreplace") as log:
        print(text, file=log)


class Work(Protocol):
    """What a worker does with its items, which are named by their ids: train or verify them."""

    def check(self, spec: JobSpec) -> None:
        """Raise WrongCode if this process must start none of the job's items."""

    def isolation_key(self, item: str) -> tuple[str, ...]:
        """Items share a process only if they agree in this."""
        ...

    def prepare(self, item: str) -> None:
        """Called before the item is claimed. It may raise WrongCode."""

    def is_done(self, item: str) -> bool: ...

    def attempt(self, spec: JobSpec, item: str) -> None:
        """Do the work, and write either the item's result or the attempt's failure."""


class TrainingWork:
    """The `Work` of `studyctl run`. Its items are pilots, profiles and shared stages."""

    def __init__(self, paths: StudyPaths) -> None:
        self._paths = paths
        self._read_plan()
        self._recorder: Recorder | None = None
        # Started before the recorder listens, so that it counts as no program of a profile.
        self._follower = Follower() if self._study.manifest.execution.tensorboard else None
        os.chdir(self._study.base)

    def _read_plan(self) -> None:
        self._study, self._history = read_study(self._paths)
        self._results = Results(self._paths, self._study, self._history)
        self._fingerprint = Fingerprinter()

    def check(self, spec: JobSpec) -> None:
        if self._study.tuning_runs and self._changed_parts(spec):
            self._read_plan()  # tuning may have made a choice since this worker started
        if changed := self._changed_parts(spec):
            raise WrongCode(f"the {' and '.join(changed)} fingerprint changed after submission.")

    def _changed_parts(self, spec: JobSpec) -> list[str]:
        """The parts of a fingerprint in which the job and the plan first differ."""
        for item, digests in spec.items.items():
            work = self._results.planned.get(item)
            actual = self._fingerprint(work).digests if work else {}
            if changed := [part for part in digests if actual.get(part) != digests[part]]:
                return changed
        return []

    def isolation_key(self, item: str) -> tuple[str, ...]:
        return isolation_key(self._profile(item))

    def prepare(self, item: str) -> None:
        profile = self._profile(item)
        self._recorder = self._recorder or Recorder(self._study, self._paths, profile)
        self._recorder.begin(profile)
        if changed := changed_input(profile, self._study.base, self._history.same_inputs):
            raise WrongCode(f"the input {one_line(changed)} changed after submission.")

    def is_done(self, item: str) -> bool:
        return self._results.read(item) is not None

    def can_batch(self, item: str) -> bool:
        from ...kinds.batches import can_batch  # which loads JAX

        try:
            return can_batch(self._profile(item), self._study.base)
        except (Exception, SystemExit):  # the item's own attempt will record it
            return False

    def attempt(self, spec: JobSpec, item: str) -> None:
        work, artifacts = self._results.planned[item], self._artifacts(spec, item)
        try:
            kind = load_kind(self._study.kind)
            artifacts.begin()
            with self._following(item):
                if isinstance(work, SharedStage):
                    outcome = kind.prepare(work.need.name, work.profile, artifacts)
                else:
                    outcome = kind.run(work, artifacts)
            artifacts.publish(outcome)
        except (Exception, SystemExit) as error:
            _fail(artifacts, error)

    def attempt_batch(self, spec: JobSpec, items: Sequence[str], width: int) -> None:
        """As `attempt` for each, but they train as one program for `width` seeds."""
        from ...kinds.batches import train_batch

        kind, writers = load_kind(self._study.kind), ThreadPoolExecutor(_WRITERS)
        going = {item: self._artifacts(spec, item, writers) for item in items}

        def for_each(step: Callable[[str, Artifacts], Any]) -> dict[str, Any]:
            results = {}
            for item in list(going):
                try:
                    results[item] = step(item, going[item])
                except (Exception, SystemExit) as error:
                    _fail(going.pop(item), error)
            return results

        with writers, self._following(*items):
            for_each(lambda _, artifacts: artifacts.begin())
            try:
                members = [(self._profile(item), own) for item, own in going.items()]
                train_batch(members, width, lambda p, error: _fail(going.pop(p.id), error))
            except (Exception, SystemExit) as error:
                if is_disk_full(error):
                    raise
                traceback.print_exc()
                cause = one_line(f"{type(error).__name__}: {error}"[:300])
                for first in islice(going.values(), 1):
                    first.note(f"Its batch failed ({cause}), so the seeds went on one at a time.")
            outcomes = for_each(lambda item, artifacts: kind.run(self._profile(item), artifacts))
        for_each(lambda item, artifacts: artifacts.publish(outcomes[item]))

    def _artifacts(self, spec: JobSpec, item: str, writers: Executor | None = None) -> Artifacts:
        assert self._recorder is not None
        work = self._results.planned[item]
        guard = ProvenanceGuard(self._paths, self._recorder, self._profile(item))
        fingerprint = self._fingerprint(work)
        return Artifacts(spec, work, self._study, self._results, fingerprint, guard, writers)

    def _following(self, *items: str) -> AbstractContextManager[None]:
        if self._follower is None:
            return nullcontext()
        return self._follower.following(*map(self._paths.item, items))

    def _profile(self, item: str) -> Profile:
        work = self._results.planned[item]
        return work if isinstance(work, Profile) else work.profile


def _fail(artifacts: Artifacts, error: BaseException) -> None:
    if is_disk_full(error):  # which stops the run, and fails no profile
        raise error
    _log(artifacts.attempt, "".join(traceback.format_exception(error)).rstrip())
    artifacts.fail(error)
    artifacts.attempt.stack.unlink(missing_ok=True)  # its batch may yet stall


def _require_gpu() -> None:
    """Stop before anything is claimed if JAX would train on the CPU, as it may without a word."""
    from ...training.program import configure_jax, on_cpu  # which loads JAX

    configure_jax()
    try:
        found = "JAX finds only the CPU" if on_cpu() else None
    except Exception as error:
        found = f"JAX cannot open it ({one_line(str(error)[:300]) or type(error).__name__})"
    if found:
        raise WrongCode(
            f"a worker on {socket.gethostname()} was given a GPU, but {found}. Install JAX's CUDA "
            f"build for {sys.executable}, as in `pip install 'jax[cuda13]'`, or ask for no GPU: "
            "unset JAX_PLATFORMS, or on Slurm set execution.slurm.gpus to 0."
        )


class Worker:
    """Gives each item of a job one attempt: claimed, logged, and ended if it stalls."""

    def __init__(self, first: JobSpec) -> None:
        self._paths = StudyPaths(Path(first.folder))
        self._work: Work = {"train": TrainingWork, "verify": Verifying}[first.work](self._paths)
        self._isolation_key: tuple[str, ...] | None = None

    def carry_out(self, spec: JobSpec) -> JobSpec | None:
        """Attempt the job's items in turn. Returns the rest, if that needs a fresh process."""
        self._work.check(spec)
        if spec.needs_gpu:
            _require_gpu()
        left = dict(spec.items)
        failures: dict[str, list[str | None]] = defaultdict(list)
        for item in spec.items:
            if item not in left:  # it was in an earlier item's batch
                continue
            key = self._work.isolation_key(item)
            if self._isolation_key is None:
                self._isolation_key = key
            elif self._isolation_key != key or _has_outgrown(spec):
                return replace(spec, items=left)
            if spec.holds_back_arms and all_failed_alike(failures[arm_of(item)]):
                del left[item]
                continue
            for each in self._attempt(spec, left):
                failure = read_failure(self._paths.item(each).attempt(spec.token))
                failures[arm_of(each)].append(failure["reason"] if failure else None)
                del left[each]
        return None

    def _attempt(self, spec: JobSpec, waiting: Collection[str]) -> list[str]:
        """Attempt the first item, with any that can train in one batch with it. Returns those."""
        if not self._paths.ledger.exists():
            raise WrongCode(f"{self._paths.root} was deleted or moved after submission.")
        work, first = self._work, next(iter(waiting))
        work.prepare(first)
        items, width = self._batch(spec, waiting)
        with ExitStack() as locks:
            attempts = {item: own for item in items if (own := self._claim(spec, item, locks))}
            if not attempts:
                return items
            with _supervised(spec, *attempts.values()):
                if width > 1 and isinstance(work, TrainingWork):
                    work.attempt_batch(spec, list(attempts), width)
                else:
                    work.attempt(spec, first)
        return items

    def _batch(self, spec: JobSpec, waiting: Collection[str]) -> tuple[list[str], int]:
        """The first items that train together, and the number of seeds for which to compile."""
        work, first = self._work, next(iter(waiting))
        size = spec.batch_sizes.get(arm := arm_of(first), 1)
        items = list(takewhile(lambda item: arm_of(item) == arm, islice(waiting, size)))
        # A program for the arm's other batches serves this one too, unless it is far too wide.
        width = size if first.startswith("pilot/") or 2 * len(items) > size else len(items)
        if width > 1 and isinstance(work, TrainingWork):
            with watched(spec.stall_seconds, sys.stderr):
                if work.can_batch(first):
                    return items, width
        return [first], 1

    def _claim(self, spec: JobSpec, item: str, locks: ExitStack) -> AttemptPaths | None:
        """The item's attempt, unless that is taken or not needed."""
        files = self._paths.item(item)
        files.root.mkdir(parents=True, exist_ok=True)
        attempt = files.attempt(spec.token)
        # The lock comes first, so that a claim with no lock means that its worker is gone.
        lock = locks.enter_context(FileLock(files.lock))
        if not claim(attempt) or self._work.is_done(item):
            lock.release()  # another job may be waiting for it
            return None
        _log(attempt, f"Attempt {spec.token} at {item}.")
        return attempt


def _has_outgrown(spec: JobSpec) -> bool:
    held = memory_mib()
    if spec.memory_mib is None or held <= spec.memory_mib:
        return False
    print(f"This worker holds {held:,.0f} MiB, so a new one replaces it.", file=sys.stderr)
    return True


def serve() -> int:
    """Carry out jobs until standard input ends, and return the exit status.

    An argument is the file descriptor of the job that `start_afresh` left unfinished.
    """
    environment, folder = dict(os.environ), Path.cwd()
    end_children = guard_children()
    # Keep the controller's channel away from whatever users' code reads and prints.
    jobs, replies = os.fdopen(os.dup(0)), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def start_afresh(left: JobSpec) -> NoReturn:
        """Replace this process by a new worker. Its id and channel stay, so no executor notices."""
        end_children()
        with TemporaryFile("w+") as handover:
            handover.write(left.to_line())
            handover.seek(0)
            os.set_inheritable(handover.fileno(), True)
            os.dup2(jobs.fileno(), 0)
            os.dup2(replies, 1)
            os.chdir(folder)
            arguments = [sys.executable, *WORKER_ARGUMENTS, str(handover.fileno())]
            os.execve(sys.executable, arguments, environment)

    worker = None
    try:
        for line in chain(*map(_handed_over, sys.argv[1:]), jobs):
            spec = JobSpec(**json.loads(line))
            worker = worker or Worker(spec)
            if left := worker.carry_out(spec):
                start_afresh(left)
            os.write(replies, b"\n")
    except WrongCode as error:
        print(f"{STOP_MARK}{error}", file=sys.stderr)
        return EXIT_WRONG_CODE
    except ConnectionError:  # the controller is gone
        pass
    except OSError as error:
        if not is_disk_full(error):
            raise
        with suppress(OSError):
            os.write(2, f"{STOP_MARK}{DISK_FULL}\n".encode())
        return EXIT_DISK_FULL
    return 0


def _handed_over(descriptor: str) -> list[str]:
    with os.fdopen(int(descriptor)) as handover:
        return handover.readlines()


def main() -> NoReturn:
    faulthandler.enable()
    status = 1
    try:
        status = serve()
    except Exception:
        traceback.print_exc()
    finally:
        # An ordinary exit would wait for an environment's threads and children, perhaps for ever.
        os._exit(status)


if __name__ == "__main__":
    main()
