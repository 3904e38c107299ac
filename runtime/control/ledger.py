"""Appending to the ledger. Only the holder of the controller's lock may."""

import json
import secrets
import time
from collections.abc import Sequence
from typing import Any

from ...spec.files import append_line, drop_torn_line, json_line
from ...spec.records import plan_record, read_ledger, write_study
from ...spec.records.amendments import History
from ...spec.records.ledger import ItemBatch
from ...spec.records.paths import StudyPaths
from ...spec.study import Study


def new_token(number: int) -> str:
    return f"{number:05d}-{secrets.token_hex(4)}"


class Ledger:
    """A ledger that is open for appending. `state` reflects every event so far."""

    def __init__(self, paths: StudyPaths) -> None:
        self.paths, self._journal = paths, paths.ledger
        drop_torn_line(self._journal)
        self.state = read_ledger(paths)

    def record(self, event: str, **facts: Any) -> None:
        """Append an event, and apply it to `state` once it is safely on disk."""
        entry = {"event": event, "time": round(time.time(), 3), **facts}
        try:
            append_line(self._journal, entry, durable=True)
        except OSError:
            drop_torn_line(self._journal)
            raise
        self.state.apply(entry)

    def store(self, study: Study, history: History) -> None:
        """Write study.json. The ledger keeps a copy of each version, from which it is rebuilt."""
        record = json.loads(json_line(plan_record(study, history)))
        if not record.items() <= json.loads(self.state.plan or "{}").items():
            self.record("planned", **plan_record(study, history))
            self.state.plan = json_line(record)
        write_study(self.paths, study, history)

    def intend(self, executor: str, items: Sequence[str], **facts: Any) -> ItemBatch:
        """Record that these items are about to be submitted, and return their new batch."""
        token = new_token(self.state.batches + 1)
        given = {name: fact for name, fact in facts.items() if fact}
        self.record("intent", token=token, executor=executor, items=items, **given)
        return self.state.live[token]

    def live(self, executor: str) -> list[ItemBatch]:
        return [batch for batch in self.state.live.values() if batch.executor == executor]
