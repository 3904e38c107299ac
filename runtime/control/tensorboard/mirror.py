"""Keeps one event file equal to an item's progress.jsonl. As a program, it serves a `Follower`."""

import json
import os
import select
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

from tensorboard.compat.proto import event_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from ....spec.files import read_if_whole
from ....spec.records.paths import ItemPaths
from ...progress import LoggedCurves, Point
from .files import NAME, event_files, progress_stamp
from .tags import scalars

_LOOK_SECONDS = 1.0
_MAX_STEP = 2**63 - 1
_proto: Any = event_pb2  # its classes are made at run time

_Tagged = tuple[str, Point]


class Mirror:
    """An item's event file. It is appended to, or replaced if an attempt has gone back in steps.

    Readers differ in how they treat a step that comes twice, so the file never holds the old one.
    """

    def __init__(self, files: ItemPaths) -> None:
        self._files = files
        self._began = cache(self._start_of)
        self._start_over(None)

    def _start_over(self, inode: int | None) -> None:
        self._inode, self._offset, self._curves = inode, 0, LoggedCurves()
        self._path: Path | None = None

    def update(self) -> None:
        """Take in the lines that have been added since the last call."""
        fresh: list[_Tagged] = []
        agents = (read_if_whole(self._files.metadata) or {}).get("agent_ids", ())
        for line in self._new_lines():
            attempt, step = line["attempt"], line["steps"]
            when = self._began(attempt) + line["seconds"]
            for tag, value in scalars(line, agents).items():
                if self._curves.begin(tag, attempt, step):
                    self._path = None
                if value is not None and step <= _MAX_STEP:
                    self._curves.points[tag].append(point := Point(step, value, when))
                    fresh.append((tag, point))
        if self._path is None or not self._path.exists():
            self._replace()
        elif fresh:
            with self._path.open("ab") as file:
                _write(file, _events(fresh))

    def finish(self) -> None:
        self.update()
        if self._path:
            os.utime(self._path)  # it is up to date even if the last lines held no number

    def _new_lines(self) -> Iterator[dict[str, Any]]:
        try:
            file = self._files.progress.open("rb")
        except FileNotFoundError:
            self._start_over(None)
            return
        with file:
            if (inode := os.fstat(file.fileno()).st_ino) != self._inode:  # the old was set aside
                self._start_over(inode)
            file.seek(self._offset)
            for text in file:
                if not text.endswith(b"\n"):
                    return
                self._offset += len(text)
                with suppress(ValueError):
                    line = json.loads(text)
                    if isinstance(line, dict) and line.keys() >= {"attempt", "seconds", "steps"}:
                        yield line

    def _start_of(self, attempt: str) -> float:
        try:
            return self._files.attempt(attempt).claim.stat().st_mtime
        except OSError:  # the attempt was archived
            return time.time()

    def _replace(self) -> None:
        # Emptied and not deleted, since TensorBoard's Python reader would wait for it for ever.
        for old in event_files(self._files):
            if old.stat().st_size:
                os.truncate(old, 0)
        points = [(tag, point) for tag, own in self._curves.points.items() for point in own]
        if not points:
            return
        # By step, and not by time: the clocks of a cluster's nodes may disagree.
        points.sort(key=lambda each: each[1].step)
        began = min(point.time for _, point in points)
        # START makes a TensorBoard that is already running forget the file that this replaces.
        start = _proto.SessionLog(status=_proto.SessionLog.START)
        partial = self._files.root / ".events.partial"
        with partial.open("wb") as file:
            _write(file, [_proto.Event(wall_time=began, file_version="brain.Event:2")])
            _write(file, [_proto.Event(wall_time=began, step=0, session_log=start)])
            _write(file, _events(points))
        self._path = partial.rename(self._files.root / NAME.format(time.time_ns()))


def _events(points: Iterable[_Tagged]) -> Iterator[Any]:
    for (step, when), together in groupby(points, lambda each: (each[1].step, each[1].time)):
        event = _proto.Event(wall_time=when, step=round(step))
        for tag, point in together:
            event.summary.value.add(tag=tag.encode(errors="replace"), simple_value=point.value)
        yield event


def _write(file: BinaryIO, events: Iterable[Any]) -> None:
    writer = RecordWriter(file)
    for event in events:
        writer.write(event.SerializeToString())


def serve() -> None:
    """Follow a line's folders until the next line of standard input, and answer with any error."""
    with os.fdopen(0, "rb", buffering=0) as orders:
        while order := orders.readline():
            seen = json.loads(order)
            items = {folder: ItemPaths(Path(folder)) for folder in seen}
            mirrors = {folder: Mirror(files) for folder, files in items.items()}
            # Waiting for a new line lets the kind first put its agents' names in the metadata.
            while not select.select([orders], [], [], _LOOK_SECONDS)[0]:
                for folder, files in items.items():
                    if (stamp := progress_stamp(files)) != seen[folder]:
                        seen[folder] = stamp
                        try:
                            mirrors[folder].update()
                        except OSError:
                            mirrors[folder] = Mirror(files)
            if not orders.readline():  # the worker is gone, and another may have the folder
                return
            try:
                for mirror in mirrors.values():
                    mirror.finish()
                print(flush=True)
            except OSError as error:
                print(error.strerror or type(error).__name__, flush=True)


if __name__ == "__main__":
    serve()
