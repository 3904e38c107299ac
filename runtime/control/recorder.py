"""Records what this process loads and reads: the provenance of the results that it makes."""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import wraps
from itertools import takewhile
from pathlib import Path
from typing import Any

from ...spec.catalog import GAMES
from ...spec.fingerprints import user_code
from ...spec.kinds import KINDS
from ...spec.packages import packages_with
from ...spec.profile import Profile
from ...spec.provenance import (
    MISSING,
    Used,
    contents_of,
    is_scratch,
    listing_digest,
    places_of,
    value_today,
)
from ...spec.safety_games import SAFETY_GAMES
from ...spec.sources import PACKAGE, decides_results, find_module
from ...spec.study import Study

_EVENTS = frozenset(
    (
        *("open", "exec", "os.listdir", "os.scandir", "os.rename"),
        *("ctypes.dlopen", "sqlite3.connect", "subprocess.Popen", "env_args"),
    )
)
_SYSTEM = (
    *("/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sys", "/System"),
    *("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/share"),
)
_INSTALLED = frozenset(("site-packages", "dist-packages"))
_NEVER_INPUTS = re.compile(r"/((site|dist)-packages|__pycache__|\.git|[^/]*\.(egg|dist)-info)/")
_STOCK_ENVIRONMENT = re.compile(
    r"(gymnasium\.envs\.\w+|pettingzoo\.(atari|butterfly|classic|mpe|sisl))\."
)
# Python raises no audit event for these.
_EXISTENCE_TESTS = ((os.path, "exists"), (os.path, "isfile"), (Path, "exists"), (Path, "is_file"))
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_STANDARD_LIBRARY = f"{Path(os.__file__).parent}{os.sep}"


