"""The worker process. It reads orders from standard input until that ends, and answers each."""

import errno
import faulthandler
import json
import os
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import NoReturn

from filelock import FileLock

from ....spec.phrases import one_line
from ....spec.planning.shared import SharedStage
from ....spec.profile import Profile
from ....spec.records import read_study
from ....spec.records.fingerprints import Fingerprinter, isolation_key
from ....spec.records.paths import StudyPaths
from ....spec.records.results import Results
from ....spec.records.states import arm_of, is_hopeless, read_failure
from ...kinds import load_kind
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
from .artifacts import Artifacts
from .children import guard_children, memory_mib
from .claims import claim
from .recorder import Recorder
from .watchdog import watched
from .witness import Witness

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """Redirect the descriptors themselves, since native libraries write to them too."""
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


class Worker:
    def __init__(self, paths: StudyPaths) -> None:
        self._paths = paths
        self._study, self._history = read_study(paths)
        self._results = Results(paths, self._study, self._history)
        self._items = self._results.planned
        self._fingerprint = Fingerprinter()
        self._recorder: Recorder | None = None
        self._serves: tuple[str, ...] = ()
        os.chdir(self._study.base)

    def carry_out(self, order: JobSpec) -> JobSpec | None:
        """Returns what is left of the order, if that needs a fresh process."""
        for item, digests in order.items.items():
            work = self._items.get(item)
            actual = self._fingerprint(work).digests if work else {}
            changed = [part for part in digests if actual.get(part) != digests[part]]
            if work is None or changed:
                raise WrongCode(
                    f"the {' and '.join(changed)} fingerprint changed after submission."
                )
        left = dict(order.items)
        failures: dict[str, list[str | None]] = defaultdict(list)
        for item in order.items:
            work = self._items[item]
            profile = work if isinstance(work, Profile) else work.profile
            if self._recorder is None:
                self._recorder = Recorder(self._study, self._paths, profile)
                self._serves = isolation_key(profile)
            elif self._serves != isolation_key(profile) or self._has_outgrown(order):
                return replace(order, items=left)
            if not is_hopeless(failures[arm_of(item)]):
                self._take_on(order, work, profile, Witness(self._paths, self._recorder, profile))
                failure = read_failure(self._paths.item(item).attempt(order.token))
                failures[arm_of(item)].append(failure["reason"] if failure else None)
            del left[item]
        return None

    def _has_outgrown(self, order: JobSpec) -> bool:
        held = memory_mib()
        if order.memory_mib is None or held <= order.memory_mib:
            return False
        print(f"This worker holds {held:,.0f} MiB, so a new one replaces it.", file=sys.stderr)
        return True

    def _take_on(
        self, order: JobSpec, work: Profile | SharedStage, profile: Profile, witness: Witness
    ) -> None:
        if not self._paths.ledger.exists():
            raise WrongCode(f"{self._paths.root} was deleted or moved after submission.")
        if changed := changed_input(profile, self._study.base, self._history.same_inputs):
            raise WrongCode(f"the input {one_line(changed)} changed after submission.")
        files = self._paths.item(work.id)
        files.root.mkdir(parents=True, exist_ok=True)
        attempt = files.attempt(order.token)
        # The lock comes first, so that a claim with no lock means that its worker is gone.
        with FileLock(files.lock):
            if not claim(attempt) or self._results.read(work.id):
                return
            with (
                _output_to(attempt.log),
                attempt.stack.open("wb") as stack,
                watched(order.stall_seconds, stack, attempt.heartbeat),
            ):
                self._attempt(order, work, witness)
            for done in (attempt.stack, attempt.heartbeat):
                done.unlink(missing_ok=True)

    def _attempt(self, order: JobSpec, work: Profile | SharedStage, witness: Witness) -> None:
        print(f"Attempt {order.token} at {work.id}.", flush=True)
        fingerprint = self._fingerprint(work)
        artifacts = Artifacts(order, work, self._study, self._results, fingerprint, witness)
        try:
            kind = load_kind(self._study.kind)
            artifacts.begin()
            if isinstance(work, SharedStage):
                artifacts.publish(kind.prepare(work.need.name, work.profile, artifacts))
            else:
                artifacts.publish(kind.run(work, artifacts))
        except (Exception, SystemExit) as error:
            if isinstance(error, OSError) and error.errno in _NO_SPACE:
                raise
            traceback.print_exc()
            artifacts.fail(error)


def serve() -> int:
    """Carry out the orders. An argument is the descriptor of one that an earlier process left."""
    environment, folder = dict(os.environ), Path.cwd()
    end_children = guard_children()
    # Keep the controller's channel away from whatever users' code reads and prints.
    orders, replies = os.fdopen(os.dup(0)), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def start_afresh(left: JobSpec) -> NoReturn:
        """With the same process id and channel, so that no executor has to know."""
        end_children()
        with TemporaryFile("w+") as handover:
            handover.write(left.to_line())
            handover.seek(0)
            os.set_inheritable(handover.fileno(), True)
            os.dup2(orders.fileno(), 0)
            os.dup2(replies, 1)
            os.chdir(folder)
            arguments = [sys.executable, *WORKER_ARGUMENTS, str(handover.fileno())]
            os.execve(sys.executable, arguments, environment)

    worker = None
    try:
        for line in chain(*map(_handed_over, sys.argv[1:]), orders):
            order = JobSpec(**json.loads(line))
            worker = worker or Worker(StudyPaths(Path(order.folder)))
            if left := worker.carry_out(order):
                start_afresh(left)
            os.write(replies, b"\n")
    except WrongCode as error:
        print(f"{STOP_MARK}{error}", file=sys.stderr)
        return EXIT_WRONG_CODE
    except ConnectionError:  # the controller is gone
        pass
    except OSError as error:
        if error.errno not in _NO_SPACE:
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
