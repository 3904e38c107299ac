"""One attempt's access to its item's folder: the `Workspace` that kinds are given."""

import io
import pickle
import platform
import time
import traceback
from collections.abc import Callable
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ...spec import records
from ...spec.errors import InputError
from ...spec.fingerprints import Fingerprint
from ...spec.paths import StudyPaths
from ...spec.phrases import printable
from ...spec.profile import Profile
from .executor import Order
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


class Artifacts:
    def __init__(
        self,
        order: Order,
        profile: Profile,
        base: Path,
        fingerprint: Fingerprint,
        check_code: Callable[[], None],
    ) -> None:
        self.base = base
        self._order, self._profile, self._check_code = order, profile, check_code
        self._files = StudyPaths(Path(order.folder)).item(profile.id)
        self._attempt = self._files.attempt(order.token)
        self._digests = fingerprint.digests
        self._trained_by = {part: self._digests[part] for part in ("training", "source")}
        self._began = self._saved = time.monotonic()
        self._resumed_from: Path | None = None
        self._notes: list[str] = []
        identity = ("id", "kind", "stage", "block", "task", "learner", "variant", "seed", "steps")
        self._metadata = {
            **{key: getattr(profile, key) for key in identity},
            "base": str(base),
            "settings": profile.settings.model_dump(mode="json"),
            "fingerprint": fingerprint.to_record(),
            "commit": order.commit,
            "attempt": order.token,
            "platform": platform.platform(),
            "packages": _package_versions(),
        }

    def begin(self) -> None:
        for partial in self._files.root.glob(".*.partial"):
            partial.unlink()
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

    def progress(self, steps: int, facts: dict[str, Any]) -> None:
        seconds = round(time.monotonic() - self._began, 3)
        line = {"attempt": self._order.token, "seconds": seconds, "steps": steps, **facts}
        append_line(self._files.progress, line, durable=False)

    def checkpoint_due(self) -> bool:
        return time.monotonic() - self._saved >= self._order.checkpoint_seconds

    def save_checkpoint(self, bundle: dict[str, Any], *, final: bool) -> None:
        self._check_code()
        stamp = {"format_version": records.FORMAT_VERSION, "fingerprint": self._trained_by}
        buffer = io.BytesIO()
        _BuiltinsOnly(buffer, protocol=5).dump(bundle | stamp)
        records.write_bytes(self._files.checkpoint(final=final), buffer.getvalue())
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

    def publish(self, outcome: dict[str, Any]) -> None:
        """Write the result, which is what makes the item complete."""
        self._check_code()
        result = {
            "id": self._profile.id,
            "attempt": self._order.token,
            "digests": self._digests,
            "notes": self._notes,
            "outcome": outcome,
        }
        records.write_json(self._files.result, result, indent=None)
        self._files.checkpoint(final=False).unlink(missing_ok=True)

    def fail(self, error: BaseException) -> None:
        if self._resumed_from:  # or every retry would start from it, and fail the same way
            self._set_aside(self._resumed_from, f"Resuming from {self._resumed_from.name} failed.")
        name = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        failure = {
            "id": self._profile.id,
            "reason": printable(f"{name}{error}"[:2000]),
            "traceback": printable("".join(traceback.format_exception(error))),
            "notes": self._notes,
        }
        records.write_json(self._attempt.failure, failure)

    def _set_aside(self, checkpoint: Path, why: str) -> None:
        checkpoint.replace(self._attempt.root / f"rejected-{checkpoint.name}")
        self._notes.append(f"{why} It was moved to attempts/{self._order.token}/.")
        print(self._notes[-1], flush=True)
