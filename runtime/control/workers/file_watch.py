"""Tells the files that this process takes as input from those that it makes, by audit events."""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any

from ....spec.records.provenance import MISSING, Used, contents_of, listing_digest, places_of
from ....spec.records.sources import user_cache

STANDARD_LIBRARY = Path(os.__file__).parent

_SYSTEM = (
    *("/bin", "/dev/fd", "/dev/stdin", "/etc", "/lib", "/lib64", "/proc", "/sys", "/System"),
    *("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/share"),
)
_NEVER_INPUTS = re.compile(r"/(__pycache__|\.git|[^/]*\.(egg|dist)-info)/")
_PACKAGE = re.compile(r".*/(?:site|dist)-packages/([^/]*)")
_SIMPLE_PATTERN = re.compile(r"([^*?[]*)/[^/]*?(\.\w+)")  # one folder, and a suffix
# Python raises no audit event for these.
_EXISTENCE_TESTS = (
    *((os.path, name) for name in ("exists", "isfile", "lexists")),
    *((Path, name) for name in ("exists", "is_file")),
)
_LINK_READ = "studyctl.readlink"  # nor for this
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


class FileWatch:
    """Records input files: those read before this process, or one that it starts, wrote them.

    Paths are absolute, with links unresolved, so that pointing a link elsewhere is a change.
    """

    def __init__(self, base: Path, ignored: Iterable[str | Path], packages: Iterable[str]) -> None:
        """The files of installed packages are no inputs, except for those of `packages`."""
        self._packages = tuple(packages)
        self._base, self._system = base, _prefixes(_SYSTEM)
        self._ignored = _prefixes((*ignored, STANDARD_LIBRARY, *_library_folders()))
        # Each has the digest that a file had at the first such event.
        self.read: dict[str, str] = {}
        self._named: dict[str, str] = {}  # in the settings, for native code to open unheard
        self._handed: dict[str, str] = {}  # to a program or database, which may read or write it
        self._edited: set[str] = set()  # read again, with other contents
        self._written: set[str] = set()
        self._fresh: set[str] = set()  # younger than this process, so perhaps its own temporaries
        self._listed: set[str] = set()
        self._listings: dict[tuple[str, str], str] = {}
        self._sought: set[tuple[str, str]] = set()  # listings that count even if nothing is read
        self._links: dict[str, str] = {}  # those that were resolved, with where they led
        self._began, self._thread = time.time(), threading.local()
        self._handlers: dict[str, Callable[..., object]] = {
            "open": self._on_open,
            "exec": self._on_exec,  # a module whose bytecode is cached is not opened
            "ctypes.dlopen": self._read_if_file,
            "os.listdir": self._on_listing,
            "os.scandir": self._on_listing,
            "glob.glob": lambda pattern, _: self._on_pattern(absolute(pattern)),
            "pathlib.Path.glob": lambda top, pattern: self._on_pattern(absolute(top / pattern)),
            _LINK_READ: self._on_link,
            "os.rename": self._on_rename,
            "tempfile.mkdtemp": self._on_temporary_folder,
            "sqlite3.connect": lambda name: self._note(self._handed, [name]),
            "subprocess.Popen": lambda _, words, *rest: self._note(self._handed, words),
        }

    def name(self, texts: Iterable[str]) -> None:
        """Note texts from the settings, some of which may be paths."""
        with self.unheard():
            self._note(self._named, texts)

    def overhear(self, event: str, name: str) -> None:
        """Take another process's `read`, `write` or `temporary` folder for this one's."""
        if event == "temporary":
            self._hear("tempfile.mkdtemp", (name,))
        else:
            self._hear("open", (name, None, os.O_WRONLY if event == "write" else os.O_RDONLY))

    def start(self) -> None:
        """Listen for as long as the process lasts."""
        sys.addaudithook(self._hear)
        for owner, name in _EXISTENCE_TESTS:
            setattr(owner, name, self._overheard(getattr(owner, name)))
        readlink = os.readlink

        def overheard(path: Any, **options: Any) -> Any:
            self._hear(_LINK_READ, (path,))
            return readlink(path, **options)

        os.readlink = overheard

    @contextmanager
    def unheard(self) -> Iterator[None]:
        """Ignore what this thread opens within the block."""
        self._thread.is_busy = True
        try:
            yield
        finally:
            self._thread.is_busy = False

    def inputs(self, modules: Collection[str], *, settled: bool) -> Iterator[tuple[str, Used]]:
        """The provenance entries of the files and listings read so far, except the `modules`.

        A file that was only named, as in the settings, counts once the work is `settled`: by then
        it has written to any log of its own.
        """
        for path, first in list(self._handed.items()):
            if path not in self._written and contents_of(Path(path)) != first:
                self._written.add(path)
                self.read.pop(path, None)
        hinted = self._named | self._handed if settled else {}
        for path, first in (hinted | self.read).items():
            was_there, file = self.read.get(path, MISSING) != MISSING, Path(path)
            if path in self._written:
                if not was_there:
                    continue
                first = contents_of(file)  # as the next process will find it
            is_temporary = path in self._fresh and not file.exists()
            if path in modules or is_temporary or (first == MISSING and path not in self.read):
                continue
            for name in (path, *self._through_links(file)):
                places = places_of(name, self._base)
                yield f"file {places[0]}", Used(first, places)
            yield from self._listings_above(file)
        for folder, ending in list(self._sought):
            inside = (path for path in list(self._written) if path.startswith(folder + os.sep))
            if not any(path.endswith(ending) for path in inside):
                yield self._listing(folder, ending)

    def edited(self, modules: Collection[str]) -> list[str]:
        """The files that were read twice, and that something else had changed in between."""
        paths = (path for path in self._edited - self._written if path not in modules)
        return sorted(f"file {places_of(path, self._base)[0]}" for path in paths)

    def overwritten(self, keys: Iterable[str]) -> dict[str, Used]:
        """What these entries of a provenance hold now, if this process has written to them."""
        if not self._written:
            return {}
        files = {key: key.removeprefix("file ") for key in keys if key.startswith("file ")}
        paths = {key: absolute(self._base / name) for key, name in files.items()}
        return {
            key: Used(contents_of(Path(path)), places_of(path, self._base))
            for key, path in paths.items()
            if path in self._written
        }

    def _listings_above(self, file: Path) -> Iterator[tuple[str, Used]]:
        """Entries for the listed folders above a file, where a new name may take its place."""
        for entry in (file, *file.parents) if self._listed else ():
            folder = str(entry.parent)
            if folder in self._listed and not self._base.is_relative_to(entry):
                yield self._listing(folder, entry.suffix if entry == file else "/")

    def _listing(self, folder: str, ending: str) -> tuple[str, Used]:
        if (folder, ending) not in self._listings:
            self._listings[folder, ending] = listing_digest(Path(folder), ending)
        places = places_of(folder, self._base)
        return f"listing {places[0]}/*{ending}", Used(self._listings[folder, ending], places)

    def _through_links(self, file: Path) -> Iterator[str]:
        """The paths that the code may have resolved to reach this file."""
        for link, target in list(self._links.items()):
            if file.is_relative_to(target):
                yield str(link / file.relative_to(target))

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in self._handlers and not getattr(self._thread, "is_busy", False):
            # A descriptor or a bad path is no concern of ours.
            with self.unheard(), suppress(OSError, TypeError, ValueError):
                self._handlers[event](*arguments)

    def _overheard(self, exists: Callable[..., bool]) -> Callable[..., bool]:
        """Wrap a test of existence, so that a file which it finds missing counts as an input."""

        @wraps(exists)
        def overheard(path: Any, **options: Any) -> bool:
            if not (found := exists(path, **options)):
                self._hear("open", (path, "r", os.O_RDONLY))
            return found

        return overheard

    def _on_open(self, name: Any, mode: object, flags: int) -> None:
        path = absolute(name)
        if path.startswith(self._ignored):
            return
        if flags & _WRITING:
            self._written.add(path)
        elif path not in self._written and self.may_be_input(path):
            self._on_read(path)

    def _on_rename(self, old: Any, new: Any, *_: object) -> None:
        for name in (old, new):
            self._on_open(name, None, os.O_WRONLY)

    def _on_read(self, path: str) -> None:
        file = Path(path)
        contents = contents_of(file)
        # Python also tries each entry of its path as an archive.
        if contents == MISSING and (file.exists() or path in map(absolute, sys.path)):
            return
        if path not in self.read and contents != MISSING and file.stat().st_mtime > self._began:
            self._fresh.add(path)
        if self.read.setdefault(path, contents) != contents:
            self._edited.add(path)

    def _on_exec(self, code: Any) -> None:
        self._read_if_file(getattr(code, "co_filename", ""))

    def _read_if_file(self, name: Any) -> None:
        if os.path.isfile(name):  # noqa: PTH113 (this never raises)
            self._on_open(name, "r", os.O_RDONLY)

    def _on_listing(self, name: Any) -> None:
        caller = sys._getframe(2).f_code.co_filename  # past `_hear`
        if "importlib" not in caller:
            self._listed.add(folder := absolute(name or "."))
            if self.may_be_input(folder) and not any(Path(folder).glob("[!.]*")):
                self._sought.add((folder, ""))

    def _on_pattern(self, pattern: str) -> None:
        if (simple := _SIMPLE_PATTERN.fullmatch(pattern)) and self.may_be_input(simple[1]):
            self._sought.add((simple[1], simple[2]))

    def _on_link(self, name: Any) -> None:
        link, target = absolute(name), os.path.realpath(name)
        if self.may_be_input(link) and not self._base.is_relative_to(target):
            self._links[link] = target

    def _on_temporary_folder(self, name: Any) -> None:
        self._ignored += _prefixes([absolute(name)])

    def _note(self, digests: dict[str, str], names: Iterable[Any]) -> None:
        for path in map(absolute, names):
            if path not in digests and self.may_be_input(path):
                digests[path] = contents_of(Path(path))

    def may_be_input(self, path: str) -> bool:
        inside = f"{path}{os.sep}"
        if inside.startswith(self._ignored) or _NEVER_INPUTS.search(inside):
            return False
        if installed := _PACKAGE.match(inside):
            return installed[1].removesuffix(".py") in self._packages
        return inside.startswith(f"{self._base}{os.sep}") or not inside.startswith(self._system)


def absolute(name: Any) -> str:
    return os.path.abspath(os.fsdecode(name))  # noqa: PTH100


def _library_folders() -> list[Path]:
    """Where the libraries that studyctl uses keep their caches and preferences."""
    names = ("JAX_COMPILATION_CACHE_DIR", "HF_HOME", "HF_HUB_CACHE", "MPLCONFIGDIR")
    chosen = (Path(text).absolute() for text in map(os.environ.get, names) if text)
    defaults = (user_cache() / name for name in ("studyctl", "huggingface", "matplotlib"))
    return [*chosen, *defaults, Path.home() / ".config/matplotlib"]


def _prefixes(folders: Iterable[str | Path]) -> tuple[str, ...]:
    return tuple(f"{folder}{os.sep}" for folder in folders)
