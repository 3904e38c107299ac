"""A job's script and its sbatch command, as pure functions of the settings."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ....spec.errors import InputError
from ....spec.execution import Slurm
from ....spec.records.paths import StudyPaths
from ....spec.records.sources import own_digest
from ..checks.pin import Pin, pin_worktree
from .executor import EXIT_WRONG_CODE, STOP_MARK, WORKER_ARGUMENTS, JobSpec, thread_variables

_PRINT_DIGEST = "from studyctl.spec.records.sources import own_digest; print(own_digest())"


def job_prefix(paths: StudyPaths) -> str:
    """How this folder's job names start. A copy of the folder does not own its jobs."""
    return f"studyctl-{hashlib.sha256(os.fsencode(paths.root)).hexdigest()[:8]}-"


@dataclass(frozen=True)
class JobTemplate:
    """Renders the script and the sbatch command of any job of one folder."""

    paths: StudyPaths
    settings: Slurm
    pin: Pin
    launch: tuple[str, ...]  # the command that starts the interpreter

    def __post_init__(self) -> None:
        for text in (str(self.paths.root), str(self.pin.base), *self.launch):
            if not text.isprintable():
                raise InputError(f"Slurm jobs cannot use {text!r}: it has a control character.")
        if "\\" in str(self.paths.root):
            raise InputError(
                f"Slurm cannot write logs under {self.paths.root}: it has a backslash."
            )

    def check_interpreter(self) -> None:
        """Raise unless jobs would run the same studyctl as the controller."""
        python = self.launch[-1]
        if python == sys.executable:
            return
        done = subprocess.run(
            [python, "-B", "-P", "-c", _PRINT_DIGEST],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            check=False,
        )
        if own_digest() not in done.stdout:
            complaint = done.stderr.strip().rpartition("\n")[2]
            raise InputError(
                f"execution.slurm.python: {python} does not have this version of studyctl. "
                f"Install it there. {complaint}".strip()
            )

    def script(self, spec: JobSpec) -> str:
        variables = thread_variables(self.settings.cores) | {
            "JAX_PLATFORMS": "" if self.settings.gpus else "cpu",
            "PYTHONDONTWRITEBYTECODE": "1",
            "UV_OFFLINE": "1",
        }
        exports = "\n".join(
            f"export {name}={shlex.quote(text)}" for name, text in variables.items()
        )
        base, python = shlex.quote(str(self.pin.base)), shlex.quote(self.launch[-1])
        setup = "".join(
            f'eval {line} </dev/null || refuse "this line of setup failed on $node: "{line}\n'
            for line in map(shlex.quote, self.settings.setup)
        )
        # Modules and conda define functions of bash, and read unset variables.
        return f"""#!/usr/bin/env bash
node=$(uname -n)
refuse() {{ printf '%s\\n' "{STOP_MARK}$1" >&2; exit {EXIT_WRONG_CODE}; }}
cd {base} || exit
{setup}set -eu
cd {base}
command -v git >/dev/null ||
    {{ echo "git is not on the path on $node; load it in execution.slurm.setup" >&2; exit 1; }}
pinned={shlex.quote(self.pin.commit)}
head=$(git rev-parse HEAD)
[ "$head" = "$pinned" ] || refuse "the commit changed from $pinned to $head after submission."
changes=$({shlex.join(self.pin.status_command(untracked=False))})
[ -z "$changes" ] || refuse "tracked files were edited after submission."
{exports}
{python} -P -c 'import studyctl.runtime' </dev/null >/dev/null ||
    refuse "the job's interpreter cannot import studyctl on $node."
{self._uv_check()}
# The worker checks these digests before it claims anything, and its code before it trains.
status=0
{shlex.join((*self.launch, *WORKER_ARGUMENTS))} <<'ORDER' || status=$?
{spec.to_line()}ORDER
echo "$status" >{shlex.quote(str(self.paths.job(spec.token).exit_status))} || true
exit "$status"
"""

    def _uv_check(self) -> str:
        """Lines of the script that stop a job in which uv does not work, with uv's own words."""
        if self.settings.launcher != "uv":
            return ""
        fix = (
            "uv needs a cache that the nodes can write and lock: set UV_CACHE_DIR to one, "
            "or set execution.slurm.launcher to python."
        )
        return f"""said=$({shlex.join((*self.launch, "-P", "-c", ""))} 2>&1 </dev/null) ||
    refuse "uv does not work on $node ($(printf %s "$said" | tr -s '\\n ' ' ')). {fix}\""""

    def command(self, token: str) -> list[str]:
        """The sbatch command. Options are arguments, not #SBATCH lines, which Slurm would parse."""
        settings, files = self.settings, self.paths.job(token)
        options = {
            "job-name": job_prefix(self.paths) + token,
            "output": str(files.log).replace("%", "%%"),
            "open-mode": "append",
            "export": "ALL",
            "nodes": 1,
            "ntasks": 1,
            "cpus-per-task": settings.cores,
            "threads-per-core": 1,
            "mem": settings.requested_mib and f"{settings.requested_mib}M",
            "time": settings.walltime_minutes,
            "gpus": settings.gpus_argument,
            "partition": settings.partition,
            "account": settings.account,
            "qos": settings.qos,
        }
        given = (f"--{name}={value}" for name, value in options.items() if value)
        return [
            "sbatch",
            "--parsable",
            "--no-requeue",
            *given,
            *settings.options,
            str(files.script),
        ]


def job_template(
    paths: StudyPaths, settings: Slurm, base: Path, output: Path | None = None
) -> JobTemplate:
    """The template of these jobs, once the worktree and the interpreter have been checked.

    Files in the study's folder `output`, by default that of `paths`, leave the worktree clean.
    """
    # Not resolved: a virtual environment's interpreter is a link out of it.
    python = base / os.path.expanduser(settings.python or sys.executable)  # noqa: PTH111
    if not shutil.which(python):
        raise InputError(f"execution.slurm.python: there is no interpreter at {python}.")
    launch = (str(python),)
    if settings.launcher == "uv":
        uv = shutil.which("uv") or shutil.which("uv", path=python.parent)
        if uv is None:
            raise InputError(
                "Jobs start through uv, which is not on the path. Install it (pip install uv), "
                "or set execution.slurm.launcher to python."
            )
        launch = (str(Path(uv).absolute()), "run", "--no-project", "--python", *launch, *launch)
    return JobTemplate(paths, settings, pin_worktree(base, output or paths.root), launch)
