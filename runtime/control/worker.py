"""The worker process. It reads orders from standard input until that ends, and answers each."""

import errno
import faulthandler
import json
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from ...spec.fingerprints import Fingerprinter
from ...spec.paths import StudyPaths
from ...spec.phrases import one_line
from ...spec.profile import Profile
from ...spec.records import Results, read_study
from ...spec.shared import SharedStage
from ...spec.sources import source_digest
from ..kinds import load_kind
from .artifacts import Artifacts
from .claims import claim
from .executor import DISK_FULL, EXIT_DISK_FULL, EXIT_WRONG_CODE, STOP_MARK, Order
from .inputs import changed_input

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


class WrongCode(BaseException):
    """Not an Exception: no item is to blame, and no kind may catch it."""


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
        study, _ = read_study(paths)
        self._study = study
        self._results = Results(paths, study)
        self._items = self._results.planned
        self._fingerprint = Fingerprinter(study.base)
        self._checked_modules: set[str] = set()
        os.chdir(study.base)

    def carry_out(self, order: Order) -> None:
        for item, digests in order.items.items():
            work = self._items.get(item)
            actual = self._fingerprint(work).digests if work else {}
            changed = [part for part in digests if actual.get(part) != digests[part]]
            if work is None or changed:
                raise WrongCode(
                    f"the {' and '.join(changed)} fingerprint changed after submission."
                )
        for item in order.items:
            self._check_inputs(self._items[item])
            files = self._paths.item(item)
            files.root.mkdir(parents=True, exist_ok=True)
            attempt = files.attempt(order.token)
            # The lock comes first, so that a claim with no lock means that its worker is gone.
            with FileLock(files.lock):
                if claim(attempt) and not self._results.read(item):
                    with _output_to(attempt.log):
                        self._attempt(order, self._items[item])

    def _attempt(self, order: Order, work: Profile | SharedStage) -> None:
        print(f"Attempt {order.token} at {work.id}.", flush=True)
        artifacts = Artifacts(order, work, self._study, self._fingerprint, self._check_new_modules)
        try:
            artifacts.begin()
            kind = load_kind(self._study.kind)
            if isinstance(work, SharedStage):
                artifacts.publish(kind.prepare(work.need.name, work.profile, artifacts))
            else:
                artifacts.publish(kind.run(work, artifacts))
        except (Exception, SystemExit) as error:
            if isinstance(error, OSError) and error.errno in _NO_SPACE:
                raise
            traceback.print_exc()
            artifacts.fail(error)

    def _check_inputs(self, work: Profile | SharedStage) -> None:
        profile = work if isinstance(work, Profile) else work.profile
        if changed := changed_input(profile, self._study.base):
            raise WrongCode(f"the input {one_line(changed)} changed after submission.")

    def _check_new_modules(self) -> None:
        """Modules load late, and a file may have been edited since it was fingerprinted."""
        for name in sys.modules.keys() - self._checked_modules:
            self._checked_modules.add(name)
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            pinned = self._fingerprint.files.get(path := Path(str(file)))
            if pinned and source_digest(path) != pinned:
                raise WrongCode(f"the source file {file} changed after submission.")


def main() -> int:
    faulthandler.enable()
    # Keep the controller's channel away from whatever users' code reads and prints.
    orders, replies = os.fdopen(os.dup(0)), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    worker = None
    try:
        for line in orders:
            order = Order(**json.loads(line))
            worker = worker or Worker(StudyPaths(Path(order.folder)))
            worker.carry_out(order)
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
        os._exit(EXIT_DISK_FULL)  # flushing at exit would fail, and replace the status
    return 0


if __name__ == "__main__":
    sys.exit(main())
