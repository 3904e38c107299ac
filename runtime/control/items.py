"""Work items: all that the controller and the executors know of a study."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ...spec.errors import InputError
from ...spec.phrases import listed
from ...spec.profile import Profile
from ...spec.records.fingerprints import Fingerprint, Fingerprinter
from ...spec.study import Study

FILTER_KEYS = ("stage", "block", "task", "learner", "variant", "seed")


@dataclass(frozen=True, slots=True)
class WorkItem:
    """One unit of scheduling: training a pilot, a profile or a shared stage, or verifying one."""

    id: str  # also its folder: under pilot/, tuning/, full/ or, for what arms share, shared/
    stage: str
    block: str  # the blocks of a stage start in order
    group: str  # items of a group share compiled programs, so they keep to one worker
    steps: int  # 0 in a kind that has no budgets
    fingerprint: Fingerprint
    prerequisites: frozenset[str] = frozenset()


def work_items(study: Study) -> list[WorkItem]:
    """A study's work items, each after its prerequisites. Every profile waits for all pilots."""
    fingerprint = Fingerprinter()
    gate = frozenset(pilot.id for pilot in study.pilots)
    items: dict[str, WorkItem] = {}
    for profile in study.runs:
        pilots = gate if profile.stage != "pilot" else frozenset[str]()
        stages = {stage.id: stage for stage in study.stages_for(profile)}
        for stage in (stage for stage in stages.values() if stage.id not in items):
            items[stage.id] = WorkItem(
                id=stage.id,
                stage="shared",
                block=profile.block,
                group=f"{profile.task}/{stage.need.name}",
                steps=stage.steps,
                fingerprint=fingerprint(stage),
                prerequisites=pilots,
            )
        read = [*stages, *(earlier.id for earlier in profile.waits_for.values())]
        items[profile.id] = WorkItem(
            id=profile.id,
            stage=profile.stage,
            block=profile.block,
            group=profile.arm_name + (profile.point and f"@{profile.point}"),
            steps=profile.steps,
            fingerprint=fingerprint(profile),
            prerequisites=pilots.union(read) if read else pilots,
        )
    return list(items.values())


def select(
    study: Study, items: list[WorkItem], only: Sequence[str], without: Collection[str] = ()
) -> list[WorkItem]:
    """The items that match the --only conditions, with their prerequisites and all the tuning."""
    chosen = matching(study.runs, only)
    if study.tuning_runs and any(item.startswith("full/") for item in chosen):
        chosen.update(run.id for run in study.tuning_runs)
    chosen.difference_update(without)
    for item in reversed(items):  # prerequisites come before what needs them
        if item.id in chosen:
            chosen |= item.prerequisites
    return [item for item in items if item.id in chosen]


def matching(profiles: Sequence[Profile], only: Sequence[str]) -> set[str]:
    """The ids of the profiles that meet all of the --only conditions, each KEY=VALUE[,VALUE]."""
    wanted = defaultdict(set)
    for condition in only:
        key, _, values = condition.partition("=")
        if key not in FILTER_KEYS or not values:
            keys = ", ".join(FILTER_KEYS)
            raise InputError(f"--only takes KEY=VALUE with a key among {keys}, not {condition!r}.")
        planned = dict.fromkeys(str(getattr(profile, key)) for profile in profiles)
        for value in values.split(","):
            if value not in planned:
                raise InputError(f"--only: no {key} is {value!r}. The plan has {listed(planned)}.")
            wanted[key].add(value)
    chosen = {
        profile.id
        for profile in profiles
        if all(str(getattr(profile, key)) in values for key, values in wanted.items())
    }
    if not chosen:
        raise InputError(f"No profile matches all of --only {' '.join(only)}.")
    return chosen
