"""Ends the processes that an environment started, however their worker ends."""

import os
import secrets
import signal
from collections.abc import Callable
from contextlib import suppress

import psutil

_MARK = "STUDYCTL_WORKER"  # inherited, so it finds children that have left the process group


def guard_children() -> Callable[[], None]:
    """Fork a process that kills this one's children once it is gone. Call it before any thread.

    Returns a function that has them killed at once.
    """
    worker, mark = os.getpid(), secrets.token_hex(8)
    os.environ[_MARK] = mark
    alive, lifeline = os.pipe()
    if not (guard := os.fork()):
        try:
            os.setsid()  # so that it outlives a signal to the worker's group
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_IGN)
            os.dup2(alive, 0)
            os.closerange(1, os.sysconf("SC_OPEN_MAX"))
            os.read(0, 1)
            _kill_children(worker, mark)
        finally:
            os._exit(0)
    os.close(alive)
    held = [lifeline]

    def let_go() -> None:
        while held:
            os.close(held.pop())

    def end_children() -> None:
        let_go()
        os.waitpid(guard, 0)

    os.register_at_fork(after_in_child=let_go)
    return end_children


def _kill_children(worker: int, mark: str) -> None:
    found = set()
    if os.getppid() == worker:
        with suppress(psutil.Error):
            found.update(psutil.Process(worker).children(recursive=True))
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getpgid(process.pid) == worker or process.environ().get(_MARK) == mark:
                found.add(process)
    for process in found:
        if process.pid not in (worker, os.getpid()):
            with suppress(psutil.Error):
                process.kill()


def memory_mib() -> float:
    """This process's resident memory. Its children share too much with it to be added."""
    return psutil.Process().memory_info().rss / 2**20
