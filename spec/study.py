"""A validated study: its plan, and the record that stands for it in the output folder."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from .digests import digest
from .kinds import KINDS
from .manifest import Manifest
from .planning.shared import SharedStage
from .profile import Arm, Profile, Stage, point_name

FORMAT_VERSION = 1


class ArmId(NamedTuple):
    """Names an arm among those of its task."""

    learner: str
    variant: str


@dataclass(frozen=True, slots=True)
class Contrast:
    """A planned comparison of two arms of a task, paired by seed."""

    family: str
    task: str
    arm: ArmId
    against: ArmId
    seeds: tuple[int, ...]  # in declared order
    sequential: bool = False  # whether it ends at the first seeds that settle it


@dataclass(frozen=True)
class Study:
    """A valid manifest with its plan: the arms to run, and the contrasts between them."""

    name: str
    kind: str
    output: Path  # as written, so relative to the working directory
    base: Path  # the manifest's folder
    manifest: Manifest
    arms: tuple[Arm, ...]  # as declared: the pilots', tuning's, then the blocks' in order
    contrasts: tuple[Contrast, ...]
    warnings: tuple[str, ...] = ()
    # The manifest's name within `base`, and a digest of its bytes. Release 0.1.0 stored neither.
    file_name: str | None = None
    file_digest: str | None = field(default=None, compare=False)
    folder: Path | None = None  # where it last ran, once it has
    choices: dict[str, str] = field(default_factory=dict)  # the point of each tuned arm, by names

    @cached_property
    def profiles(self) -> tuple[Profile, ...]:
        return self._profiles("full")

    @cached_property
    def pilots(self) -> tuple[Profile, ...]:
        return self._profiles("pilot")

    @cached_property
    def tuning_runs(self) -> tuple[Profile, ...]:
        return self._profiles("tuning")

    @property
    def runs(self) -> tuple[Profile, ...]:
        """The profiles of every stage, in the order in which the stages run."""
        return (*self.pilots, *self.tuning_runs, *self.profiles)

    @cached_property
    def tuned_arms(self) -> tuple[Arm, ...]:
        """`arms`, with the settings that tuning has chosen in place of the declared ones."""
        chosen = {
            arm.name: arm
            for arm in self.arms
            if arm.stage == "tuning" and self.choices.get(arm.name) == point_name(arm.point)
        }
        return tuple(
            replace(arm, steps=chosen[arm.name].steps, settings=chosen[arm.name].settings)
            if arm.stage == "full" and arm.name in chosen
            else arm
            for arm in self.arms
        )

    @property
    def as_declared(self) -> "Study":
        """The study before tuning has chosen anything."""
        return replace(self, choices={}) if self.choices else self

    @property
    def stopping_arms(self) -> list[Arm]:
        """The arms whose seeds run `until: decided`."""
        blocks = self.manifest.stopping_blocks
        return [arm for arm in self.arms if arm.stage == "full" and arm.block in blocks]

    @property
    def stops_early(self) -> bool:
        return any(contrast.sequential for contrast in self.contrasts)

    @property
    def is_adaptive(self) -> bool:
        """Whether what it runs depends on its results."""
        return self.stops_early or bool(self.tuning_runs)

    @cached_property
    def families(self) -> dict[str, int]:
        """The number of planned profiles in each family."""
        sizes: Counter[str] = Counter()
        for arm in self.arms:
            if arm.stage == "full":
                sizes[self.family_of(arm)] += len(arm.seeds)
        return dict(sizes)

    @cached_property
    def shared(self) -> dict[str, SharedStage]:
        """The shared stages by id, those of the pilots first."""
        stages: dict[str, SharedStage] = {}
        for profile in self.runs:
            for stage in self.stages_for(profile):
                stages.setdefault(stage.id, stage)
        return stages

    def stages_for(self, profile: Profile) -> list[SharedStage]:
        """The shared stages that must finish before this profile starts."""
        stages = []
        for need in KINDS[self.kind].needs(profile.settings):
            own = profile.settings.model_dump(
                mode="json", include=need.of_arm, exclude_defaults=True
            )
            own = {group: {} for group in need.of_arm} | own  # left out if it is all defaults
            place = f"shared/{profile.task}/{need.name}/{digest(own)[:12]}"
            seed = f"/seed_{profile.seed}" if need.per_seed else ""
            stages.append(SharedStage(place + seed, need, profile))
        return stages

    def family_of(self, profile: Profile | Arm) -> str:
        return self.manifest.families.name_for(profile.task)

    @property
    def declaration(self) -> dict[str, Any]:
        """The manifest as JSON data: what was written, and the defaults that decide a verdict."""
        written = self.manifest.model_dump(mode="json", exclude_unset=True)
        pinned = {"version", "kind", "evaluation", "families"}
        return written | self.manifest.model_dump(mode="json", include=pinned)

    def to_record(self) -> dict[str, Any]:
        """The study as JSON data, with every default that decides a result or a verdict."""
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "kind": self.kind,
            "output": str(self.output),
            "base": str(self.base),
            "file_name": self.file_name,
            "file_digest": self.file_digest,
            "folder": self.folder and str(self.folder),
            "manifest": self.declaration,
            "arms": [
                _fields(arm) | {"settings": arm.settings.model_dump(mode="json")}
                for arm in self.arms
            ],
            "contrasts": [_fields(contrast) for contrast in self.contrasts],
            "warnings": list(self.warnings),
            "choices": self.choices,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Study":
        """The study that `to_record` stored. This reads no file and applies no rules."""
        kind = KINDS[record["kind"]]

        def arm(seeds: list[int], settings: dict[str, Any], **rest: Any) -> Arm:
            restored = kind.restore_settings(settings, rest["learner"])
            return Arm(seeds=tuple(seeds), settings=restored, **rest)

        def contrast(arm: list[str], against: list[str], seeds: list[int], **rest: Any) -> Contrast:
            return Contrast(arm=ArmId(*arm), against=ArmId(*against), seeds=tuple(seeds), **rest)

        return cls(
            name=record["name"],
            kind=record["kind"],
            output=Path(record["output"]),
            base=Path(record["base"]),
            manifest=kind.manifest.model_validate(record["manifest"]),
            arms=tuple(arm(**fields) for fields in record["arms"]),
            contrasts=tuple(contrast(**fields) for fields in record.get("contrasts", ())),
            warnings=tuple(record.get("warnings", ())),
            file_name=record.get("file_name"),
            file_digest=record.get("file_digest"),
            folder=Path(record["folder"]) if record.get("folder") else None,
            choices=record.get("choices", {}),
        )

    def _profiles(self, stage: Stage) -> tuple[Profile, ...]:
        planned: dict[tuple[str, str, str, int], Profile] = {}
        profiles = []
        for arm in (arm for arm in self.tuned_arms if arm.stage == stage):
            earlier = KINDS[self.kind].earlier_arms(arm.settings).items()
            names, point = (arm.task, arm.learner, arm.variant), point_name(arm.point)
            for seed in arm.seeds:
                waits_for = {name: planned[arm.task, *other, seed] for name, other in earlier}
                profile = Profile(
                    *(self.kind, stage, arm.block, *names, seed),
                    *(arm.steps, arm.settings, arm.pins, waits_for, point),
                )
                profiles.append(profile)
                # A tuning run learns from its teacher's chosen point, once there is one.
                if (*names, seed) not in planned or self.choices.get(arm.name) == point:
                    planned[*names, seed] = profile
        return tuple(profiles)


def _fields(item: Arm | Contrast) -> dict[str, Any]:
    values = {name: getattr(item, name) for name in item.__slots__}
    return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}
