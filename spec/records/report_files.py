"""Which files in a study's folder a report wrote. Others beside them are the user's."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from ..files import read_if_whole, write_json
from .paths import StudyPaths
from .verification import records_folder

MARKDOWN, JSON = SUMMARIES = ("summary.md", "summary.json")
ARTICLE = "summary.tex"
PAGE = "summary.html"
PLOTS_FOLDER = "plots"
TABLES_FOLDER = "tables"
TIDY_FOLDER = f"{TABLES_FOLDER}/tidy"
EXPORTS_FILE = "exports.json"


def drawn_plots(root: Path) -> set[Path]:
    return _ours(root, (read_if_whole(root / JSON) or {}).get("plots"))


def read_exports(root: Path) -> dict[str, set[Path]]:
    """The formats to keep current, with their files. A user ends one by deleting those."""
    record = read_if_whole(root / EXPORTS_FILE) or {}
    listed = record.get("files")
    found = {name: set() for name in _names(record.get("due"))}
    for name, files in listed.items() if isinstance(listed, dict) else ():
        if present := _ours(root, files):
            found[name] = present
    return found


def write_exports(root: Path, files: Mapping[str, Iterable[Path]], due: Iterable[str] = ()) -> None:
    """Record each format's files. `due` names discarded formats, for the next report to write."""
    listed = {name: [path.relative_to(root).as_posix() for path in files[name]] for name in files}
    record = {"files": listed, "due": list(due)}
    if any(record.values()) or read_if_whole(root / EXPORTS_FILE):
        write_json(root / EXPORTS_FILE, record)


def has_verification_summary(root: Path) -> bool:
    return read_if_whole(records_folder(StudyPaths(root)) / JSON) is not None


def discard_exports(root: Path, due: Iterable[str] = ()) -> None:
    """Remove the exported files. Their formats, and those `due`, stay for the next report."""
    exports = read_exports(root)
    due = [*dict.fromkeys((*exports, *due))]
    write_exports(root, exports, due)  # or removing a format's files would end it
    remove(set().union(*exports.values()))
    write_exports(root, {}, due)


def discard_report(root: Path) -> None:
    """Remove the report in every format, before what it describes changes."""
    discard_exports(root)
    remove(drawn_plots(root))
    remove(root / name for name in SUMMARIES)
    if has_verification_summary(root):
        remove(records_folder(StudyPaths(root)) / name for name in SUMMARIES)


def remove(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


def _ours(root: Path, listed: object) -> set[Path]:
    """The listed files that are still there, in the places where a report writes."""
    places = (f"{PLOTS_FOLDER}/*", f"{TABLES_FOLDER}/*", f"{TIDY_FOLDER}/*", ARTICLE, PAGE)
    present = {path for place in places for path in root.glob(place) if path.is_file()}
    return present.intersection(root / file for file in _names(listed))


def _names(listed: object) -> list[str]:
    """The strings in a stored list, or none if it is damaged."""
    return [name for name in listed if isinstance(name, str)] if isinstance(listed, list) else []
