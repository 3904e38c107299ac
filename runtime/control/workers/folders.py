"""Replacing a folder so that a crash leaves the old one or the new one, whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """An empty folder, which becomes `folder` if the block ends without an error."""
    partial = folder.with_name(f".{folder.name}.{secrets.token_hex(4)}.partial")
    partial.mkdir()
    try:
        yield partial
        for path in filter(Path.is_file, partial.rglob("*")):
            with path.open("rb") as file:
                os.fsync(file.fileno())
        if folder.exists():
            folder.rename(folder.with_name(f".{folder.name}.replaced"))
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        _settle_replaced(folder.parent)


def tidy(parent: Path) -> None:
    """Undo what writes that were cut short left in a folder."""
    for partial in parent.glob(".*.partial"):
        shutil.rmtree(partial) if partial.is_dir() else partial.unlink()
    _settle_replaced(parent)


def _settle_replaced(parent: Path) -> None:
    for old in parent.glob(".*.replaced"):
        folder = old.with_name(old.stem.removeprefix("."))
        shutil.rmtree(old) if folder.exists() else old.rename(folder)
