"""Appending to the ledger. Only the holder of the controller's lock may."""

import os
import secrets
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...spec.ledger import Batch
from ...spec.paths import StudyPaths
from ...spec.records import json_line, read_ledger


def drop_torn_line(journal: Path) -> None:
    """Remove what a crash or a full disk left of a last line."""
    if journal.exists():
        os.truncate(journal, journal.read_bytes().rfind(b"\n") + 1)


def append_line(journal: Path, record: dict[str, Any], *, durable: bool) -> None:
    with journal.open("ab") as file:
        file.write(json_line(record))
        if durable:
            file.flush()
            os.fsync(file.fileno())


def new_token(number: int) -> str:
    return f"{number:05d}-{secrets.token_hex(4)}"


class Ledger:
    def __init__(self, paths: StudyPaths) -> None:
        self._journal = paths.ledger
        drop_torn_line(self._journal)
        self.state = read_ledger(paths)

    def record(self, event: str, **facts: Any) -> None:
        """The event is on disk before anything acts on it."""
        entry = {"event": event, "time": round(time.time(), 3), **facts}
        try:
            append_line(self._journal, entry, durable=True)
        except OSError:
            drop_torn_line(self._journal)
            raise
        self.state.apply(entry)

    def intend(self, executor: str, items: Sequence[str]) -> Batch:
        token = new_token(self.state.batches + 1)
        self.record("intent", token=token, executor=executor, items=items)
        return self.state.live[token]

    def live(self, executor: str) -> list[Batch]:
        return [batch for batch in self.state.live.values() if batch.executor == executor]
