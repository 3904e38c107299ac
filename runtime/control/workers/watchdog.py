"""Ends a process whose work has stopped moving, and leaves its stack."""

import faulthandler
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from typing import IO, Any

from ... import heartbeat

_LOOK_SECONDS = 2.0


@contextmanager
def watched(seconds: float | None, stack: IO[Any], *pulses: Path) -> Iterator[None]:
    """Exit if the block goes this long without a heartbeat. `pulses` are touched while it beats.

    faulthandler's timer needs no interpreter, so it also ends a hang in native code. With no
    `seconds`, the block may take any time.
    """
    finished = threading.Event()

    def wind() -> None:
        if seconds:
            faulthandler.dump_traceback_later(seconds, file=stack, exit=True)
        for pulse in pulses:
            with suppress(OSError):
                pulse.touch()

    def watch() -> None:
        seen = heartbeat.beats
        while not finished.wait(min(_LOOK_SECONDS, (seconds or inf) / 4)):
            if seen != (seen := heartbeat.beats):
                wind()

    wind()
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
        faulthandler.cancel_dump_traceback_later()
