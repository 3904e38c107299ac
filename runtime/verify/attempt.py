"""A worker's attempt at verifying one profile."""

from dataclasses import asdict

from ...spec.errors import InputError
from ...spec.files import read_json, write_json
from ...spec.records import read_study
from ...spec.records.fingerprints import isolation_key
from ...spec.records.paths import StudyPaths
from ...spec.records.results import read_result
from ...spec.records.states import is_disk_full, write_failure
from ...spec.records.verification import Checkpoints, note_responses, records_folder
from ..control.executors.executor import JobSpec
from ..kinds import load_kind
from .request import Search


class Verifying:
    """The `Work` of `studyctl verify`. Its items are the ids of trained profiles.

    It records no provenance and writes nothing into a profile's own folder.
    """

    def __init__(self, work: StudyPaths) -> None:
        self._work, self._paths = work, StudyPaths(work.root.parents[1])
        study, _ = read_study(self._paths)
        self._profiles = {profile.id: profile for profile in study.profiles}

    def check(self, spec: JobSpec) -> None:
        """Nothing: a profile that has changed since submission fails alone, when it is opened."""

    def isolation_key(self, item: str) -> tuple[str, ...]:
        return isolation_key(self._profiles[item]) if item in self._profiles else ()

    def prepare(self, item: str) -> None:
        pass

    def is_done(self, item: str) -> bool:
        return read_result(self._work, item) is not None

    def attempt(self, spec: JobSpec, item: str) -> None:
        files = self._work.item(item)
        try:
            outcome = self._find(item)
            result = {"id": item, "attempt": spec.token, "digests": {}, "outcome": outcome}
            write_json(files.result, result)
        except (Exception, SystemExit) as error:
            if is_disk_full(error):
                raise
            hint = ""
            if isinstance(error.__cause__, ModuleNotFoundError):
                hint = ". If the manifest's modules have moved, name their folder with --base."
            write_failure(files.attempt(spec.token), item, error, hint=hint)

    def _find(self, item: str) -> dict[str, object]:
        """Store each finding that the profile lacks as soon as it is made. Returns the request."""
        from ..saved import SavedProfile  # which loads JAX

        if (profile := self._profiles.get(item)) is None:
            raise InputError("It is no longer in the study's plan.")
        search = Search.from_record(read_json(self._work.search))
        # Should a file be replaced in between, this order leaves the findings stale, not wrong.
        checkpoints = Checkpoints(self._paths)
        request, checkpoint = search.request(checkpoints, profile), checkpoints.of(item)
        saved = SavedProfile(self._paths.item(item).root, search.base)
        with saved.at_base():
            for finding in load_kind(profile.kind).verify(saved, request, checkpoint):
                note_responses(self._paths, item, [finding])
                finding.write(records_folder(self._paths, item))
        return asdict(request)
