"""How many workers this machine holds, and which cores and GPU each one gets."""

import math
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from ....spec.errors import InputError
from ....spec.execution import Resources

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
# Of a machine's or a job's memory. Past all of it a worker would be killed, and not replaced.
WORKER_SHARE = 0.75


@dataclass(frozen=True)
class WorkerSlots:
    """Room for `count` workers, numbered from 0."""

    count: int
    threads: int = 1
    gpus: Sequence[str] = ()  # one for each slot, or none

    def cores(self, slot: int) -> set[int]:
        # The offset spreads studies that run side by side over the cores.
        cores, first = allowed_cores(), os.getpid() + slot * self.threads
        return {cores[index % len(cores)] for index in range(first, first + self.threads)}


def allowed_cores() -> list[int]:
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files of this process's cgroup, and of each cgroup above it.

    `controller` is empty for version 2. A container, a Slurm job and its step each add a level.
    """
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for level in (own, *own.parents):
                with suppress(OSError, ValueError):  # without a limit it is missing or says "max"
                    texts = [(_CGROUPS / controller / level / name).read_text() for name in names]
                    numbers = [int(word) for text in texts for word in text.split()]
                    if numbers and min(numbers) > 0:
                        yield numbers


def memory_mib() -> int:
    limits = (*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes"))
    size = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([size, *(limit[0] for limit in limits)]) // 2**20


def usable_cores() -> int:
    """The allowed cores, or fewer if a cgroup grants the time of fewer."""
    quotas = (*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
    return min([len(allowed_cores()), *(math.ceil(quota / period) for quota, period in quotas)])


def visible_gpus() -> list[str]:
    """The usable GPUs, as CUDA_VISIBLE_DEVICES names them. CUDA stops at an invalid entry."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = (name.strip() for name in chosen.split(","))
        return list(takewhile(lambda n: n.isdigit() or n.startswith(("GPU-", "MIG-")), names))
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, errors="replace", check=False)
    return [] if done.returncode else done.stdout.split()


def jax_takes_gpu() -> bool:
    """Whether JAX_PLATFORMS puts local workers on a GPU. If it is empty, JAX takes any."""
    first = os.environ.get("JAX_PLATFORMS", "cpu").partition(",")[0].strip()
    return first in ("cuda", "gpu") or (not first and bool(visible_gpus()))


def with_jax_device(needs: Resources) -> Resources:
    """The needs of a local worker that computes with JAX, on the device that the shell names."""
    if not jax_takes_gpu():
        return needs
    if not (gpus := visible_gpus()):
        raise InputError(
            "JAX_PLATFORMS asks for a GPU, but this machine has none that nvidia-smi or "
            "CUDA_VISIBLE_DEVICES shows. Unset JAX_PLATFORMS, or run it where there is one."
        )
    # CUDA's libraries alone outgrow a CPU worker's memory, and compiling takes several cores.
    share = int(WORKER_SHARE * memory_mib() / len(gpus))
    return Resources(max(needs.memory_mib, share), gpus=1, threaded=True)


def largest(needs: Iterable[Resources]) -> Resources:
    """The most of each resource among these needs, which suffices for any of them."""
    return Resources(*map(max, zip(*needs, strict=True)))


def default_jobs(needs: Resources) -> int:
    """One worker per core, as far as the memory goes."""
    return max(1, min(usable_cores(), memory_mib() // needs.memory_mib))


def slots_for(needs: Resources, asked: int | None, profiles: int) -> WorkerSlots:
    """Slots for `asked` workers, or else for as many as fit. No two workers share a GPU."""
    count = asked or default_jobs(needs)
    gpus = visible_gpus() if needs.gpus else []
    if needs.gpus and not gpus:
        raise InputError(
            "A task has `device: cuda`, but this machine has no GPU that nvidia-smi or "
            "CUDA_VISIBLE_DEVICES shows. Set `device: cpu`, or run it where there is one."
        )
    count = min(count, len(gpus) or count)
    if not needs.threaded:
        return WorkerSlots(count, 1, gpus)
    count = max(1, min(count, profiles))
    return WorkerSlots(count, max(1, usable_cores() // count), gpus)
