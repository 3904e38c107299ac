"""Writing a study's files atomically, and reading them back."""

import errno
import fcntl
import json
import os
import pickle
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn

from pydantic_core import from_json

from .amendments import Amendment, History
from .errors import InputError
from .fingerprints import Fingerprinter
from .ledger import LedgerState, Try
from .outcomes import has_other_digests, has_same_values, is_outcome_of
from .paths import RESULT_FILE, STUDY_FILE, StudyPaths
from .profile import Profile
from .study import Contrast, Study

FORMAT_VERSION = 1

Status = Literal["completed", "failed", "running", "pending"]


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


def json_line(record: dict[str, Any], indent: int | None = None) -> bytes:
    """Strict JSON, with the format version and a final newline."""
    versioned = {"format_version": FORMAT_VERSION, **record}
    return json.dumps(versioned, allow_nan=False, indent=indent).encode() + b"\n"


def write_json(path: Path, record: dict[str, Any], *, indent: int | None = 2) -> None:
    write_bytes(path, json_line(record, indent))


def _versioned(record: object, path: Path | str) -> dict[str, Any]:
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
    return _versioned(record, path)


def read_if_whole(path: Path | str) -> dict[str, Any] | None:
    """A record, or None if it is missing or damaged."""
    try:
        return read_json(path)
    except (FileNotFoundError, NotADirectoryError, DamagedFileError):
        return None


class _BuiltinsOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it holds the pickled global {module}.{name}")


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read a checkpoint without importing or calling anything that it names."""
    with path.open("rb") as file:
        try:
            bundle = _BuiltinsOnly(file).load()
        except OSError:
            raise
        except Exception as error:  # damaged pickles raise nearly every type
            raise DamagedFileError(f"{path} is not a usable checkpoint: {error}.") from None
    return _versioned(bundle, path)


def read_result(paths: StudyPaths, item: str) -> dict[str, Any] | None:
    """An item's result, if it is whole and has its id. `Results` says whether it is valid."""
    result = read_if_whole(f"{paths.root}/{item}/{RESULT_FILE}")
    if result is None or result.get("id") != item:
        return None
    whole = isinstance(result.get("outcome"), dict) and isinstance(result.get("digests"), dict)
    return result if whole else None


class Results:
    """A study's valid results. Nothing else counts as success."""

    def __init__(self, paths: StudyPaths, study: Study) -> None:
        self.paths = paths
        self.planned = study.shared | {p.id: p for p in (*study.pilots, *study.profiles)}
        self._fingerprint = Fingerprinter(None)

    def read(self, item: str) -> dict[str, Any] | None:
        result, work = read_result(self.paths, item), self.planned.get(item)
        if result is None or work is None:
            return result
        if isinstance(work, Profile) and not is_outcome_of(work, result["outcome"]):
            return None
        planned = self._fingerprint(work)
        if has_other_digests(planned, result["digests"]):
            metadata = read_if_whole(self.paths.item(item).metadata) or {}
            if not has_same_values(planned, result["digests"], metadata.get("fingerprint", {})):
                return None
        return result


def read_ledger(paths: StudyPaths) -> LedgerState:
    state = LedgerState()
    try:
        state.replay(paths.ledger.read_bytes())
    except FileNotFoundError:
        pass
    except (ValueError, LookupError, TypeError) as error:
        raise DamagedFileError(
            f"{paths.ledger} is damaged ({error}). Once no job of the study is running, move it "
            "away: finished profiles are recognised by their results."
        ) from None
    return state


def read_study(paths: StudyPaths) -> tuple[Study, History]:
    if not paths.study.is_file():
        raise InputError(f"{paths.root} holds no study (no {STUDY_FILE}); `studyctl run` makes it.")
    record = read_json(paths.study)
    try:
        return Study.from_record(record["study"]), History.from_record(record["history"])
    except (ValueError, LookupError, TypeError) as error:
        raise DamagedFileError(f"{paths.study} is damaged: {error!r}.") from None


def write_study(paths: StudyPaths, study: Study, history: History) -> None:
    record = {"study": study.to_record(), "history": history.to_record()}
    write_json(paths.study, record, indent=None)


