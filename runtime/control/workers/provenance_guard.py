"""Checks that a worker uses the same code and inputs as the other workers of its run."""

from collections.abc import Iterable

from ....spec.files import read_if_whole, write_json
from ....spec.profile import Profile
from ....spec.records.paths import StudyPaths
from ....spec.records.provenance import (
    MISSING,
    Provenance,
    Used,
    Values,
    described,
    differences,
    from_record,
    to_record,
    values_of,
)
from ..executors.executor import WrongCode
from .recorder import Recorder


def read_pinned(paths: StudyPaths) -> dict[str, str]:
    """The digests and versions on which the workers of the present run must agree."""
    return (read_if_whole(paths.pinned) or {}).get("values", {})


def read_conflicts(paths: StudyPaths) -> Provenance:
    """What a worker of the last run found in place of what was pinned, and where."""
    return from_record((read_if_whole(paths.pinned) or {}).get("conflicts", {}))


def write_pinned(paths: StudyPaths, values: Values, conflicts: Provenance | None = None) -> None:
    write_json(
        paths.pinned, {"values": values, "conflicts": to_record(conflicts or {})}, indent=None
    )


class ProvenanceGuard:
    """Compares one attempt's provenance with pinned.json, and pins what is new."""

    def __init__(self, paths: StudyPaths, recorder: Recorder, profile: Profile) -> None:
        self._paths, self.recorder, self._profile = paths, recorder, profile
        self._inherited: Provenance = {}
        self._is_settled = False

    def inherit(self, provenance: Provenance) -> None:
        """Add what went into the checkpoint from which the attempt goes on."""
        self._inherited = provenance

    def check(self, *, storing: bool) -> Provenance:
        """The provenance so far. Raises WrongCode if it is not the run's.

        The first worker to store something made with a thing pins it. Should two race, the report
        still pools no results that differ.
        """
        self._is_settled |= storing
        recorder, pinned = self.recorder, read_pinned(self._paths)
        used = {**self._inherited, **recorder.provenance(self._profile, settled=self._is_settled)}
        # As when it has rebuilt a cache that earlier results read.
        seen = recorder.overwritten(key for key in pinned if pinned[key] != MISSING) | used
        if changes := [*recorder.edited(), *differences(seen, pinned)]:
            write_pinned(self._paths, pinned, _conflicting(seen, pinned))
            stop = f"{described(changes)} changed since the study first used it."
            raise WrongCode(" ".join((stop, "`studyctl run` says more.", *scratch_hint(changes))))
        if storing and not used.keys() <= pinned.keys():
            write_pinned(self._paths, pinned | values_of(used), read_conflicts(self._paths))
        return used


def _conflicting(seen: Provenance, pinned: Values) -> dict[str, Used]:
    return {key: used for key, used in seen.items() if pinned.get(key, used.value) != used.value}


def scratch_hint(changes: Iterable[str]) -> list[str]:
    """Advice on execution.scratch_files if a file is among the changes, or else nothing."""
    hint = "List a file that decides no result, such as a log, in execution.scratch_files."
    return [hint] if any(each.startswith(("file ", "listing ")) for each in changes) else []
