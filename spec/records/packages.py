"""The installed packages of this interpreter: their versions, and the modules that they hold."""

import hashlib
import re
from collections import defaultdict
from functools import cache
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import NamedTuple

_EXTRA = re.compile(r"extra\s*==\s*['\"]([^'\"]+)")
_OWN_EXTRAS = ("cpo", "cmr")


def normal_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


class _Package(NamedTuple):
    name: str
    version: str
    files: Distribution


def _described(files: Distribution) -> _Package:
    """Reads only the two headers, since parsing all of every package's metadata takes long."""
    text = files.read_text("METADATA") or files.read_text("PKG-INFO") or files.read_text("") or ""
    headers = text.partition("\n\n")[0]
    found = (re.search(rf"(?im)^{key}:[ \t]*(.*)", headers) for key in ("Name", "Version"))
    name, version = (header[1] if header else "" for header in found)
    return _Package(name, version, files)


@cache
def _installed() -> dict[str, _Package]:
    # The first on the path is the one that is imported.
    packages = map(_described, reversed(list(distributions())))
    return {package.name: package for package in packages if package.name}


@cache
def _by_normal_name() -> dict[str, _Package]:
    return {normal_name(name): package for name, package in _installed().items()}


@cache
def versions() -> dict[str, str]:
    return {name: package.version for name, package in sorted(_installed().items())}


@cache
def build_of(name: str) -> str | None:
    """A package's version. One from a folder or a repository keeps its version through edits, so
    a digest of its files follows."""
    package = _by_normal_name().get(name)
    if package is None:
        return None
    if package.files.read_text("direct_url.json") is None:
        return package.version
    rows = sorted(row for row in _rows(package.files) if "=" in row and _top_level(row))
    return f"{package.version}, build {hashlib.sha256(repr(rows).encode()).hexdigest()[:8]}"


def packages_with(module: str) -> set[str]:
    """The names of the packages that installed this top-level module."""
    return _holders().get(module, set())


@cache
def records_of(entry: Path) -> list[Path]:
    """The metadata files of the packages that installed this entry of any site-packages."""
    return _records_in(entry.parent).get(entry.name, [])


@cache
def _records_in(folder: Path) -> dict[str, list[Path]]:
    holders = defaultdict(list)
    for record in (*folder.glob("*.dist-info/METADATA"), *folder.glob("*.egg-info/PKG-INFO")):
        package = Distribution.at(record.parent)
        declared = (package.read_text("top_level.txt") or "").split()
        for start in {*declared, *(re.split("[/,]", row)[0] for row in _rows(package))}:
            if _top_level(start) and start != "__pycache__":
                holders[start].append(record)
    return holders


@cache
def own_requirements() -> set[str]:
    """The packages that studyctl needs, directly or not."""
    found, waiting = set(), ["studyctl"]
    while waiting:
        name = waiting.pop()
        if name not in found and name in _by_normal_name():
            found.add(name)
            for line in _by_normal_name()[name].files.requires or ():
                extra = _EXTRA.search(line)
                if not extra or (name == "studyctl" and extra[1] in _OWN_EXTRAS):
                    waiting.append(normal_name(re.split(r"[^\w.-]", line, maxsplit=1)[0]))
    return found


@cache
def _holders() -> dict[str, set[str]]:
    """Packages by top-level module. importlib's packages_distributions takes a second on torch."""
    holders = defaultdict(set)
    for name, package in _by_normal_name().items():
        starts = {row.partition("/")[0] for row in _rows(package.files)}
        declared = (package.files.read_text("top_level.txt") or "").split()
        for module in filter(None, (*map(_top_level, starts), *declared)):
            holders[module].add(name)
    return holders


def _rows(package: Distribution) -> list[str]:
    return (package.read_text("RECORD") or "").splitlines()


def _top_level(row: str) -> str | None:
    """The module to which a row of RECORD belongs. Scripts and the package's records have none."""
    start = row.partition("/")[0]
    name = start.partition(".")[0]
    return name if name.isidentifier() and not start.endswith(".dist-info") else None
