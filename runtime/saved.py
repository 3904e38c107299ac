"""A finished profile's folder, opened for use once it is known to be what it claims to be."""

import sys
from contextlib import AbstractContextManager, chdir
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import jax

from ..spec.errors import InputError
from ..spec.files import read_if_whole
from ..spec.inputs import file_digest, signature
from ..spec.kinds import KINDS
from ..spec.profile import Profile
from ..spec.records import Stored, parse_plan, provenance, read_checkpoint, stored_plan
from ..spec.records.fingerprints import Fingerprinter
from ..spec.records.location import base_of
from ..spec.records.packages import own_requirements
from ..spec.records.paths import ItemPaths, StudyPaths
from ..spec.records.provenance import Provenance
from ..spec.records.results import Results
from .training.checkpoint import unpack_final
from .training.team.team import Team

_DEPTH = 5  # of full/TASK/LEARNER/VARIANT/seed_N


class SavedProfile:
    def __init__(
        self, folder: Path, base: Path | None = None, *, allow_changes: bool = False
    ) -> None:
        """Refuses another profile's checkpoint and, unless `allow_changes`, another environment."""
        self.folder, self._files = folder.absolute(), ItemPaths(folder.absolute())
        base = base and base.resolve()
        final = self._files.checkpoint(final=True)
        self.bundle = read_checkpoint(final) if final.is_file() else {}
        if "train_states" not in self.bundle:
            raise InputError(
                f"{folder} holds no final checkpoint of agents. Name the folder of a trained "
                "profile, such as DIR/full/TASK/LEARNER/VARIANT/seed_N."
            )
        root, self._item = _split(folder.resolve())
        self._results, self._base = None, base
        if root and (stored := _study_in(StudyPaths(root))):
            self._results = Results(StudyPaths(root), *stored)
            self._base = base or base_of(stored.study, root)
        self._result = read_if_whole(self._files.result) or {}
        self._check_identity()
        if not allow_changes:
            self._check_environment()
        try:
            self.exported = unpack_final(self.bundle["train_states"])
        except FloatingPointError as error:
            raise InputError(f"{folder}: {error}.") from error

    @property
    def kind(self) -> str:
        return self._planned.kind if self._planned else self.metadata["kind"]

    @property
    def base(self) -> Path:
        return self._base or Path(self.metadata["base"])

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """Empty if the file is lost."""
        return read_if_whole(self._files.metadata) or {}

    @property
    def config(self) -> dict[str, Any]:
        """The settings of its training, with those of its latest evaluation."""
        latest = self.metadata.get("settings", {})
        return self.bundle["config"] | {key: latest[key] for key in latest.keys() & {"evaluation"}}

    @cached_property
    def changes(self) -> list[str]:
        """A phrase for each thing that the profile used, and that has changed since."""
        used = self._provenance
        return provenance.differences(used, provenance.today(used, self.base))

    def at_base(self) -> AbstractContextManager[None]:
        """Work in the folder in which the user's code ran. Built-in games need none."""
        return chdir(self.base if self.base.is_dir() else Path.cwd())

    def states_for(self, team: Team) -> list[Any]:
        """Each learner's final state, if the environment still has the spaces of its training."""
        for agent in team:
            trained, now = self._sizes(agent.name), [agent.input_size, agent.actions.width]
            if trained != now:
                raise InputError(
                    f"The environment has changed: {agent.name} was trained with {trained[0]} "
                    f"inputs and {trained[1]} outputs, and now has {now[0]} and {now[1]}."
                )
        return team.restore(self.exported, self.bundle["run_seed"])

    def policies_for(self, team: Team) -> list[Any]:
        return jax.device_put(team.policies(self.states_for(team)))

    def _sizes(self, agent: str) -> list[int]:
        if "sizes" in self.bundle:
            return self.bundle["sizes"][agent]
        actor = self.exported[agent]["params"]["actor"]  # release 0.1.0 had only MLPs
        return [len(actor["Dense_0"]["kernel"]), len(actor[f"Dense_{len(actor) - 1}"]["bias"])]

    @property
    def _planned(self) -> Profile | None:
        work = self._results and self._results.planned.get(self._item)
        return work if isinstance(work, Profile) else None

    @cached_property
    def _provenance(self) -> Provenance:
        source = self._result.get("digests", {}).get("source")
        if self._results and source:
            return self._results.provenance(self._item, source)
        if self._results:
            return self._results.provenance_of_checkpoint(self._item, self.bundle)
        source = self.metadata.get("fingerprint", {}).get("digests", {}).get("source")
        return provenance.from_metadata(self.metadata, source) or {}

    def _check_identity(self) -> None:
        if self._results and self._planned:
            result = self._results.read(self._item)
            digests = result["digests"] if result else Fingerprinter()(self._planned).digests
        elif self.metadata:
            digests = self.metadata.get("fingerprint", {}).get("digests", {})
        else:
            raise InputError(f"{self._files.metadata} is missing or damaged.")
        path = self._files.checkpoint(final=True)
        if self.bundle.get("fingerprint", {}).get("training") != digests.get("training"):
            raise InputError(
                f"{path} is another profile's checkpoint. Its seed, {self.bundle.get('run_seed')}, "
                "or its settings are not those of this folder."
            )
        if (evaluated := self._result.get("checkpoint")) and evaluated != file_digest(path):
            raise InputError(f"{path} is not the checkpoint that this profile's result is from.")

    def _check_environment(self) -> None:
        """studyctl and its libraries may have been upgraded: checkpoints outlast releases."""
        references = map(self.bundle["config"].get, KINDS[self.kind].roles.code)
        if not any(":" in text for text in references if text):
            return
        used = {key: each for key, each in self._provenance.items() if _is_environments(key)}
        now = provenance.today(used, self.base)
        for key in used:  # a module that this process holds already is the one that will play
            file = getattr(sys.modules.get(key.removeprefix("module ")), "__file__", None)
            if key.startswith("module ") and file and now[key] == used[key].value:
                now[key] = provenance.value_today(
                    key, used[key]._replace(places=(file,)), self.base
                )
        if phrases := provenance.differences(used, now):
            raise InputError(
                f"The environment of {self.folder}, as found from {self.base}, is not the one that "
                f"it ran in. Changed: {provenance.described(phrases)}. Undo that, name the right "
                "folder with --base, or let `studyctl reproduce` show that it does not matter. "
                "load_policy plays it regardless with allow_changes=True."
            )


def _study_in(paths: StudyPaths) -> Stored | None:
    """Parsed once for as long as its files are unchanged, since `verify` opens every profile."""
    files = filter(Path.is_file, (paths.study, paths.ledger))
    return _parsed(paths, tuple(map(signature, files)))


@lru_cache(maxsize=1)
def _parsed(paths: StudyPaths, signatures: object) -> Stored | None:
    plan = stored_plan(paths)
    return parse_plan(paths, plan) if plan else None


def _is_environments(key: str) -> bool:
    sort, _, name = key.partition(" ")
    if sort == "package":
        return name not in own_requirements()
    return sort != "python" and not provenance.is_own_code(key)


def _split(folder: Path) -> tuple[Path | None, str]:
    """The study's folder and the item's id, if this is where a profile lies in one."""
    if len(folder.parts) <= _DEPTH or folder.parts[-_DEPTH] not in ("full", "pilot", "tuning"):
        return None, ""
    return folder.parents[_DEPTH - 1], "/".join(folder.parts[-_DEPTH:])
