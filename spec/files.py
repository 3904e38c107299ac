"""Writing a study's files atomically, and reading them back."""

import errno
import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from .errors import InputError

FORMAT_VERSION = 1
# How file systems say that they have no flock. 524 is the kernel's ENOTSUPP, as from Cray's DVS.
NO_FLOCK = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)


class DamagedFileError(InputError):
    """A file that is cut short, or is not what its name says."""


def write_bytes(path: Path, data: bytes) -> None:
    """Replace a file so that readers, even after a power cut, see all of it or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def link_or_copy(original: Path | str, link: Path | str) -> None:
    try:
        os.link(original, link)
    except OSError:  # not every file system has hard links
        shutil.copyfile(original, link)


def json_line(record: dict[str, Any], indent: int | None = None) -> bytes:
    """A record as strict JSON, with the format version and a final newline."""
    versioned = {"format_version": FORMAT_VERSION, **record}
    return json.dumps(versioned, allow_nan=False, indent=indent).encode() + b"\n"


def write_json(path: Path, record: dict[str, Any], *, indent: int | None = 2) -> None:
    write_bytes(path, json_line(record, indent))


def versioned_record(record: object, path: Path | str) -> dict[str, Any]:
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        raise DamagedFileError(f"{path} is not a studyctl record: it has no format_version.")
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a later release; upgrade studyctl to read it.")
    return record


def read_json(path: Path | str) -> dict[str, Any]:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as the read)
        data = file.read()
    try:
        record = from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise DamagedFileError(f"{path} is damaged: {error}.") from None
    return versioned_record(record, path)


def read_if_whole(path: Path | str) -> dict[str, Any] | None:
    """A record, or None if it is missing or damaged."""
    try:
        return read_json(path)
    except (FileNotFoundError, NotADirectoryError, DamagedFileError):
        return None


def append_line(journal: Path, record: dict[str, Any], *, durable: bool) -> None:
    with journal.open("ab") as file:
        file.write(json_line(record))
        if durable:
            file.flush()
            os.fsync(file.fileno())


def drop_torn_line(journal: Path) -> None:
    """Remove what a crash or a full disk left of a last line."""
    if journal.exists():
        os.truncate(journal, journal.read_bytes().rfind(b"\n") + 1)


def read_lines(journal: Path) -> Iterator[dict[str, Any]]:
    """The whole records of a journal, which may be missing."""
    with suppress(FileNotFoundError):
        for line in journal.read_bytes().splitlines():
            with suppress(ValueError, DamagedFileError):
                yield versioned_record(from_json(line), journal)


def tail(path: Path) -> str:
    """The end of a text file, however long the file is. Empty if it is missing."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 2**16))
            return file.read().decode(errors="replace").strip()
    except FileNotFoundError:
        return ""


def last_line(path: Path) -> str:
    """The last line of a file that holds any text."""
    return tail(path).rpartition("\n")[2]


def is_locked(path: Path) -> bool:
    """Whether a living process holds this lock. Unlike taking it, this needs no write access."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError as error:  # where there are no locks, nobody holds one
        if error.errno not in (errno.ENOENT, *NO_FLOCK):
            raise
    return False
