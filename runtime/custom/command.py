"""Running a user's command, and following what it logs and what its Python processes open."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...spec.errors import InputError
from ...spec.files import last_line
from ...spec.kinds.custom.placeholders import OWN_PLACEHOLDERS, filled, mentioned
from ...spec.kinds.custom.settings import CustomSettings
from ...spec.phrases import quoted, shortened
from ..heartbeat import beat
from ..kinds.workspace import Workspace
from .run import Run

MAX_RESULT_BYTES = 2**24
_LOOK_SECONDS = 0.1
_STARTUP = Path(__file__).with_name("startup")
_OWN_PYTHON = ("python", "python3")


def check_command(settings: CustomSettings, base: Path) -> None:
    words = filled(settings.command or (), settings.params | dict.fromkeys(OWN_PLACEHOLDERS, ""))
    _program(words[0], base)
    script = words[1] if len(words) > 1 and Path(words[0]).name.startswith("python") else ""
    if script.endswith(".py") and not (base / script).is_file():
        raise InputError(f"There is no script {script} in {base}.")


def run_command(settings: CustomSettings, seed: int, run: Run, workspace: Workspace) -> Any:
    """Run the command to its end, and return the JSON that it wrote to `{result}`."""
    command, base, attempt = settings.command or (), workspace.base, workspace.attempt
    result, log, trace = (attempt.root / name for name in ("out.json", "log.jsonl", "trace.jsonl"))
    own = {"seed": seed, "result": str(result), "log": str(log)}
    if not {"folder", "checkpoint"}.isdisjoint(mentioned(command)):
        own |= {"folder": str(run.folder), "checkpoint": str(run.checkpoint)}
    name, *arguments = filled(command, settings.params | own)
    printed = attempt.log.stat().st_size
    # The worker's own interpreter is in every provenance already.
    with workspace.launching(None if name in _OWN_PYTHON else name, arguments):
        process = _start([_program(name, base), *arguments], base, trace)
    try:
        _wait_for_command(process, run, workspace, _Journal(log), _Journal(trace))
    finally:
        _kill(process)
        trace.unlink(missing_ok=True)
    log.unlink(missing_ok=True)  # its lines are in progress.jsonl
    if status := process.returncode:
        how = f"exited with status {status}"
        if status < 0:
            how = f"was stopped by signal {-status} ({signal.strsignal(-status)})"
        said = last_line(attempt.log) if attempt.log.stat().st_size > printed else ""
        raise InputError(f"The command {how}. {shortened(said, 500)}".strip())
    return _read_result(result)


def _program(name: str, base: Path) -> str:
    if name in _OWN_PYTHON:
        return sys.executable
    if found := shutil.which(base / name if os.sep in name else name):
        return str(found)
    if os.path.isfile(base / name):  # noqa: PTH113 (this never raises)
        fix = f"Make it executable and write ./{name.removeprefix('./')}, or name its interpreter."
        raise InputError(f"{name} cannot be started as a program. {fix}")
    where = f"in {base}" if os.sep in name else "on the PATH"
    raise InputError(f"There is no program {quoted(name)} {where}.")


def _start(words: Sequence[str], base: Path, trace: Path) -> subprocess.Popen[bytes]:
    """It stays in the worker's process group, so whatever stops the worker stops it too."""
    variables = {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1", **os.environ}
    search = filter(None, (str(_STARTUP), variables.get("PYTHONPATH")))
    variables |= {"PYTHONPATH": os.pathsep.join(search), "STUDYCTL_TRACE": str(trace)}
    try:
        return subprocess.Popen(words, cwd=base, env=variables)
    except (OSError, ValueError) as error:
        raise InputError(f"The command could not be started: {error}.") from None


def _kill(process: subprocess.Popen[bytes]) -> None:
    """End a command that is still running, with its descendants."""
    if process.poll() is None:
        import psutil

        with suppress(psutil.Error):
            for each in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    each.kill()
        process.kill()
        process.wait()


class _Journal:
    """A file to which another process appends lines."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def new_lines(self, *, is_complete: bool) -> Iterator[bytes]:
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                data = file.read()
        except FileNotFoundError:
            return
        data = data if is_complete else data[: data.rfind(b"\n") + 1]
        self._offset += len(data)
        yield from filter(bytes.strip, data.splitlines())


def _wait_for_command(
    process: subprocess.Popen[bytes], run: Run, workspace: Workspace, log: _Journal, trace: _Journal
) -> None:
    printed, has_ended, has_grown = 0, False, True
    while not has_ended:
        if has_grown:
            workspace.describe({})  # which stops at once a command whose files are not the run's
            run.record_provenance(has_grown=True)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_LOOK_SECONDS)
        has_ended, has_grown = process.returncode is not None, False
        for line in trace.new_lines(is_complete=False):
            with suppress(ValueError):  # processes that append at once over NFS may tear a line
                workspace.overhear(*json.loads(line))
                has_grown = True
        # A command that was killed may have left half a line.
        for line in log.new_lines(is_complete=process.returncode == 0):
            run.log(**_logged(line))
        if printed != (printed := workspace.attempt.log.stat().st_size):
            beat()


def _logged(line: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(entry := json.loads(line), dict) and "step" in entry:
            return entry
    raise InputError(
        f"The command wrote {quoted(line.decode(errors='replace'))} to {{log}}. Each line there "
        'is a JSON object such as {"step": 100, "loss": 0.5}.'
    )


def _read_result(path: Path) -> Any:
    if not path.is_file():
        raise InputError("The command exited with status 0, but wrote no file at {result}.")
    if path.stat().st_size > MAX_RESULT_BYTES:
        raise InputError(
            f"The command wrote over {MAX_RESULT_BYTES >> 20} MiB to {{result}}. Write only the "
            "metrics there, and the rest in {folder}."
        )
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"What the command wrote to {{result}} is not JSON: {error}.") from None
