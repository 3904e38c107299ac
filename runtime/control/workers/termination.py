"""Noticing SIGTERM, even where a user's code has set its own handler for it.

Slurm sends it before a preemption or a time limit. What that code then raises or returns is the
outcome of a run that was cut short, and must count neither as a failure nor as a result.
"""

import os
import signal
from contextlib import suppress

_pipes: list[int] = []  # from which the numbers of handled signals are read


def notice_termination() -> None:
    reading, writing = os.pipe()
    for end in (reading, writing):
        os.set_blocking(end, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    _pipes.append(reading)


def end_if_terminated() -> None:
    for pipe in _pipes:
        with suppress(BlockingIOError):
            if signal.SIGTERM in os.read(pipe, 2**16):
                os._exit(128 + signal.SIGTERM)
