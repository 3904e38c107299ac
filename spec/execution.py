"""Where and how a study runs. Nothing here changes a result beyond a GPU's rounding."""

import math
import re
from importlib.util import find_spec
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, Discriminator, Field, Tag

from .errors import InputError
from .parsing.variables import EXPANDED
from .settings import Model

NEEDS_TENSORBOARD = (
    "execution.tensorboard needs the package tensorboard. Install studyctl with its `tensorboard` "
    "extra; in a checkout: pip install '.[tensorboard]'"
)

MOST_PER_JOB = 1000  # profiles, which keeps a job's script well within Slurm's limit
_AHEAD_PER_JOB = 8  # profiles of the first waves of seeds, as each may wait in the queue
POLL_SECONDS = (30, 300)  # the least and the most between passes, unless `poll` says otherwise

_UNIT_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_PART = r"([0-9]{1,6}(?:\.[0-9]{1,6})?)([dhms])"

# sbatch options that a setting covers, by the name of that setting.
_SETTING_OPTIONS = {
    "account": "account",
    "cpus-per-task": "cores",
    "gpus": "gpus",
    "mem": "memory_mib",
    "partition": "partition",
    "qos": "qos",
    "time": "walltime",
}
# Options that ask for memory or GPUs in a site's own way, in place of --mem and --gpus.
MEMORY_OPTION = re.compile(r"--mem-per-[cg]")
GPU_REQUEST = re.compile(r"--(gpus-per-(node|task)|(gres|tres-per-task)=(.*[,/:])?gpu([:=,]|$))")
_SEVERAL_PROCESSES = ("nodes", "ntasks", "ntasks-per-node")
# sbatch options on which submitting, finding and running a job exactly once depend.
_RELIED_ON = (
    *("array", "chdir", "error", "export", "export-file", "get-user-env", "help"),
    *("hint", "input", "job-name", "no-requeue"),
    *("open-mode", "output", "parsable", "quiet", "requeue", "test-only", "threads-per-core"),
    *("uid", "usage", "version", "wait", "wrap"),
)


def seconds(duration: str) -> float:
    """The length of a duration such as `90s`, `15m` or `1d12h`."""
    return sum(float(count) * _UNIT_SECONDS[unit] for count, unit in re.findall(_PART, duration))


def _check_duration(text: str) -> str:
    if not re.fullmatch(f"(?:{_PART}){{1,4}}", text):
        raise ValueError(f"{text!r} is not a duration; write it with units, as in 30s, 15m or 48h")
    return text


def _check_positive(duration: str) -> str:
    if seconds(duration) == 0:
        raise ValueError("this duration must be longer than zero")
    return duration


def _check_line(text: str) -> str:
    if not text or not text.isprintable():
        raise ValueError(f"{text!r} is not one line of printable text; write it as one")
    return text


def _check_option(option: str) -> str:
    match = re.fullmatch(r"--([a-z][a-z0-9-]*)(=.*)?", option)
    if not match:
        raise ValueError(f"{option!r} is not in sbatch's long form; write --name or --name=value")
    # sbatch accepts any unambiguous prefix of an option's name.
    for name, setting in _SETTING_OPTIONS.items():
        if name.startswith(match[1]):
            raise ValueError(f"--{name} has a setting of its own; use `{setting}`")
    for name in _RELIED_ON:
        if name.startswith(match[1]):
            raise ValueError(f"studyctl relies on sbatch's --{name}; remove this option")
    if "clusters".startswith(match[1]) and not re.fullmatch(r"--clusters=(?!all$)[^,]+", option):
        raise ValueError("a study's jobs go to one cluster; write --clusters=NAME")
    if any(name.startswith(match[1]) for name in _SEVERAL_PROCESSES):
        raise ValueError(
            "studyctl relies on a job being one process on one node; remove this option"
        )
    return option


def _check_gpus(gpus: str) -> str:
    if not re.fullmatch(r"[\w.+-]+:[1-9][0-9]{0,3}", gpus, re.ASCII):
        raise ValueError(f"{gpus!r} is not a number of GPUs; write 1, or with a type, a100:1")
    return gpus


_NUMBER_OR_WORD = Discriminator(
    lambda value: "word" if isinstance(value, str) and not value.isdigit() else "number"
)
Memory = Annotated[
    Annotated[int, Field(ge=1), Tag("number")] | Annotated[Literal["none"], Tag("word")],
    _NUMBER_OR_WORD,
]
Gpus = Annotated[
    Annotated[int, Field(ge=0), Tag("number")]
    | Annotated[str, AfterValidator(_check_gpus), Tag("word")],
    _NUMBER_OR_WORD,
]
Duration = Annotated[str, AfterValidator(_check_duration)]
PositiveDuration = Annotated[Duration, AfterValidator(_check_positive)]
Line = Annotated[str, AfterValidator(_check_line)]
PathLine = Annotated[Line, EXPANDED]


class Resources(NamedTuple):
    """What a worker needs of a local machine. On a cluster, the manifest says what to ask for."""

    memory_mib: int = 2000
    gpus: int = 0
    threaded: bool = False  # whether it gains from several cores


