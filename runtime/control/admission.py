"""Fitting a manifest to what its folder already holds, without overwriting anything."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...spec.amendments import Amendment, History
from ...spec.errors import InputError
from ...spec.ledger import LedgerState
from ...spec.paths import StudyPaths
from ...spec.phrases import counted, listed
from ...spec.records import (
    Results,
    read_if_whole,
    read_result,
    read_state,
    read_study,
    write_bytes,
    write_study,
)
from ...spec.report_files import ARTICLE, EXPORTS_FILE, SUMMARIES, discard_report
from ...spec.study import Study
from .items import WorkItem
from .ledger import Ledger

_OUR_NAMES = ("full", "pilot", "shared", "jobs", "archive", *SUMMARIES, ARTICLE, EXPORTS_FILE)


@dataclass(frozen=True)
class Admission:
    """What must happen before a study can run in its folder."""

    superseded: dict[str, list[str]]  # items to archive, with what has changed for each
    retried: list[str]


def create_folder(paths: StudyPaths) -> None:
    if paths.root.exists() and not paths.root.is_dir():
        raise InputError(f"{paths.root} is a file; choose a folder with --output.")
    paths.root.mkdir(parents=True, exist_ok=True)
    if not any(paths.root.iterdir()):
        write_bytes(paths.root / ".gitignore", b"# Results do not make a worktree dirty.\n*\n")
    taken = [name for name in _OUR_NAMES if (paths.root / name).exists()]
    if taken and not paths.study.exists():
        raise InputError(
            f"{paths.root} holds {listed(taken)} but no {paths.study.name}, so it is not a "
            "study's folder. Choose another with --output."
        )


def assess(
    paths: StudyPaths,
    ledger: LedgerState,
    study: Study,
    items: Sequence[WorkItem],
    *,
    retry: set[str],
    supersede: bool,
) -> Admission:
    """Raise unless the study may run here. `retry` holds the items that may run after failing."""
    if not paths.study.exists():
        return Admission({}, [])
    stored, _ = read_study(paths)
    if (stored.name, stored.kind) != (study.name, study.kind):
        raise InputError(
            f"{paths.root} holds the {stored.kind} study {stored.name!r}, not {study.name!r}. "
            "Set `name` to match, or choose another folder with --output."
        )
    # A job that has ended fails its items only after the grace, but they are retried all the same.
    ended = {item for batch in ledger.live.values() if batch.ended for item in batch.items}
    results = Results(paths, stored)
    status = {i.id: read_state(results, ledger, i.id).status for i in items if i.id in retry}
    retried = [
        item
        for item in status
        if status[item] == "failed" or (item in ended and status[item] != "completed")
    ]
    changed = {item.id: changes for item in items if (changes := _changes(paths, item))}
    _check_in_flight(ledger, stored, study, set(changed))
    refused = sorted(changed.keys() - set(retried))
    if refused and not supersede:
        shared = sum(item in study.shared for item in refused)
        counts = ((len(refused) - shared, "profile"), (shared, "shared stage"))
        what = " and ".join(counted(count, noun) for count, noun in counts if count)
        raise InputError(
            f"{paths.root} holds {what} made with other settings or code, such as {refused[0]}.\n"
            f"Changed: {listed((change for item in refused for change in changed[item]), 12)}.\n"
            "Nothing was overwritten. Undo the change, choose another folder with --output, or "
            "pass --supersede to archive those profiles and run them again."
        )
    return Admission(changed, retried)


def admit(
    paths: StudyPaths, ledger: Ledger, study: Study, admission: Admission
) -> Sequence[Amendment]:
    """Store the study, and return the amendments that this makes."""
    if not paths.study.exists():
        write_study(paths, study, History())
        return ()
    stored, history = read_study(paths)
    known = len(history.amendments)
    after_results = any(a.after_results for a in history.amendments) or any(
        read_result(paths, profile.id) for profile in stored.profiles
    )
    amended = history.amending(stored, study, after_results=after_results) != history
    if amended or admission.superseded or admission.retried:
        discard_report(paths.root)
    if admission.retried:
        ledger.record("reopened", items=admission.retried)
    if items := list(admission.superseded):
        changes = (change for found in admission.superseded.values() for change in found)
        history = history.superseding(stored, items, changes, after_results=after_results)
        # In this order, no crash hides the amendment or pairs old results with new settings.
        write_study(paths, stored, history)
        ledger.record("superseded", items=items, amendment=len(history.amendments))
        for item in items:
            archived = paths.archive(len(history.amendments)).item(item).root
            archived.parent.mkdir(parents=True, exist_ok=True)
            paths.item(item).root.rename(archived)
    history = history.amending(stored, study, after_results=after_results)
    write_study(paths, study, history)
    return history.amendments[known:]


def _changes(paths: StudyPaths, item: WorkItem) -> list[str]:
    result = read_result(paths, item.id)
    if result and result["digests"] == item.fingerprint.digests:
        return []
    stored = (read_if_whole(paths.item(item.id).metadata) or {}).get("fingerprint", {})
    digests = result["digests"] if result else stored.get("digests")
    return item.fingerprint.changes_from(digests, stored.get("values", {})) if digests else []


def _check_in_flight(ledger: LedgerState, stored: Study, study: Study, changed: set[str]) -> None:
    in_flight = {item for batch in ledger.live.values() for item in batch.items}
    before, after = (
        {
            p.id: (p.steps, p.settings, p.pins)
            for p in (*plan.pilots, *plan.profiles)
            if p.id in in_flight
        }
        | {item: stage.inputs() for item, stage in plan.shared.items() if item in in_flight}
        for plan in (stored, study)
    )
    if before != after or changed & in_flight:
        raise InputError(
            "The manifest or the code has changed for profiles that are queued or running. "
            "Undo the change, or stop them first with `studyctl cancel`."
        )