def is_locked(path: Path) -> bool:
    """Whether a living process holds this lock. Unlike taking it, this needs no write access."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError as error:  # where there are no locks, nobody holds one
        if error.errno not in (errno.ENOENT, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
    return False


def describe_holder(paths: StudyPaths) -> str:
    holder = read_if_whole(paths.holder)
    if holder is None:
        return "a process that has only just started"
    return "{user}'s process {pid} on {host}, since {since}".format_map(holder)


@dataclass(frozen=True, slots=True)
class Attempt:
    """An attempt that came before a profile's present one."""

    token: str
    status: Literal["failed", "interrupted", "superseded"]
    reason: str | None
    log: Path | None


@dataclass(frozen=True, slots=True)
class ProfileState:
    status: Status
    outcome: dict[str, Any] | None = None  # of a completed profile
    reason: str | None = None  # why it failed
    log: Path | None = None  # of a failed or running profile
    earlier_attempts: tuple[Attempt, ...] = ()
    job: str | None = None  # the job that holds it, running or queued


@dataclass(frozen=True)
class StudyFolder:
    path: Path
    study: Study
    history: History
    states: dict[str, ProfileState]  # of shared stages, pilots and profiles, by id
    controller: str | None = None  # who holds the lock

    @property
    def family_sizes(self) -> dict[str, int]:
        """Counts of every profile that was ever planned."""
        return self.history.family_sizes(self.study)

    @property
    def amendments(self) -> tuple[Amendment, ...]:
        return self.history.amendments

    def is_exploratory(self, contrast: Contrast) -> bool:
        """Whether this comparison was amended after results existed."""
        return self.history.is_exploratory(contrast)


def _log_of(paths: StudyPaths, item: str, attempt: Try) -> Path | None:
    home = paths.archive(attempt.archive) if attempt.archive else paths
    logs = (home.item(item).attempt(attempt.token).log, paths.job(attempt.token).log)
    return next((log for log in logs if log.exists()), None)


def _earlier(paths: StudyPaths, item: str, attempts: list[Try]) -> tuple[Attempt, ...]:
    earlier = []
    for attempt in attempts:
        status = (
            "superseded" if attempt.status == "completed" and attempt.archive else attempt.status
        )
        if status in ("failed", "interrupted", "superseded"):
            log = _log_of(paths, item, attempt)
            earlier.append(Attempt(attempt.token, status, attempt.reason, log))
    return tuple(earlier)


def read_state(results: Results, ledger: LedgerState, item: str) -> ProfileState:
    """An item's files come before the ledger, which lags while no controller runs."""
    paths, attempt = results.paths, ledger.current(item)
    decides = attempt is not None and attempt.status != "interrupted"
    tries = ledger.tries.get(item, [])
    earlier = _earlier(paths, item, tries[:-1] if decides else tries)
    if result := results.read(item):
        return ProfileState("completed", result["outcome"], earlier_attempts=earlier)
    if attempt is None or attempt.status not in ("failed", "live"):
        return ProfileState("pending", earlier_attempts=earlier)

    log = _log_of(paths, item, attempt)
    if attempt.status == "failed":
        return ProfileState("failed", None, attempt.reason, log, earlier)
    files = paths.item(item)
    if failure := read_if_whole(files.attempt(attempt.token).failure):
        return ProfileState("failed", None, failure["reason"], log, earlier)
    batch = ledger.live[attempt.token]
    if batch.ended is not None or (batch.executor == "local" and not is_locked(files.lock)):
        return ProfileState("pending", None, batch.reason, log, earlier)
    started = read_if_whole(files.attempt(attempt.token).claim) is not None
    job = batch.job or "unconfirmed"
    return ProfileState("running" if started else "pending", None, None, log, earlier, job)


def read_folder(folder: Path) -> StudyFolder:
    """All that is known of a study, from its folder alone. Takes no lock and writes nothing."""
    paths = StudyPaths(Path(folder))
    study, history = read_study(paths)
    ledger = read_ledger(paths)
    results = Results(paths, study)
    states = {item: read_state(results, ledger, item) for item in results.planned}
    controller = describe_holder(paths) if is_locked(paths.lock) else None
    return StudyFolder(paths.root, study, history, states, controller)
