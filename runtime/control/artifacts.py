"""One attempt's access to its item's folder: the `Workspace` that kinds are given."""

import io
import pickle
import platform
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ...spec import records
from ...spec.errors import InputError
from ...spec.fingerprints import Fingerprint, Fingerprinter
from ...spec.paths import StudyPaths
from ...spec.phrases import printable
from ...spec.profile import Profile
from ...spec.shared import SharedStage
from ...spec.study import Study
from .executor import Order
from .folders import replacing, tidy
from .inputs import commit_of
from .ledger import append_line, drop_torn_line

if TYPE_CHECKING:
    import numpy as np


@cache
def _package_versions() -> dict[str, str]:
    found = [package.metadata for package in distributions()]
    # The first on the path is the one that is imported.
    versions = {entry["Name"]: entry["Version"] for entry in reversed(found) if "Name" in entry}
    return {"python": platform.python_version(), **dict(sorted(versions.items()))}


class _BuiltinsOnly(pickle.Pickler):
    def reducer_override(self, value: object) -> NoReturn:  # not called for builtin types
        raise TypeError(f"A checkpoint may hold only builtins, not {type(value).__name__}.")


def _pickled(record: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    _BuiltinsOnly(buffer, protocol=5).dump(record)
    return buffer.getvalue()


def _identity(work: Profile | SharedStage) -> dict[str, Any]:
    if isinstance(work, SharedStage):
        borrowed = {key: getattr(work.profile, key) for key in ("kind", "task")}
        own = {"seed": work.seed, "stage": "shared", "name": work.need.name, "steps": work.steps}
        return {"id": work.id, **borrowed, **own, "settings": work.inputs()}
    keys = ("id", "kind", "stage", "block", "task", "learner", "variant", "seed", "steps")
    settings = work.settings.model_dump(mode="json")
    return {key: getattr(work, key) for key in keys} | {"settings": settings}


def _trained_by(fingerprint: Fingerprint) -> dict[str, str]:
    return {part: fingerprint.digests[part] for part in ("training", "source")}


def _read_by(work: Profile | SharedStage, study: Study) -> dict[str, Profile | SharedStage]:
    if isinstance(work, SharedStage):
        return {}
    return {**{stage.need.name: stage for stage in study.stages_for(work)}, **work.waits_for}


class Artifacts:
    def __init__(
        self,
        order: Order,
        work: Profile | SharedStage,
        study: Study,
        fingerprinter: Fingerprinter,
        check_code: Callable[[], None],
    ) -> None:
        self.base = study.base
        self._order, self._id, self._check_code = order, work.id, check_code
        self._paths = StudyPaths(Path(order.folder))
        self._files = self._paths.item(work.id)
        self.folder = self._files.root
        self._attempt = self._files.attempt(order.token)
        fingerprint = fingerprinter(work)
        self._digests, self._trained_by = fingerprint.digests, _trained_by(fingerprint)
        self._profile = work if isinstance(work, Profile) else work.profile
        self._shared = {
            name: (earlier.id, _trained_by(fingerprinter(earlier)))
            for name, earlier in _read_by(work, study).items()
        }
        self._began = self._saved = time.monotonic()
        self._resumed_from: Path | None = None
        self._notes: list[str] = []
        self._metadata = {
            **_identity(work),
            "base": str(self.base),
            "shared": {name: item for name, (item, _) in self._shared.items()},
            "fingerprint": fingerprint.to_record(),
            "commit": order.commit,
            "attempt": order.token,
            "platform": platform.platform(),
            "packages": _package_versions(),
        }

    def begin(self) -> None:
        tidy(self._files.root)
        drop_torn_line(self._files.progress)
        self.describe({})

    def describe(self, facts: dict[str, Any]) -> None:
        self._metadata |= facts
        records.write_json(self._files.metadata, self._metadata)

    def write_json(self, name: str, record: dict[str, Any]) -> None:
        records.write_json(self._files.root / name, record, indent=None)

    def write_arrays(self, name: str, arrays: "dict[str, np.ndarray]") -> None:
        import numpy as np

        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **arrays)
        records.write_bytes(self._files.root / name, buffer.getvalue())

    def write_pickle(self, name: str, record: dict[str, Any]) -> None:
        versioned = {"format_version": records.FORMAT_VERSION, **record}
        records.write_bytes(self._files.root / name, _pickled(versioned))

    @contextmanager
    def write_folder(self, name: str) -> Iterator[Path]:
        with replacing(self._files.root / name) as folder:
            yield folder
            self._check_code()

    def revision_of(self, model: str) -> str | None:
        return commit_of(self._profile, model)

    def progress(self, steps: int, facts: dict[str, Any]) -> None:
        seconds = round(time.monotonic() - self._began, 3)
        line = {"attempt": self._order.token, "seconds": seconds, "steps": steps, **facts}
        append_line(self._files.progress, line, durable=False)

    def checkpoint_due(self) -> bool:
        return time.monotonic() - self._saved >= self._order.checkpoint_seconds

    def save_checkpoint(self, bundle: dict[str, Any], *, final: bool) -> None:
        self._check_code()
        stamp = {"format_version": records.FORMAT_VERSION, "fingerprint": self._trained_by}
        records.write_bytes(self._files.checkpoint(final=final), _pickled(bundle | stamp))
        self._saved, self._resumed_from = time.monotonic(), None

    def load_checkpoint(self, *, final: bool) -> dict[str, Any] | None:
        path = self._files.checkpoint(final=final)
        try:
            bundle = records.read_checkpoint(path)
        except FileNotFoundError:
            return None
        except records.DamagedFileError as error:
            self._set_aside(path, str(error))
            return None
        if bundle.get("fingerprint") != self._trained_by:
            self._set_aside(path, f"{path} was trained with other settings or code.")
            return None
        print(f"Resuming from {path.name}.", flush=True)
        self._resumed_from = path
        return bundle

    def load_shared(self, name: str) -> dict[str, Any]:
        item, trained_by = self._shared[name]
        files = self._paths.item(item)
        with suppress(FileNotFoundError, records.DamagedFileError):
            bundle = records.read_checkpoint(files.checkpoint(final=True))
            if bundle.get("fingerprint") == trained_by:
                return bundle
        raise self._unusable(name)

    def folder_of(self, name: str) -> Path:
        item, trained_by = self._shared[name]
        result = records.read_result(self._paths, item)
        if result is None or not trained_by.items() <= result["digests"].items():
            raise self._unusable(name)
        return self._paths.item(item).root

    def _unusable(self, name: str) -> InputError:
        folder = self._paths.item(self._shared[name][0]).root
        return InputError(
            f"The {name} in {folder} is missing, damaged or made with other settings. "
            "Delete that folder, then run with --retry-failed."
        )

    def publish(self, outcome: dict[str, Any]) -> None:
        """Write the result, which is what makes the item complete."""
        self._check_code()
        result = {
            "id": self._id,
            "attempt": self._order.token,
            "digests": self._digests,
            "notes": self._notes,
            "outcome": outcome,
        }
        records.write_json(self._files.result, result, indent=None)
        self._files.checkpoint(final=False).unlink(missing_ok=True)

    def fail(self, error: BaseException) -> None:
        final = self._files.checkpoint(final=True)
        if self._resumed_from == final and not isinstance(error, FloatingPointError):
            self._notes.append(f"{final} was kept for a retry; delete it to train again.")
        elif self._resumed_from:  # or every retry would start from it, and fail the same way
            self._set_aside(self._resumed_from, f"Resuming from {self._resumed_from.name} failed.")
        name = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        failure = {
            "id": self._id,
            "reason": printable(f"{name}{error}"[:2000]),
            "traceback": printable("".join(traceback.format_exception(error))),
            "notes": self._notes,
        }
        records.write_json(self._attempt.failure, failure)

    def _set_aside(self, checkpoint: Path, why: str) -> None:
        checkpoint.replace(self._attempt.root / f"rejected-{checkpoint.name}")
        self._notes.append(f"{why} It was moved to attempts/{self._order.token}/.")
        print(self._notes[-1], flush=True)
