"""What a worker does for `studyctl run`: it trains an item, or a batch of seeds."""

import os
import socket
import sys
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import Any

from ....spec.phrases import one_line
from ....spec.planning.shared import SharedStage
from ....spec.profile import Profile
from ....spec.records import read_study
from ....spec.records.fingerprints import Fingerprinter, isolation_key
from ....spec.records.paths import StudyPaths
from ....spec.records.results import Results
from ....spec.records.states import is_disk_full
from ...kinds import load_kind
from ..checks.inputs import changed_input
from ..executors.executor import JobSpec, WrongCode
from ..tensorboard.follower import Follower
from .artifacts import Artifacts
from .provenance_guard import ProvenanceGuard
from .recorder import Recorder
from .supervision import log_line
from .termination import end_if_terminated

_WRITERS = 8  # threads that compress a batch's files, and wait for the disk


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
        if spec.needs_gpu:
            _require_gpu()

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
            end_if_terminated()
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
        end_if_terminated()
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
    end_if_terminated()
    if is_disk_full(error):  # which stops the run, and fails no profile
        raise error
    log_line(artifacts.attempt, "".join(traceback.format_exception(error)).rstrip())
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
