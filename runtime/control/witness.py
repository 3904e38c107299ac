"""Holds a worker to the code and inputs that the other workers of its run have used."""

from ...spec.files import read_if_whole, write_json
from ...spec.paths import StudyPaths
from ...spec.profile import Profile
from ...spec.provenance import Provenance, Values, described, differences, values_of
from .executor import WrongCode
from .recorder import Recorder


def read_pinned(paths: StudyPaths) -> dict[str, str]:
    return (read_if_whole(paths.pinned) or {}).get("values", {})


def write_pinned(paths: StudyPaths, values: Values) -> None:
    write_json(paths.pinned, {"values": values}, indent=None)


class Witness:
    """The provenance of one attempt."""

    def __init__(self, paths: StudyPaths, recorder: Recorder, profile: Profile) -> None:
        self._paths, self._recorder, self._profile = paths, recorder, profile
        self._inherited: Provenance = {}

    def inherit(self, provenance: Provenance) -> None:
        """Add what went into the checkpoint from which the attempt goes on."""
        self._inherited = provenance

    def testify(self) -> Provenance:
        """The provenance so far. Raises WrongCode if it is not the run's.

        The first worker to use a thing pins it. Should two race, the report still pools no
        results that differ.
        """
        used = {**self._inherited, **self._recorder.provenance(self._profile)}
        pinned = read_pinned(self._paths)
        if changes := [*self._recorder.edited(), *differences(used, pinned)]:
            raise WrongCode(f"{described(changes)} changed after submission.")
        if not used.keys() <= pinned.keys():
            write_pinned(self._paths, pinned | values_of(used))
        return used
