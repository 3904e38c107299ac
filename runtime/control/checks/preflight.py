"""What `run` settles before it writes anything: the deep check, and the number of workers."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from ....spec.errors import InputError
from ....spec.execution import Resources
from ....spec.kinds import KINDS
from ....spec.phrases import counted, listed
from ....spec.profile import Profile
from ....spec.records import read_ledger
from ....spec.records.fingerprints import isolation_key
from ....spec.records.results import Results
from ....spec.records.states import read_state
from ....spec.study import Arm, Study
from ..backend import Say
from ..executors.machine import (
    WorkerSlots,
    allowed_cores,
    largest,
    memory_mib,
    slots_for,
    with_jax_device,
)
from ..items import WorkItem
from .deep_check import deep_check_apart
from .inputs import model_config, require_extra

Key = tuple[str, ...]  # an isolation key


def left_to_run(
    results: Results, items: Sequence[WorkItem], stale: Collection[str], *, retry: bool
) -> tuple[list[Profile], set[Key]]:
    """The profiles that this run may start, and the isolation keys that need no deep check.

    A shared stage counts as the first profile that needs it. The user's code needs no check on a
    task if it has a result there that stays.
    """
    ledger, left, proven = read_ledger(results.paths), {}, set()
    for item in items:
        work = results.planned[item.id]
        profile = work if isinstance(work, Profile) else work.profile
        status = read_state(results.paths, ledger, item.id, results.read(item.id)).status
        if item.id in stale or status == "pending" or (retry and status == "failed"):
            left[profile.id] = profile
        elif status == "completed":
            proven.add(isolation_key(profile))
    return list(left.values()), proven


class Preflight:
    """The resources and deep checks of the profiles that are `left` to run."""

    def __init__(self, study: Study, left: Sequence[Profile], say: Say) -> None:
        self._study, self._kind, self._say = study, KINDS[study.kind], say
        self._profiles = len(left)
        firsts = {_name(profile): profile for profile in left}
        self._keys = {name: isolation_key(profile) for name, profile in firsts.items()}
        self._arms = [arm for arm in study.arms if _name(arm) in firsts]
        if self._arms:
            require_extra(study.kind)

    def needs(self, *, is_local: bool = True) -> Resources:
        needs = largest(
            self._kind.resources(arm.settings, partial(model_config, self._study, arm))
            for arm in self._arms
        )
        if is_local and self._kind.trains_with_jax:
            needs = with_jax_device(needs)
        declared = self._study.manifest.execution.worker_memory_mib
        return needs._replace(memory_mib=declared or needs.memory_mib)

    def require_gpu_work(self, fix: str) -> None:
        """Refuse the arms that would hold a GPU and train on the CPU."""
        if idle := sorted({a.name for a in self._arms if self._kind.is_cpu_only(a.settings)}):
            raise InputError(
                f"The learner of {listed(idle)} trains on the CPU alone, and would leave the GPU "
                f"idle. {fix}"
            )

    def slots(self, asked: int | None, threads: int | None = None) -> WorkerSlots:
        """The local workers' slots. `threads` overrides each one's share of the cores."""
        needs = self.needs()
        slots = slots_for(needs, asked, self._profiles)
        if needs.threaded and threads:
            count = min(slots.count, max(1, len(allowed_cores()) // threads))
            slots = replace(slots, count=count, threads=threads)
        if needs.threaded:
            gpu = ", a GPU" if slots.gpus else ""
            self._say(
                f"{counted(slots.count, 'worker')}, each with {counted(slots.threads, 'core')}"
                f"{gpu} and about {needs.memory_mib:,} MiB of {memory_mib():,}."
            )
        return slots

    def check(self, python: str, keys: Collection[Key], processes: int) -> None:
        """Check the arms with these keys deeply, each key's in a process of their own."""
        groups: dict[Key, list[Arm]] = defaultdict(list)
        for arm in self._arms:
            if (key := self._keys[_name(arm)]) in keys:
                groups[key].append(arm)
        with ThreadPoolExecutor(processes) as pool:
            checked = list(
                pool.map(partial(deep_check_apart, self._study, python), groups.values())
            )
        for warning in (warning for each in checked for warning in each.warnings):
            self._say(f"Warning: {warning}")
        if errors := [error for each in checked for error in each.errors]:
            raise InputError("\n".join(errors))


def _name(work: Arm | Profile) -> tuple[str, ...]:
    return work.stage, work.task, work.learner, work.variant
