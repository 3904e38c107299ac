"""Finding an item's event files, which needs no library."""

from pathlib import Path

from ....spec.records.paths import ItemPaths

NAME = "events.out.tfevents.{}.studyctl"


def event_files(files: ItemPaths) -> list[Path]:
    return sorted(files.root.glob(NAME.format("*")))


def remove_events(files: ItemPaths) -> None:
    for path in event_files(files):
        path.unlink(missing_ok=True)


def progress_stamp(files: ItemPaths) -> list[int] | None:
    """What changes whenever the item logs progress."""
    try:
        stat = files.progress.stat()
    except FileNotFoundError:
        return None
    return [stat.st_size, stat.st_mtime_ns]


def is_behind(files: ItemPaths) -> bool:
    """Whether the item has logged progress since its event file was written, or has none."""
    try:
        logged = files.progress.stat().st_mtime_ns
        stats = map(Path.stat, event_files(files))
        return not any(each.st_size and each.st_mtime_ns >= logged for each in stats)
    except FileNotFoundError:
        return False
