"""What a worker loaded and read to make a result, and whether that is still the same today."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ..digests import digest
from ..inputs import file_digest, signature
from ..phrases import listed, one_line
from .migrations import FIRST_RELEASE, first_release_digest, first_release_provenance
from .packages import build_of
from .sources import find_module, source_digest

MISSING = "missing"
LATER_RELEASE = "a later one"
UPGRADE = "studyctl's own code"  # the phrase for a change since release 0.1.0
_INSTALLED = "site-packages/"  # starts a place that is looked for on Python's path
_MOST_LEVELS_UP = 3  # from the manifest's folder, for a file that is taken to move with it


class Used(NamedTuple):
    """One module, package, program, file or listing that a worker used."""

    value: str  # a digest of its contents, or a version
    # Where to look, in order, from the manifest's folder. A module is also looked for on the path.
    places: Sequence[str] = ()


# By keys such as `module coin`, `file odds.json`, `listing maps/*.txt` and `package numpy`.
Provenance = Mapping[str, Used]
Values = Mapping[str, str]


def values_of(provenance: Provenance) -> dict[str, str]:
    return {key: used.value for key, used in provenance.items()}


def source_id(provenance: Provenance) -> str:
    """The digest under which a result names its provenance."""
    return digest(values_of(provenance))


def to_record(provenance: Provenance) -> dict[str, list[str]]:
    return {key: [used.value, *used.places] for key, used in sorted(provenance.items())}


def from_record(record: Mapping[str, Sequence[str]]) -> dict[str, Used]:
    return {key: Used(entry[0], tuple(entry[1:])) for key, entry in record.items()}


def from_metadata(metadata: Mapping[str, Any], source: object) -> dict[str, Used] | None:
    """The provenance in an item's metadata.json, if it is the one that has this digest."""
    fingerprint = metadata.get("fingerprint", {})
    if source is None or fingerprint.get("digests", {}).get("source") != source:
        return None
    record = fingerprint["values"]["source"]
    return from_record(record if "release" in record else first_release_provenance(metadata))


def is_scratch(key: str, patterns: Iterable[str]) -> bool:
    """Whether the manifest's `execution.scratch_files` cover this entry."""
    sort, _, name = key.partition(" ")
    return sort in ("file", "listing") and any(fnmatchcase(name, each) for each in patterns)


def places_of(path: str, base: Path) -> tuple[str, ...]:
    """How to find a file again after the project has moved. The first is also its name."""
    if len(parts := re.split("/(?:site|dist)-packages/", path)) > 1:
        return (_INSTALLED + parts[-1], path)
    relative = os.path.relpath(path, base)
    levels = Path(relative).parts.count("..")
    if not levels:
        return (relative,)
    is_near = levels <= _MOST_LEVELS_UP and levels < len(base.parts) - 1
    return (relative, path) if is_near else (path,)


def differences(recorded: Provenance, others: Values) -> list[str]:
    """A phrase for each entry that has another value in `others`. The user's entries come first."""
    keys = [key for key, used in recorded.items() if others.get(key, used.value) != used.value]
    keys.sort(key=is_own_code)
    return [one_line(_phrase(key, recorded[key], others[key])) for key in keys]


def is_own_code(key: str) -> bool:
    return key == "release" or key.startswith("module studyctl.")


def described(phrases: Iterable[str]) -> str:
    return listed(phrases, 12)


def _phrase(key: str, used: Used, now: str) -> str:
    sort = key.partition(" ")[0]
    if sort == "release":
        is_recorded = used.value.startswith((FIRST_RELEASE, LATER_RELEASE))
        return UPGRADE if is_recorded else "unknown code, as metadata.json is lost"
    if sort in ("package", "python"):
        was, now = (value.removeprefix(FIRST_RELEASE) for value in (used.value, now))
        return f"{key} from {was} to {now}"
    notes = [used.places[0]] if sort == "module" and used.places else []
    if now == MISSING:
        notes.append("now missing")
    return f"{key} ({', '.join(notes)})" if notes else key


def today(provenance: Provenance, base: Path) -> dict[str, str]:
    """The values that a worker of this interpreter would now record for the same things."""
    return {key: value_today(key, used, base) for key, used in provenance.items()}


def value_today(key: str, used: Used, base: Path) -> str:
    sort, _, name = key.partition(" ")
    if sort == "release":
        return LATER_RELEASE
    if sort == "python":
        return "{}.{}".format(*sys.version_info)
    if sort == "package":
        build = build_of(name) or MISSING
        is_same = f"{FIRST_RELEASE}{build.partition(',')[0]}" == used.value
        return used.value if is_same else build
    if sort == "program":
        found = shutil.which(base / name if os.sep in name else name)
        return contents_of(Path(found)) if found else MISSING
    path = locate(key, used, base)
    if sort == "listing":
        return listing_digest(path, name.rpartition("*")[2])
    if path is None:
        return MISSING
    if used.value.startswith(FIRST_RELEASE) and first_release_digest(path) == used.value:
        return used.value
    return contents_of(path)


def locate(key: str, used: Used, base: Path) -> Path | None:
    """Where a recorded module, file or folder is now."""
    sort, _, name = key.partition(" ")
    candidates = (
        Path(folder, place.removeprefix(_INSTALLED))
        for place in used.places
        for folder in (sys.path if place.startswith(_INSTALLED) else [base])
    )
    path = next(filter(os.path.exists, candidates), None)
    return path or (find_module(name) if sort == "module" else None)


def contents_of(path: Path) -> str:
    """A file's digest, which is computed again only if the file has been written to."""
    try:
        return _contents_of(path, signature(path)) if path.is_file() else MISSING
    except OSError:
        return MISSING


@lru_cache(maxsize=200_000)
def _contents_of(path: Path, signature: object) -> str:
    return source_digest(path) if path.suffix == ".py" else file_digest(path)


def listing_digest(folder: Path | None, ending: str) -> str:
    """A digest of the names in a folder that have this ending; for `/`, of its subfolders."""
    entries = (e for e in (folder.glob("[!.]*") if folder else ()) if e.name != "__pycache__")
    names = (entry.name + "/" * entry.is_dir() for entry in entries)
    return digest(sorted(name for name in names if name.endswith(ending)))[:16]
