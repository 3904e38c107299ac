"""The lock that allows a folder one controller, and the ways to ask that controller to stop."""

import getpass
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from filelock import FileLock, Timeout

from ...spec.errors import InputError
from ...spec.files import write_json
from ...spec.records import describe_holder
from ...spec.records.paths import StudyPaths
from .workers.claims import this_process


@contextmanager
def controller_lock(paths: StudyPaths, patience: float = 0.5) -> Iterator[None]:
    """Hold the folder's lock, or raise if another process keeps it for `patience` seconds.

    The kernel frees the lock when its holder dies, so it is never stale.
    """
    lock = FileLock(paths.lock)
    try:
        lock.acquire(timeout=patience)  # `status` holds it for an instant
    except Timeout:
        raise InputError(
            f"Another controller is running {paths.root}: {describe_holder(paths)}. "
            "Wait for it, or stop it with `studyctl cancel`."
        ) from None
    except NotImplementedError:
        raise InputError(
            f"{paths.root} is on a file system without flock; choose another."
        ) from None
    try:
        paths.stop_request.unlink(missing_ok=True)
        since = time.strftime("%Y-%m-%d %H:%M:%S %Z")
        write_json(paths.holder, this_process() | {"user": getpass.getuser(), "since": since})
        yield
    finally:
        paths.holder.unlink(missing_ok=True)
        lock.release()


@contextmanager
def stop_requests(paths: StudyPaths) -> Iterator[Callable[[], bool]]:
    """A test of whether Ctrl-C, a hang-up, SIGTERM or `studyctl cancel` has asked for a stop.

    Within the block the first such signal raises nothing, so that no step is cut in half.
    """
    received = threading.Event()

    def handle(number: int, frame: FrameType | None) -> None:
        if received.is_set():
            raise KeyboardInterrupt
        received.set()

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    heeded = [n for n in numbers if signal.getsignal(n) != signal.SIG_IGN]  # as under nohup
    previous = {number: signal.signal(number, handle) for number in heeded}
    try:
        yield lambda: received.is_set() or paths.stop_request.exists()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