class Slurm(Model):
    """Limits and resources on a Slurm cluster."""

    cores: int = Field(default=1, ge=1, description="Physical cores, and threads, of a job.")
    memory_mib: Memory = Field(
        default=8000, description="Memory of a job, in MiB. `none` leaves it to the site."
    )
    gpus: Gpus = Field(
        default=0,
        description="GPUs of a job, as 1 or with a type, a100:1. With none, JAX uses the CPU.",
    )
    walltime: PositiveDuration = Field(
        default="48h", description="Time limit of a job, rounded up to whole minutes."
    )
    max_active: int = Field(
        default=4, ge=1, description="Most jobs of this study that may be running or pending."
    )
    max_user_jobs: int = Field(
        default=185, ge=1, description="Submit nothing while you have this many jobs in all."
    )
    poll: PositiveDuration | None = Field(
        default=None,
        description="Time between checks of the queue. By default 30 s after a change in it, "
        "growing to 5 minutes.",
    )
    grace: Duration = Field(
        default="90s",
        description="How long an ended job's files may take to appear on a shared file system.",
    )
    profiles_per_job: int | None = Field(
        default=None,
        ge=1,
        le=MOST_PER_JOB,
        description="Most profiles of one job. By default the jobs share all that can start.",
    )
    partition: Line | None = Field(default=None, description="sbatch's --partition.")
    account: Line | None = Field(default=None, description="sbatch's --account.")
    qos: Line | None = Field(default=None, description="sbatch's --qos.")
    options: tuple[Annotated[Line, AfterValidator(_check_option)], ...] = Field(
        default=(), description="Further sbatch options, each as --name or --name=value."
    )
    setup: tuple[Line, ...] = Field(
        default=(), description="Lines of bash that a job runs first, such as `module load git`."
    )
    python: PathLine | None = Field(
        default=None,
        description="The jobs' interpreter, relative to the manifest. By default the running one.",
    )
    launcher: Literal["uv", "python"] = Field(
        default="uv", description="Start workers through `uv run`, or with the interpreter itself."
    )

    @property
    def jobs_at_once(self) -> int:
        return min(self.max_active, self.max_user_jobs)

    @property
    def capacity(self) -> int:
        """The number of profiles for which a wave of seeds is sized."""
        return (self.profiles_per_job or _AHEAD_PER_JOB) * self.jobs_at_once

    @property
    def gpu_count(self) -> int:
        return int(str(self.gpus).rpartition(":")[2])

    @property
    def gpus_argument(self) -> int | str | None:
        """The value of sbatch's --gpus, unless an option asks for the GPUs."""
        return None if any(map(GPU_REQUEST.match, self.options)) else self.gpus or None

    @property
    def requested_mib(self) -> int | None:
        """The value of sbatch's --mem, unless the site or an option decides the memory."""
        if self.memory_mib == "none" or any(map(MEMORY_OPTION.match, self.options)):
            return None
        return self.memory_mib

    @property
    def walltime_minutes(self) -> int:
        return math.ceil(seconds(self.walltime) / 60)

    @property
    def least_poll_seconds(self) -> float:
        return seconds(self.poll) if self.poll else POLL_SECONDS[0]

    def polling_seconds(self, pilots: int, profiles: int) -> float:
        """The least time that a study takes, however fast its profiles are."""
        at_once = (self.profiles_per_job or MOST_PER_JOB) * self.jobs_at_once
        passes = math.ceil(pilots / at_once) + math.ceil(profiles / at_once)
        return passes * self.least_poll_seconds


class Execution(Model):
    """The executor and its limits."""

    executor: Literal["local", "slurm"] | None = Field(
        default=None, description="Where profiles run; local by default. --executor overrides it."
    )
    jobs: int | None = Field(
        default=None,
        ge=1,
        description="Local workers. By default one per core, as far as memory and GPUs go.",
    )
    batch_size: int | None = Field(
        default=None,
        ge=1,
        le=512,  # a worker keeps a file open for each
        description="Most seeds of a temporal or rl arm that train as one program. By default 1 on "
        "the CPU, and on a GPU 256, or 32 with `until: decided`.",
    )
    worker_memory_mib: int | None = Field(
        default=None,
        ge=1,
        description="Memory of a local worker, in place of the estimate. A worker that has "
        "outgrown it is replaced before its next profile.",
    )
    checkpoint_every: Duration = Field(
        default="1m", description="Time between the checkpoints from which training resumes."
    )
    stall_timeout: PositiveDuration = Field(
        default="30m", description="A profile that makes no progress for this long fails."
    )
    scratch_files: tuple[PathLine, ...] = Field(
        default=(),
        description="Patterns of files that your code reads but that decide no result, such as "
        "cache/*. A change to them stops no run.",
    )
    tensorboard: bool = Field(
        default=False,
        description="Write TensorBoard event files. It needs the `tensorboard` extra.",
    )
    slurm: Slurm | None = Field(default=None, description="Settings of the Slurm executor.")

    def require_extras(self) -> None:
        """Raise if a setting needs a package that is not installed."""
        # A folder of logs named tensorboard is found too, as a package without an origin.
        if self.tensorboard and not getattr(find_spec("tensorboard"), "origin", None):
            raise InputError(NEEDS_TENSORBOARD)

    @property
    def stall_seconds(self) -> float | None:
        """None if work may take any time without a sign of progress."""
        return seconds(self.stall_timeout) if self.stall_timeout else None
