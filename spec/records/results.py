"""Which results in a folder count: those made with the planned settings and the same code."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any
from weakref import finalize

from ..files import read_if_whole
from ..kinds import KINDS
from ..planning.shared import SharedStage
from ..profile import Profile
from ..study import Study
from . import provenance
from .amendments import History
from .fingerprints import Fingerprinter
from .ledger import LedgerState
from .outcomes import is_outcome_of, outcome_digest
from .paths import RESULT_FILE, StudyPaths
from .provenance import Provenance, Used

Result = dict[str, Any]

_PLANNED: dict[int, dict[str, Profile | SharedStage]] = {}  # by the id() of a living study


def read_result(paths: StudyPaths, item: str) -> Result | None:
    """An item's result, if it is whole and has its id. `Results` says whether it is valid."""
    result = read_if_whole(f"{paths.root}/{item}/{RESULT_FILE}")
    if result is None or result.get("id") != item:
        return None
    whole = isinstance(result.get("outcome"), dict) and isinstance(result.get("digests"), dict)
    return result if whole else None


def _planned(study: Study) -> dict[str, Profile | SharedStage]:
    """A study's work items by id. `verify` asks once per profile, so they are built only once."""
    if (key := id(study)) not in _PLANNED:
        _PLANNED[key] = study.shared | {p.id: p for p in study.runs}
        finalize(study, _PLANNED.pop, key)
    return _PLANNED[key]


class Results:
    """Reads a study's results and their provenance. Only a valid result counts as success."""

    def __init__(self, paths: StudyPaths, study: Study, history: History) -> None:
        self.paths, self._history = paths, history
        self.planned = _planned(study)
        self.roles, self._fingerprint = KINDS[study.kind].roles, Fingerprinter()
        self._scratch = study.manifest.execution.scratch_files
        self._provenances: dict[object, Provenance] = {}

    def read(self, item: str) -> Result | None:
        """An item's result, if it is whole and was made with the planned settings."""
        result, work = read_result(self.paths, item), self.planned.get(item)
        if result is None or work is None:
            return result
        if isinstance(work, Profile) and not is_outcome_of(work, result["outcome"]):
            return None
        planned = self._fingerprint(work)
        if planned.digests.items() <= result["digests"].items():
            return result
        stored = self.metadata(item).get("fingerprint", {})
        return None if planned.changes_from(result["digests"], stored) else result

    def metadata(self, item: str) -> dict[str, Any]:
        return read_if_whole(self.paths.item(item).metadata) or {}

    def provenance(self, item: str, source: str | None) -> Provenance:
        """What an item with this source digest used, or what a reproduction put in its place.

        Items with the same provenance get the same object.
        """
        key = self._vouching(item, source) or source
        if key not in self._provenances:
            if isinstance(key, tuple):
                record = self._history.reproductions[key[0]].provenances[key[1]]
                found = provenance.from_record(record)
            else:
                found = provenance.from_metadata(self.metadata(item), source)
                found = found or self._from_any_item(source)
            self._provenances[key] = self._without_scratch(found)
        return self._provenances[key]

    def provenance_of_checkpoint(self, item: str, bundle: Mapping[str, Any]) -> Provenance:
        source = bundle.get("fingerprint", {}).get("source")
        if "provenance" in bundle and not self._vouching(item, source):
            return self._without_scratch(provenance.from_record(bundle["provenance"]))
        return self.provenance(item, source)

    def set_apart(self, found: Mapping[str, Result], ledger: LedgerState) -> dict[str, str]:
        """The results that cannot be pooled with those the ledger saw first, and what differs."""
        sources = {item: result["digests"].get("source") for item, result in found.items()}
        if len(set(sources.values())) < 2 and not self._history.reproductions:
            return {}

        def seniority(item: str) -> tuple[bool, str]:
            token = str(found[item].get("attempt"))
            is_known = any(attempt.token == token for attempt in ledger.tries.get(item, ()))
            return not is_known, token

        agreed: dict[str, str] = {}
        conflicts: dict[int, list[str]] = {}
        reasons = {}
        for item in sorted(found, key=seniority):
            used = self.provenance(item, sources[item])
            if id(used) not in conflicts:
                conflicts[id(used)] = provenance.differences(used, agreed)
                if not conflicts[id(used)]:
                    agreed |= provenance.values_of(used)
            if phrases := conflicts[id(used)]:
                reasons[item] = provenance.described(phrases)
        return reasons

    def _without_scratch(self, found: Provenance) -> Provenance:
        return {k: used for k, used in found.items() if not provenance.is_scratch(k, self._scratch)}

    def _vouching(self, item: str, source: str | None) -> tuple[int, int] | None:
        """The latest reproduction that covers an item, and the index of its provenance there."""
        for number, reproduction in reversed(list(enumerate(self._history.reproductions))):
            if (covered := reproduction.covers.get(item)) and source in covered[0]:
                return number, covered[1]
        return None

    def _from_any_item(self, source: str | None) -> Provenance:
        """The provenance with this digest in any item's metadata, or one that matches no other."""
        item = self._item_with.get(source) if source else None
        found = provenance.from_metadata(self.metadata(item), source) if item else None
        return found or {"release": Used(f"unrecorded {source}")}

    @cached_property
    def _item_with(self) -> dict[str, str]:
        stored = ((item, self.metadata(item).get("fingerprint", {})) for item in self.planned)
        return {each.get("digests", {}).get("source"): item for item, each in stored}


def ran_again(item: str, result: Result, ledger: LedgerState) -> bool:
    """Whether the item once had another outcome than this, or one that is no longer known."""
    token = str(result.get("attempt"))
    earlier = [
        digest
        for attempt, digest in ledger.outcomes.get(item, {}).items()
        # Without a digest the token is that of a batch, which may have found the result there.
        if attempt != token and (digest or attempt < token)
    ]
    return bool(earlier) and set(earlier) != {outcome_digest(result["outcome"])}
