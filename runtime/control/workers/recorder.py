"""Records what this process loads and reads: the provenance of the results that it makes."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack
from typing import Any

from ....spec.catalog import GAMES
from ....spec.kinds import KINDS
from ....spec.kinds.safety.games import SAFETY_GAMES
from ....spec.profile import Profile
from ....spec.records.fingerprints import runs_user_code, user_code
from ....spec.records.packages import packages_with, records_of
from ....spec.records.paths import StudyPaths
from ....spec.records.provenance import (
    MISSING,
    Used,
    contents_of,
    is_scratch,
    places_of,
    value_today,
)
from ....spec.records.sources import PACKAGE, decides_results, find_module
from ....spec.study import Study
from .file_watch import STANDARD_LIBRARY, FileWatch, absolute

_INSTALLED = frozenset(("site-packages", "dist-packages"))
_STOCK_ENVIRONMENT = re.compile(
    r"(gymnasium\.envs\.\w+|pettingzoo\.(atari|butterfly|classic|mpe|sisl))\."
)
_ENDINGS = (".py", "/__init__.py")
_GAME_MODULES = {
    name: f"module {game.import_path.partition(':')[0]}"
    for name, game in (GAMES | SAFETY_GAMES).items()
}


class Recorder:
    """Collects the modules, packages and files that this process has used.

    It forgets nothing between profiles, since a module or cache may keep what an earlier one read.
    """

    def __init__(self, study: Study, paths: StudyPaths, profile: Profile) -> None:
        self._base, self._search = study.base, tuple(sys.path)
        self._scratch = study.manifest.execution.scratch_files
        self._named = {text.partition(":")[0].partition(".")[0] for text in user_code(profile)}
        others = (kind.roles.modules for name, kind in KINDS.items() if name != study.kind)
        self._of_other_kinds = tuple(f"studyctl.{start}" for starts in others for start in starts)
        self._used = {key: self._installed(key) for key in ("release", "python")}
        # What `site` loaded at start-up serves no profile.
        self._modules = set(takewhile(lambda name: name != "studyctl", list(sys.modules)))
        self._module_files: set[str] = set()
        # The inputs that the manifest names have digests of their own.
        inputs = (source for arm in study.arms for source in KINDS[study.kind].inputs(arm.settings))
        ignored = {
            *(absolute(study.base / source.location) for source in inputs),
            *(PACKAGE / part for part in ("spec", "runtime", "reporting", "cli")),
            *(paths.root / name for name in ("full", "pilot", "tuning", "shared", "jobs")),
            *(paths.study, paths.ledger, paths.pinned),
        }
        self._files = FileWatch(study.base, ignored, self._named)
        if runs_user_code(profile):  # without that, nothing else is read
            self._files.start()
            sys.meta_path.append(self)

    def begin(self, profile: Profile) -> None:
        """Note the files that a profile's settings name, which native code may open unheard."""
        for key in ("env_args", "params"):
            self._files.name(_strings(getattr(profile.settings, key, {})))

    @contextmanager
    def launching(self, program: str | None, arguments: Sequence[str]) -> Iterator[None]:
        """Record the program that the block starts, and each file in a `PATH` or `KEY=PATH`."""
        names = (part for word in arguments for part in (word, word.partition("=")[2]))
        with self._files.unheard():
            files = list(filter(os.path.isfile, (str(self._base / name) for name in names)))
        for file in files:
            self._files.overhear("read", file)
        with self._files.unheard():
            if program is not None:
                self._used[f"program {program}"] = self._installed(f"program {program}")
            yield

    def overhear(self, event: str, path: str) -> None:
        """Record what another process did. It `import`s an entry of some site-packages."""
        if event != "import":
            self._files.overhear(event, path)
            return
        with self._files.unheard():
            entry = Path(path)
            if str(entry.parent) in self._search:
                self._note_packages(entry.name.partition(".")[0])
                return
            # Another interpreter's package is known by its metadata, which an upgrade replaces.
            for record in records_of(entry):
                is_within = record.is_relative_to(self._base)
                place = str(record.relative_to(self._base) if is_within else record)
                self._used[f"file {place}"] = Used(contents_of(record), (place,))

    def find_spec(self, fullname: str, path: Sequence[str] | None, target: object = None) -> None:
        """Record a module that the user's code failed to import. This is the last import finder."""
        files = (frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe(1)))
        importer = next((file for file in files if "importlib" not in file), "")
        if os.path.isabs(importer) and self._files.may_be_input(importer):  # noqa: PTH117
            last = fullname.rpartition(".")[2]
            folders = path or [folder for folder in sys.path if folder not in self._search]
            homes = (absolute(f"{folder}/{last}{end}") for folder in folders for end in _ENDINGS)
            places = [place for home in homes for place in places_of(home, self._base)]
            self._used.setdefault(f"module {fullname}", Used(MISSING, places))

    def provenance(self, profile: Profile, *, settled: bool) -> dict[str, Used]:
        """All that has been loaded and read so far, without the built-in games of other tasks."""
        with self._files.unheard():
            for name in sorted(sys.modules.keys() - self._modules):
                self._note_module(name)
            found = self._used | dict(self._files.inputs(self._module_files, settled=settled))
        own = _GAME_MODULES.get(getattr(profile.settings, "env", ""))
        others = set(_GAME_MODULES.values()) - {own} if own else set()
        return {
            key: used
            for key, used in found.items()
            if key not in others and not is_scratch(key, self._scratch)
        }

    def edited(self) -> list[str]:
        """The entries that something else has changed between two reads."""
        keys = self._files.edited(self._module_files)
        return [key for key in keys if not is_scratch(key, self._scratch)]

    def overwritten(self, keys: Iterable[str]) -> dict[str, Used]:
        with self._files.unheard():
            return self._files.overwritten(keys)

    def _installed(self, key: str) -> Used:
        return Used(value_today(key, Used(""), self._base))

    def _note_packages(self, top_module: str) -> None:
        for package in packages_with(top_module):
            self._used[f"package {package}"] = self._installed(f"package {package}")

    def _note_module(self, name: str) -> None:
        self._modules.add(name)
        self._used.pop(f"module {name}", None)  # it was missing at first, or has another finder
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        if not isinstance(file, str) or not os.path.isfile(file):  # noqa: PTH113
            return
        path, top = Path(absolute(file)), name.partition(".")[0]
        self._module_files.add(str(path))
        if top == "studyctl":
            if decides_results(name) and not name.startswith(self._of_other_kinds):
                self._used[f"module {name}"] = Used(contents_of(path))
            return
        is_installed = not _INSTALLED.isdisjoint(path.parts)
        if is_installed:
            self._note_packages(top)
        # An environment's own package may be edited in place, and keep its version.
        is_environment = top in self._named or _STOCK_ENVIRONMENT.match(name)
        is_library = is_installed or path.is_relative_to(STANDARD_LIBRARY)
        if is_environment or not (is_library or top in ("__main__", "__mp_main__")):
            places = places_of(str(path), self._base)
            is_beside = not is_installed and not places[0].startswith(("..", os.sep))
            if not is_beside and find_module(name, self._search) == path:
                places = ()
            contents = self._files.read.get(str(path)) or contents_of(path)
            self._used[f"module {name}"] = Used(contents, places)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _strings(entry)
