"""What `run` settles before it writes anything: the deep check, and the number of workers."""

from collections.abc import Callable, Sequence
from functools import partial

from ...spec.errors import InputError
from ...spec.execution import Resources
from ...spec.kinds import KINDS
from ...spec.paths import StudyPaths
from ...spec.phrases import counted
from ...spec.profile import Profile
from ...spec.records import Results, read_ledger, read_result, read_state
from ...spec.study import Arm, Study
from .deep_check import deep_check_apart
from .inputs import model_config, require_extra
from .items import WorkItem
from .machine import Seats, largest, memory_mib, seats_for

Say = Callable[[str], None]


def left_to_run(
    paths: StudyPaths, study: Study, items: Sequence[WorkItem], *, retry: bool, supersede: bool
) -> list[Profile]:
    """The profiles that this run may start, with the first that needs each such shared stage."""
    results, ledger = Results(paths, study), read_ledger(paths)

    def is_left(item: WorkItem) -> bool:
        if result := read_result(paths, item.id):
            if result["digests"] != item.fingerprint.digests:
                return supersede
            return results.read(item.id) is None
        state = read_state(results, ledger, item.id)
        return retry or supersede or state.status != "failed"

    left = (results.planned[item.id] for item in items if is_left(item))
    profiles = (work if isinstance(work, Profile) else work.profile for work in left)
    return list({profile.id: profile for profile in profiles}.values())


class Preflight:
    def __init__(self, study: Study, left: Sequence[Profile], say: Say) -> None:
        self._study, self._kind, self._say = study, KINDS[study.kind], say
        self._profiles = len(left)
        wanted = {_name(profile) for profile in left}
        self._arms = [arm for arm in study.arms if _name(arm) in wanted]
        if self._arms:
            require_extra(study.kind)

    def needs(self) -> Resources:
        return largest(
            self._kind.resources(arm.settings, partial(model_config, self._study, arm))
            for arm in self._arms
        )

    def seats(self, asked: int | None) -> Seats:
        needs = self.needs()
        if declared := self._study.manifest.execution.worker_memory_mib:
            needs = needs._replace(memory_mib=declared)
        seats = seats_for(needs, asked, self._profiles)
        if needs.threaded:
            gpu = ", a GPU" if seats.gpus else ""
            self._say(
                f"{counted(seats.count, 'worker')}, each with {counted(seats.threads, 'core')}"
                f"{gpu} and about {needs.memory_mib:,} MiB of {memory_mib():,}."
            )
        return seats

    def check(self, python: str) -> None:
        if not self._arms:
            return
        errors, warnings = deep_check_apart(self._study, self._arms, python)
        for warning in warnings:
            self._say(f"Warning: {warning}")
        if errors:
            raise InputError("\n".join(errors))


def _name(work: Arm | Profile) -> tuple[str, ...]:
    return work.stage, work.task, work.learner, work.variant
