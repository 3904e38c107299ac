"""The locks that allow a folder one controller and an item one worker, and requests to stop."""

import fcntl
import getpass
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType

from ...spec.errors import InputError
from ...spec.files import NO_FLOCK, write_json
from ...spec.records import describe_holder
from ...spec.records.paths import StudyPaths
from .workers.claims import this_process


@contextmanager
def locked(path: Path, patience: float) -> Iterator[bool]:
    """Hold a lock, or raise TimeoutError if another process keeps it for `patience` seconds.

    Gives False on a file system without locks. The kernel frees a lock when its holder dies, so
    it is never stale, as a marker file would be.
    """
    deadline = time.monotonic() + patience
    with path.open("ab") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_held = True
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"another process holds {path}") from None
                time.sleep(0.05)
            except OSError as error:
                if error.errno not in NO_FLOCK:
                    raise
                is_held = False
                break
        try:
            yield is_held
        finally:
            if is_held:  # closing would leave it with any forked child
                fcntl.flock(file, fcntl.LOCK_UN)


@contextmanager
def controller_lock(paths: StudyPaths, patience: float = 0.5) -> Iterator[None]:
    """Hold the folder's lock. Some `patience` is needed, as `status` holds it for an instant."""
    with ExitStack() as stack:
        try:
            is_held = stack.enter_context(locked(paths.lock, patience))
        except TimeoutError:
            raise InputError(
                f"Another controller is running {paths.root}: {describe_holder(paths)}. "
                "Wait for it, or stop it with `studyctl cancel`."
            ) from None
        if not is_held:
            raise InputError(
                f"{paths.root} is on a file system without flock, so two controllers could spoil "
                "the study. Choose another with --output."
            )
        stack.callback(paths.holder.unlink, missing_ok=True)
        paths.stop_request.unlink(missing_ok=True)
        since = time.strftime("%Y-%m-%d %H:%M:%S %Z")
        write_json(paths.holder, this_process() | {"user": getpass.getuser(), "since": since})
        yield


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
