"""The files and models that an arm reads, and digests of what they hold."""

import codecs
import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Literal, NamedTuple

from .errors import InputError
from .phrases import one_line

COMMIT = "commit "  # starts the pin of a model on the Hub, where others are digests

_TEXT_SUFFIXES = (".jinja", ".json", ".txt")
_BINARY_SUFFIXES = (".bin", ".model", ".safetensors", ".tiktoken")
_PIECE_BYTES = 4096  # part of the digest's definition, so stored pins depend on it


class Input(NamedTuple):
    key: str  # the dotted setting that names it
    location: str  # a path from the manifest's folder, or a model's name on the Hub
    form: Literal["rows", "text", "model"]
    revision: str | None = None

    def is_on_hub(self, base: Path) -> bool:
        return self.form == "model" and model_folder(self.location, base) is None


def model_folder(model: str, base: Path) -> Path | None:
    """The folder that a manifest in `base` means by `model`, or None for a name on the Hub."""
    return base / model if os.path.isdir(base / model) else None  # noqa: PTH112 (never raises)


def file_digest(path: Path) -> str:
    """A digest of every byte of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def signature(path: Path) -> tuple[int, ...]:
    """What changes whenever a file is written to or replaced."""
    facts = path.stat()
    return facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns


def contents_digest(source: Input, base: Path) -> str:
    """A digest of an input that ignores line endings and a byte order mark."""
    path = base / source.location
    try:
        if source.form == "model":
            return _model_digest(tuple((file, signature(file)) for file in _model_files(path)))
        if source.form == "rows":
            return _digest(filter(None, map(bytes.strip, _lines(path))))
        return _digest(_lines(path))  # a template renders its blank lines
    except OSError as error:
        name = one_line(str(error.filename or path))
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None


def _digest(parts: Iterable[bytes]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(part + b"\n")
    return total.hexdigest()[:16]


def _lines(path: Path) -> list[bytes]:
    return path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines()


def _model_files(folder: Path) -> list[Path]:
    suffixes = (*_TEXT_SUFFIXES, *_BINARY_SUFFIXES)
    return [path for path in sorted(folder.glob("[!.]*")) if path.suffix in suffixes]


@cache
def _model_digest(files: tuple[tuple[Path, object], ...]) -> str:
    """A digest of a model's files, cached by their signatures since every profile asks for it."""
    return _digest(part for path, _ in files for part in _model_parts(path))


def _model_parts(path: Path) -> Iterator[bytes]:
    yield os.fsencode(path.name)
    if path.suffix in _TEXT_SUFFIXES:
        yield from _lines(path)
        return
    yield b"%d" % path.stat().st_size
    with path.open("rb", buffering=2**20) as file:
        yield from iter(partial(file.read, _PIECE_BYTES), b"")
