"""The files and models that an arm reads, and digests of what they hold."""

import codecs
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from .errors import InputError
from .phrases import one_line

COMMIT = "commit "  # starts the pin of a model on the Hub, where others are digests

_TEXT_SUFFIXES = (".jinja", ".json", ".txt")
_BINARY_SUFFIXES = (".bin", ".model", ".safetensors", ".tiktoken")
_SAMPLES = 4096
_SAMPLE_BYTES = 4096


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


def contents_digest(source: Input, base: Path) -> str:
    """Equal for files that differ only in how an editor saved them."""
    path, total = base / source.location, hashlib.sha256()
    try:
        if source.form == "model":
            parts = _model_parts(path)
        elif source.form == "rows":
            parts = filter(None, map(bytes.strip, _lines(path)))
        else:
            parts = _lines(path)  # a template renders its blank lines
        for part in parts:
            total.update(part + b"\n")
    except OSError as error:
        name = one_line(str(error.filename or path))
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    return total.hexdigest()[:16]


def _lines(path: Path) -> list[bytes]:
    return path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines()


def _model_parts(folder: Path) -> Iterator[bytes]:
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix in _TEXT_SUFFIXES:
            yield from (os.fsencode(path.name), *_lines(path))
        elif path.suffix in _BINARY_SUFFIXES:
            yield from (os.fsencode(path.name), *_samples(path))


def _samples(path: Path) -> Iterator[bytes]:
    """All of a file of up to 16 MiB; of a larger one, that much in evenly spaced pieces."""
    size = path.stat().st_size
    yield b"%d" % size
    with path.open("rb", buffering=0) as file:
        for start in range(0, size, max(_SAMPLE_BYTES, -(-size // _SAMPLES))):
            yield os.pread(file.fileno(), _SAMPLE_BYTES, start)