class Recorder:
    """Once started, it lasts as long as the process. So does all that it has seen, since a module
    or a cache may keep what an earlier profile read."""

    def __init__(self, study: Study, folder: Path, profile: Profile) -> None:
        self._base, self._kind = study.base, study.kind
        self._scratch = study.manifest.execution.scratch_files
        self._named = {text.partition(":")[0].partition(".")[0] for text in user_code(profile)}
        self._search = tuple(sys.path)
        inputs = {
            os.path.normpath(study.base / source.location)
            for arm in study.arms
            for source in KINDS[study.kind].inputs(arm.settings)
        }
        own = (PACKAGE / part for part in ("spec", "runtime", "reporting", "cli"))
        # The inputs that the manifest names have digests of their own.
        self._ignored = _prefixes((*inputs, *own, *_caches(), *_records_in(folder, study.base)))
        self._system = _prefixes(_SYSTEM)
        self._used = {
            key: Used(value_today(key, Used(""), study.base)) for key in ("release", "python")
        }
        # What `site` loaded at start-up serves no profile.
        self._modules = set(takewhile(lambda name: name != "studyctl", list(sys.modules)))
        self._module_files: set[str] = set()
        self._read: dict[str, str] = {}  # the digest that each file had when it was first read
        self._edited: set[str] = set()  # read again, with other contents
        self._written: set[str] = set()
        self._fresh: set[str] = set()  # younger than this process, so perhaps its own temporaries
        self._listed: set[str] = set()
        self._listings: dict[tuple[str, str], str] = {}
        self._began, self._thread = time.time(), threading.local()
        if self._named:  # without the user's code, nothing else is read
            sys.addaudithook(self._hear)
            for owner, name in _EXISTENCE_TESTS:
                setattr(owner, name, self._overheard(getattr(owner, name)))
            # Native code opens files unheard, but is mostly told of them in this way.
            for text in _strings(getattr(profile.settings, "env_args", {})):
                self._hear("env_args", (text,))

    def provenance(self, profile: Profile) -> dict[str, Used]:
        """All that has been loaded and read so far, without what only other tasks need."""
        self._thread.is_busy = True
        try:
            for name in sorted(sys.modules.keys() - self._modules):
                self._note_module(name)
            found = self._used | dict(self._files())
        finally:
            self._thread.is_busy = False
        games, env = GAMES | SAFETY_GAMES, getattr(profile.settings, "env", None)
        homes = {
            name: f"module {game.import_path.partition(':')[0]}" for name, game in games.items()
        }
        others = set(homes.values()) - {homes.get(env or "")} if env in games else set()
        return {
            key: used
            for key, used in found.items()
            if key not in others and not is_scratch(key, self._scratch)
        }

    def edited(self) -> list[str]:
        """The files that were read twice, and had changed in between."""
        paths = self._edited - self._module_files - self._written
        keys = (f"file {places_of(path, self._base)[0]}" for path in sorted(paths))
        return [key for key in keys if not is_scratch(key, self._scratch)]

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or getattr(self._thread, "is_busy", False):
            return
        self._thread.is_busy = True  # or its own reading would be heard too
        try:
            with suppress(OSError, TypeError, ValueError):  # as for a descriptor, or a bad path
                self._take(event, arguments)
        finally:
            self._thread.is_busy = False

    def _overheard(self, exists: Callable[..., bool]) -> Callable[..., bool]:
        """A file that is read only if it exists is an input while it is missing, too."""

        @wraps(exists)
        def overheard(path: Any, **options: Any) -> bool:
            if not (found := exists(path, **options)):
                self._hear("open", (path, "r", os.O_RDONLY))
            return found

        return overheard

    def _take(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & _WRITING:
            self._written.add(_absolute(arguments[0]))
        elif event == "open":
            self._note_file(_absolute(arguments[0]))
        elif event == "os.rename":
            self._written.update(map(_absolute, arguments[:2]))
        elif event in ("os.listdir", "os.scandir"):
            if "importlib" not in sys._getframe(2).f_code.co_filename:
                self._listed.add(_absolute(arguments[0] or "."))
        elif event == "exec":  # a module whose bytecode is cached is not opened
            self._note_if_file(getattr(arguments[0], "co_filename", ""))
        elif event == "subprocess.Popen":
            for word in arguments[1]:
                self._note_if_file(word)
        else:
            self._note_if_file(arguments[0])

    def _note_if_file(self, name: Any) -> None:
        if os.path.isfile(name):  # noqa: PTH113 (this never raises)
            self._note_file(_absolute(name))

    def _note_file(self, path: str) -> None:
        if not self._is_input(path) or path in self._written:
            return
        file = Path(path)
        if file.exists() and not file.is_file():
            return
        contents = contents_of(file)
        if contents == MISSING and path in map(_absolute, sys.path):  # tried as an archive
            return
        if path not in self._read and contents != MISSING and file.stat().st_mtime > self._began:
            self._fresh.add(path)
        if self._read.setdefault(path, contents) != contents:
            self._edited.add(path)

    def _is_input(self, path: str) -> bool:
        inside = f"{path}{os.sep}"
        if inside.startswith(self._ignored) or _NEVER_INPUTS.search(inside):
            return False
        return inside.startswith(f"{self._base}{os.sep}") or not inside.startswith(self._system)

    def _files(self) -> Iterator[tuple[str, Used]]:
        for path, contents in list(self._read.items()):
            file = Path(path)
            is_temporary = path in self._fresh and not file.exists()
            if path in self._module_files or path in self._written or is_temporary:
                continue
            places = places_of(path, self._base)
            yield f"file {places[0]}", Used(contents, places)
            if (listing := (str(file.parent), file.suffix))[0] in self._listed:
                if listing not in self._listings:
                    self._listings[listing] = listing_digest(file.parent, file.suffix)
                places = places_of(listing[0], self._base)
                yield f"listing {places[0]}/*{file.suffix}", Used(self._listings[listing], places)

    def _note_module(self, name: str) -> None:
        self._modules.add(name)
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        if not isinstance(file, str) or not os.path.isfile(file):  # noqa: PTH113
            return
        path, top = _absolute(file), name.partition(".")[0]
        self._module_files.add(path)
        is_installed = not _INSTALLED.isdisjoint(Path(path).parts)
        if top == "studyctl":
            if decides_results(name) and not name.startswith(_of_other_kinds(self._kind)):
                self._used[f"module {name}"] = Used(contents_of(Path(path)))
            return
        for package in packages_with(top) if is_installed else ():
            key = f"package {package}"
            if key not in self._used:
                self._used[key] = Used(value_today(key, Used(""), self._base))
        # An environment's own package may be edited in place, and keep its version.
        is_environment = top in self._named or _STOCK_ENVIRONMENT.match(name)
        is_library = is_installed or path.startswith(_STANDARD_LIBRARY)
        if is_environment or not (is_library or top in ("__main__", "__mp_main__")):
            places = places_of(path, self._base)
            is_beside = not is_installed and not places[0].startswith(("..", os.sep))
            if not is_beside and find_module(name, self._search) == Path(path):
                places = ()
            contents = self._read.get(path) or contents_of(Path(path))
            self._used[f"module {name}"] = Used(contents, places)


def _of_other_kinds(kind: str) -> tuple[str, ...]:
    others = (each.roles.modules for name, each in KINDS.items() if name != kind)
    return tuple(f"studyctl.{start}" for starts in others for start in starts)


def _caches() -> list[Path]:
    """Python's own files, and where the libraries that studyctl uses keep theirs."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    names = ("JAX_COMPILATION_CACHE_DIR", "HF_HOME", "HF_HUB_CACHE", "MPLCONFIGDIR")
    chosen = (Path(text).absolute() for text in map(os.environ.get, names) if text)
    defaults = (cache / name for name in ("studyctl", "huggingface", "matplotlib"))
    return [Path(_STANDARD_LIBRARY), *chosen, *defaults]


def _records_in(folder: Path, base: Path) -> list[Path]:
    """A study's own files. A folder from release 0.1.0 may hold the user's project as well."""
    if not base.is_relative_to(folder):
        return [folder]
    names = ("full", "pilot", "shared", "jobs", "study.json", "pinned.json", "ledger.jsonl")
    return [folder / name for name in names]


def _prefixes(folders: Iterable[str | Path]) -> tuple[str, ...]:
    return tuple(f"{folder}{os.sep}" for folder in folders)


def _absolute(name: Any) -> str:
    """Links stay unresolved, so that pointing one elsewhere is a change."""
    return os.path.abspath(os.fsdecode(name))  # noqa: PTH100


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _strings(entry)
