"""One attempt's access to its item's folder: the `Workspace` that kinds are given."""

import io
import os
import pickle
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ....spec.errors import InputError
from ....spec.files import (
    FORMAT_VERSION,
    DamagedFileError,
    append_line,
    drop_torn_line,
    json_line,
    read_json,
    write_bytes,
    write_json,
)
from ....spec.inputs import file_digest
from ....spec.planning.shared import SharedStage
from ....spec.profile import Profile
from ....spec.records import provenance, read_checkpoint
from ....spec.records.fingerprints import Fingerprint
from ....spec.records.outcomes import outcome_digest
from ....spec.records.packages import versions
from ....spec.records.results import Results
from ....spec.records.states import write_failure
from ....spec.study import Study
from ...heartbeat import beat
from ..checks.inputs import commit_of
from ..executors.executor import JobSpec, WrongCode
from .folders import replacing, tidy
from .provenance_guard import ProvenanceGuard, read_pinned

if TYPE_CHECKING:
    import numpy as np

_MAX_INDENTED = 1000  # work items; Python indents JSON several times more slowly than it writes it


class _BuiltinsPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> NoReturn:  # not called for builtin types
        raise TypeError(f"A checkpoint may hold only builtins, not {type(value).__name__}.")


def _pickled(record: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    _BuiltinsPickler(buffer, protocol=5).dump(record)
    return buffer.getvalue()


def _compressed(arrays: "dict[str, np.ndarray]") -> bytes:
    import numpy as np

    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def _identity(work: Profile | SharedStage) -> dict[str, Any]:
    if isinstance(work, SharedStage):
        borrowed = {key: getattr(work.profile, key) for key in ("kind", "task")}
        own = {"seed": work.seed, "stage": "shared", "name": work.need.name, "steps": work.steps}
        return {"id": work.id, **borrowed, **own, "settings": work.inputs()}
    keys = ("id", "kind", "stage", "block", "task", "learner", "variant", "seed", "steps")
    settings = work.settings.model_dump(mode="json")
    return {key: getattr(work, key) for key in keys} | {"settings": settings}


def _training_of(bundle: dict[str, Any]) -> str | None:
    return bundle.get("fingerprint", {}).get("training")


def _read_by(work: Profile | SharedStage, study: Study) -> dict[str, Profile | SharedStage]:
    """The shared stages and earlier profiles whose results this item reads, by name."""
    if isinstance(work, SharedStage):
        return {}
    return {**{stage.need.name: stage for stage in study.stages_for(work)}, **work.waits_for}


class Artifacts:
    def __init__(
        self,
        spec: JobSpec,
        work: Profile | SharedStage,
        study: Study,
        results: Results,
        fingerprint: Fingerprint,
        guard: ProvenanceGuard,
        writers: Executor | None = None,
    ) -> None:
        """With `writers`, files are written in their order while the caller goes on."""
        self._writers = writers
        self._last_write: Future[None] | None = None
        self.base = study.base
        self._spec, self._id, self._results, self._guard = spec, work.id, results, guard
        self._paths, self._fingerprint = results.paths, fingerprint
        self._files = self._paths.item(work.id)
        self.folder = self._files.root
        self.attempt = self._files.attempt(spec.token)
        self._profile = work if isinstance(work, Profile) else work.profile
        self._shared = {name: earlier.id for name, earlier in _read_by(work, study).items()}
        self._began = self._saved = time.monotonic()
        self._resumed_from: Path | None = None
        self._own_checkpoints: set[Path] = set()  # that this attempt has written
        # An earlier release may have had another digest for the same training.
        self._trainings = {fingerprint.digests["training"]}
        self._notes: list[str] = []
        self._written: dict[str, Any] = {}
        self._metadata = {
            **_identity(work),
            "base": str(self.base),
            "shared": self._shared,
            "commit": spec.commit,
            "attempt": spec.token,
            "platform": platform.platform(),
            "threads": int(os.environ.get("OMP_NUM_THREADS", 1)),
            "packages": {"python": platform.python_version(), **versions()},
        }

    def begin(self) -> None:
        """Clean up after earlier attempts, and write this attempt's metadata."""
        tidy(self._files.root)
        drop_torn_line(self._files.progress)
        # Before the metadata is replaced, which is what tells `run` of a checkpoint's provenance.
        if stored := self._results.metadata(self._id).get("fingerprint"):
            digests = stored["digests"]
            if "training" not in self._fingerprint.changes_from(digests, stored):
                self._trainings.add(digests["training"])
            used = self._results.provenance(self._id, digests.get("source"))
            if self._files.has_checkpoint() and self._still_holds(used):
                self._guard.inherit(used)
        self.describe({})

    def describe(self, facts: dict[str, Any]) -> None:
        self._metadata |= facts
        self._update_metadata(storing=False)

    def _update_metadata(self, *, storing: bool) -> None:
        """Bring the metadata up to date, or stop the worker if its provenance is not the run's."""
        self._require_claim()
        used = self._guard.check(storing=storing)
        self._metadata["fingerprint"] = {
            "digests": self._fingerprint.digests | {"source": provenance.source_id(used)},
            "values": self._fingerprint.values | {"source": provenance.to_record(used)},
        }
        if self._metadata != self._written:
            indent = 2 if len(self._results.planned) <= _MAX_INDENTED else None
            self._write(self._files.metadata, json_line(self._metadata, indent))
            self._written = dict(self._metadata)

    def note(self, text: str) -> None:
        """Tell the user, when the attempt has ended."""
        self._notes.append(text)

    def write_json(self, name: str, record: dict[str, Any]) -> None:
        self._write(self._files.root / name, json_line(record))

    def write_arrays(self, name: str, arrays: "dict[str, np.ndarray]") -> None:
        self._write(self._files.root / name, lambda: _compressed(arrays))

    def write_pickle(self, name: str, record: dict[str, Any]) -> None:
        self._write(self._files.root / name, _pickled({"format_version": FORMAT_VERSION, **record}))

    @contextmanager
    def write_folder(self, name: str) -> Iterator[Path]:
        self._require_claim()
        with replacing(self._files.root / name) as folder:
            yield folder
            self._update_metadata(storing=True)

    def launching(
        self, program: str | None, arguments: Sequence[str]
    ) -> AbstractContextManager[None]:
        return self._guard.recorder.launching(program, arguments)

    def overhear(self, event: str, path: str) -> None:
        self._guard.recorder.overhear(event, path)

    def set_aside(self, *names: str) -> None:
        for path in filter(os.path.lexists, (self.folder / name for name in names)):
            path.rename(self.attempt.root / f"earlier-{path.name}")
            print(f"The earlier {path.name} was moved to attempts/{self._spec.token}/.", flush=True)

    def revision_of(self, model: str) -> str | None:
        return commit_of(self._profile, model)

    def progress(self, steps: float, facts: dict[str, Any]) -> None:
        self._require_claim()
        seconds = round(time.monotonic() - self._began, 3)
        line = {"attempt": self._spec.token, "seconds": seconds, "steps": steps, **facts}
        append_line(self._files.progress, line, durable=False)

    def checkpoint_due(self) -> bool:
        return time.monotonic() - self._saved >= self._spec.checkpoint_seconds

    def save_checkpoint(self, bundle: dict[str, Any], *, final: bool) -> None:
        self._finish_writes()  # or on a slow disk, checkpoints would pile up in memory
        self._update_metadata(storing=True)
        stored = self._metadata["fingerprint"]
        stamp = {
            "format_version": FORMAT_VERSION,
            "fingerprint": {part: stored["digests"][part] for part in ("training", "source")},
            "provenance": stored["values"]["source"],
        }
        path = self._files.checkpoint(final=final)
        self._write(path, _pickled(bundle | stamp))
        self._own_checkpoints.add(path)
        self._saved, self._resumed_from = time.monotonic(), None

    def load_checkpoint(self, *, final: bool) -> dict[str, Any] | None:
        self._finish_writes()
        path = self._files.checkpoint(final=final)
        try:
            bundle = read_checkpoint(path)
        except FileNotFoundError:
            return None
        except DamagedFileError as error:
            self._set_aside(path, str(error))
            return None
        if path in self._own_checkpoints:  # a batch has handed the seed on, which is no resumption
            return bundle
        is_planned = _training_of(bundle) in self._trainings
        used = self._results.provenance_of_checkpoint(self._id, bundle) if is_planned else None
        if used is None or not self._still_holds(used):
            self._set_aside(path, f"{path} was trained with other settings or code.")
            return None
        print(f"Resuming from {path.name}.", flush=True)
        self._guard.inherit(used)
        self._resumed_from = path
        return bundle

    def load_shared(self, name: str) -> dict[str, Any]:
        item = self._shared[name]
        with suppress(FileNotFoundError, DamagedFileError):
            bundle = read_checkpoint(self._paths.item(item).checkpoint(final=True))
            result = self._results.read(item)
            if result and _training_of(bundle) == result["digests"]["training"]:
                return bundle
        raise self._unusable(name)

    def folder_of(self, name: str) -> Path:
        if self._results.read(self._shared[name]) is None:
            raise self._unusable(name)
        return self._paths.item(self._shared[name]).root

    def _unusable(self, name: str) -> InputError:
        folder = self._paths.item(self._shared[name]).root
        return InputError(
            f"The {name} in {folder} is missing, damaged or made with other settings. "
            "Delete that folder, then run with --retry-failed."
        )

    def publish(self, outcome: dict[str, Any]) -> None:
        """Write the result, which is what makes the item complete."""
        self._update_metadata(storing=True)
        self._finish_writes()
        final = self._files.checkpoint(final=True)
        result = {
            "id": self._id,
            "attempt": self._spec.token,
            "digests": self._metadata["fingerprint"]["digests"],
            "checkpoint": file_digest(final) if final.is_file() else None,
            "notes": self._notes,
            "outcome": outcome,
        }
        write_json(self._files.result, result, indent=None)
        receipts = self._paths.job(self._spec.token).outcomes
        receipts.parent.mkdir(parents=True, exist_ok=True)
        digest = outcome_digest(read_json(self._files.result)["outcome"])
        append_line(receipts, {"id": self._id, "outcome": digest}, durable=False)
        self._files.checkpoint(final=False).unlink(missing_ok=True)

    def fail(self, error: BaseException) -> None:
        """Record the error, and set aside a checkpoint that may have caused it."""
        wait(filter(None, [self._last_write]))
        self._writers = self._last_write = None
        self.describe({})  # an edit in mid-run may be the cause, and is not the profile's fault
        final = self._files.checkpoint(final=True)
        if self._resumed_from == final and not isinstance(error, FloatingPointError):
            self._notes.append(f"{final} was kept for a retry; delete it to train again.")
        elif self._resumed_from:  # or every retry would start from it, and fail the same way
            self._set_aside(self._resumed_from, f"Resuming from {self._resumed_from.name} failed.")
        write_failure(self.attempt, self._id, error, self._notes)

    def _write(self, path: Path, contents: bytes | Callable[[], bytes]) -> None:
        earlier = self._last_write

        def write() -> None:
            if earlier:
                earlier.result()  # so after a write that failed, nothing more is written
            data = contents if isinstance(contents, bytes) else contents()
            self._require_claim()
            write_bytes(path, data)

        if self._writers is None:
            write()
            return
        if earlier and earlier.done():
            earlier.result()
        self._last_write = self._writers.submit(write)

    def _finish_writes(self) -> None:
        if self._last_write:
            self._last_write.result()

    def _still_holds(self, used: provenance.Provenance) -> bool:
        """Whether this is the code and input of the run or, where it has pinned none, of today."""
        pinned = read_pinned(self._paths)
        unpinned = {key: each for key, each in used.items() if key not in pinned}
        return not provenance.differences(used, pinned | provenance.today(unpinned, self.base))

    def _require_claim(self) -> None:
        """Count as progress, and raise if the folder was deleted: a new one may have its name."""
        beat()
        if not self.attempt.claim.exists():
            raise WrongCode(f"{self._files.root} was deleted or moved while it ran.")

    def _set_aside(self, checkpoint: Path, why: str) -> None:
        checkpoint.replace(self.attempt.root / f"rejected-{checkpoint.name}")
        self._notes.append(f"{why} It was moved to attempts/{self._spec.token}/.")
        print(self._notes[-1], flush=True)
