"""The process that writes a worker's event files, and the check that it can start."""

import json
import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ....spec.errors import InputError
from ....spec.execution import NEEDS_TENSORBOARD
from ....spec.records.paths import ItemPaths
from .files import progress_stamp

_ANSWER_SECONDS = 60


def check_interpreter(python: str) -> None:
    """Raise if the jobs have an interpreter of their own, and it lacks the library."""
    probe = [python, "-B", "-P", "-c", "import tensorboard.version"]
    if python != sys.executable and subprocess.run(probe, capture_output=True).returncode:
        raise InputError(f"execution.slurm.python: in {python}, {NEEDS_TENSORBOARD}")


class Follower:
    """Has another process turn progress into events, so that the worker imports nothing for it.

    Whatever a worker imports is in its results' provenance, and could affect the user's code.
    """

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.mirror"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    @contextmanager
    def following(self, *items: ItemPaths) -> Iterator[None]:
        """The event files follow the block's progress. A failure to write one fails no profile."""
        self._send(json.dumps({str(files.root): progress_stamp(files) for files in items}))
        try:
            yield
        finally:
            self._send("")
            if problem := self._answer():
                print(
                    f"Warning: the TensorBoard events are incomplete: {problem}. Once the profile "
                    "has finished, `studyctl run` writes them again.",
                    flush=True,
                )

    def _send(self, line: str) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())

    def _answer(self) -> str:
        answers = self._process.stdout
        assert answers
        waiting = select.poll()
        waiting.register(answers, select.POLLIN)
        if waiting.poll(1000 * _ANSWER_SECONDS) and (answer := answers.readline()):
            return answer.decode(errors="replace").strip()
        self._process.kill()
        return "their writer has stopped"
