"""How many workers this machine holds, and which cores and GPU each one gets."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from ....spec.errors import InputError
from ....spec.execution import Resources

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_GPU_WORKERS_SHARE = 0.75  # of the machine's memory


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


def memory_mib() -> int:
    size = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):  # without a limit, the file is missing or says "max"
        size = min(size, int(_CONTAINER_LIMIT.read_text()))
    return size // 2**20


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
    share = int(_GPU_WORKERS_SHARE * memory_mib() / len(gpus))
    return Resources(max(needs.memory_mib, share), gpus=1, threaded=True)


def largest(needs: Iterable[Resources]) -> Resources:
    """The most of each resource among these needs, which suffices for any of them."""
    return Resources(*map(max, zip(*needs, strict=True)))


def default_jobs(needs: Resources) -> int:
    """One worker per core, as far as the memory goes."""
    return max(1, min(len(allowed_cores()), memory_mib() // needs.memory_mib))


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
    return WorkerSlots(count, max(1, len(allowed_cores()) // count), gpus)
