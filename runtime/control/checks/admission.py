"""Fitting a manifest to what its folder already holds, without overwriting anything."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ....spec.digests import flatten
from ....spec.errors import InputError
from ....spec.files import link_or_copy
from ....spec.phrases import counted, joined
from ....spec.records import Stored
from ....spec.records.amendments import Amendment, History
from ....spec.records.fingerprints import describe_changes
from ....spec.records.ledger import LedgerState
from ....spec.records.outcomes import outcome_digest
from ....spec.records.paths import ItemPaths, StudyPaths
from ....spec.records.provenance import contents_of, described, values_of
from ....spec.records.report_files import discard_report
from ....spec.records.results import Results, ran_again, read_result
from ....spec.records.sources import own_modules
from ....spec.records.states import read_state
from ....spec.study import Study
from ..items import WorkItem
from ..ledger import Ledger
from ..workers.provenance_guard import read_pinned, scratch_hint, write_pinned
from .staleness import Stale, Survey


@dataclass(frozen=True)
class Admission:
    """What must happen before a study can run in its folder."""

    superseded: dict[str, Stale]  # items to archive, with what has changed for each
    retried: list[str]
    pinned: dict[str, str]  # the code and inputs of the results that stay
    mended: Sequence[str] = ()  # the retried items whose code has changed since they failed


def assess(
    paths: StudyPaths,
    ledger: LedgerState,
    stored: Stored,
    study: Study,
    items: Sequence[WorkItem],
    *,
    found: Survey,
    retry: set[str],
    supersede: bool,
) -> Admission:
    """What must be archived or retried for the study to run here. Raises if it may not run.

    `retry` holds the items that may run again after failing, and `found` says what is stale.
    """
    # A job that has ended fails its items only after the grace, but they are retried all the same.
    ended = {item for batch in ledger.live.values() if batch.ended for item in batch.items}
    results = Results(paths, *stored)
    status = {i: read_state(paths, ledger, i, results.read(i)).status for i in retry}
    retried = [
        item.id
        for item in items
        if status.get(item.id) == "failed"
        or (item.id in ended and status.get(item.id, "completed") != "completed")
    ]
    if supersede:
        doubt = Stale([], ["something unrecorded, as `reproduce` showed"])
        doubted = {item: doubt for item in stored.history.doubted if item in found.sources}
        found = replace(found, stale=doubted | found.stale)
    _check_in_flight(ledger, stored.study, study, set(found.stale))
    if not supersede and (refused := sorted(found.stale.keys() - set(retried))):
        raise _refusal(paths, study, stored.study, {item: found.stale[item] for item in refused})
    kept = {id(used): used for item, (_, used) in found.sources.items() if item not in found.stale}
    pinned = {key: value for used in kept.values() for key, value in values_of(used).items()}
    return Admission(found.stale, retried, pinned, sorted(found.mended.intersection(retried)))


def _refusal(paths: StudyPaths, study: Study, stored: Study, stale: dict[str, Stale]) -> InputError:
    shared = sum(item in study.shared for item in stale)
    tuning = sum(item.startswith("tuning/") for item in stale)
    profiles = len(stale) - shared - tuning
    counts = ((profiles, "profile"), (tuning, "tuning run"), (shared, "shared stage"))
    what = joined(counted(count, noun) for count, noun in counts if count)
    phrases = [phrase for each in stale.values() for phrase in each.phrases]
    again = "archive those profiles and run them again"
    if all(each.keeps_checkpoints for each in stale.values()):
        again = "archive those results and evaluate the same checkpoints again"
    lines = [
        f"{paths.root} holds {what} made with other settings or code, such as {next(iter(stale))}.",
        f"Changed: {described(phrases)}.",
        "Nothing was overwritten. Undo the change, choose another folder with --output, or pass "
        f"--supersede to {again}.",
    ]
    if study.declaration == stored.declaration and (kept := _earlier_defaults(study, stored)):
        lines.append(
            f"The manifest is the same, but defaults are not. To keep the old ones, set {kept}. "
            "CHANGELOG.md has the other steps of an upgrade."
        )
    if any(each.may_be_harmless for each in stale.values()):
        lines.append(
            "If the change should not matter, `studyctl reproduce` checks that by running one "
            "profile of each arm again, and then keeps the results and their claims."
        )
    return InputError("\n".join((*lines, *scratch_hint(phrases))))


def admit(
    paths: StudyPaths, ledger: Ledger, stored: Stored | None, study: Study, admission: Admission
) -> tuple[Stored, Sequence[Amendment]]:
    """Carry out the admission and store the study. Returns it, with the new amendments."""
    study, history = replace(study, folder=paths.root), History()
    added: Sequence[Amendment] = ()
    if stored:
        history = _amend(paths, ledger, stored, study, admission)
        added = history.amendments[len(stored.history.amendments) :]
    ledger.store(study, history)
    own = {f"module {name}": contents_of(file) for name, file in own_modules().items()}
    # Jobs in flight go on with what they began with.
    write_pinned(paths, own | admission.pinned | (read_pinned(paths) if ledger.state.live else {}))
    return Stored(study, history), added


def note_outcomes(paths: StudyPaths, ledger: Ledger, study: Study) -> None:
    """Record a digest of each result that the ledger lacks one for, in case it is deleted."""
    known, outcomes = ledger.state.outcomes, {}
    for profile in (*study.tuning_runs, *study.profiles):
        has_digests = profile.id in known and all(known[profile.id].values())
        if not has_digests and (result := read_result(paths, profile.id)):
            attempt = str(result.get("attempt"))
            if not known.get(profile.id, {}).get(attempt):
                outcomes[profile.id] = attempt, outcome_digest(result["outcome"])
    if outcomes:
        ledger.record("found", outcomes=outcomes)


def with_ledger_facts(paths: StudyPaths, ledger: Ledger, history: History) -> History:
    """The history with the reruns and results that the ledger knows, in case that is lost."""
    repeated = (item for item, tries in ledger.state.outcomes.items() if len(tries) > 1)
    reruns = {
        item
        for item in repeated
        if (result := read_result(paths, item)) and ran_again(item, result, ledger.state)
    }
    return replace(
        history,
        reruns=history.reruns | reruns,
        had_results=history.had_results or ledger.state.had_results,
        tuning_seeds=history.tuning_seeds | ledger.state.tuning_seeds,
    )


def _amend(
    paths: StudyPaths, ledger: Ledger, stored: Stored, study: Study, admission: Admission
) -> History:
    """Reopen the retried items and archive the superseded ones. Returns the new history."""
    old, history = stored
    note_outcomes(paths, ledger, old)
    history = with_ledger_facts(paths, ledger, history)
    after_results = history.had_results or any(a.after_results for a in history.amendments)
    amended = history.amending(old, study, after_results=after_results) != history
    if amended or admission.superseded or admission.retried:
        discard_report(paths.root)
    if admission.retried:
        ledger.record("reopened", items=admission.retried, mended=admission.mended)
    if items := list(admission.superseded):
        changes = (phrase for stale in admission.superseded.values() for phrase in stale.phrases)
        finished = ledger.state.outcomes.keys()
        history = history.superseding(
            old, items, changes, finished=finished, after_results=after_results
        )
        # In this order, no crash hides the amendment or pairs old results with new settings.
        ledger.store(old, history)
        ledger.record("superseded", items=items, amendment=len(history.amendments))
        for item, stale in admission.superseded.items():
            archived = paths.archive(len(history.amendments)).item(item)
            archived.root.parent.mkdir(parents=True, exist_ok=True)
            paths.item(item).root.rename(archived.root)
            if stale.keeps_checkpoints:
                _restore_training(archived, paths.item(item))
    return history.amending(old, study, after_results=after_results)


def _restore_training(archived: ItemPaths, files: ItemPaths) -> None:
    """Copy an archived item's training back. Checkpoints come last, after their weights."""
    files.root.mkdir()
    for folder in filter(Path.is_dir, archived.root.iterdir()):
        if folder.name != "attempts":
            shutil.copytree(folder, files.root / folder.name, copy_function=link_or_copy)
    for file in filter(Path.exists, (archived.metadata, archived.progress)):
        shutil.copy(file, files.root)
    for final in (False, True):
        if archived.checkpoint(final=final).exists():
            link_or_copy(archived.checkpoint(final=final), files.checkpoint(final=final))


def _earlier_defaults(study: Study, stored: Study) -> str:
    """The stored values of the settings in which two plans of one manifest differ."""
    values = {}
    for now, before in zip(study.arms, stored.arms, strict=False):
        ours, theirs = (flatten(arm.settings.model_dump(mode="json")) for arm in (now, before))
        values |= {
            key.replace("learner.", f"learners.{now.learner}."): value
            for key, value in theirs.items()
            if describe_changes({key: value}, {key: ours.get(key, value)})
        }
    return joined(f"{key}: {json.dumps(value)}" for key, value in values.items())


def _check_in_flight(ledger: LedgerState, stored: Study, study: Study, changed: set[str]) -> None:
    """Raise if the settings or code of a queued or running item have changed."""
    in_flight = ledger.in_flight
    before, after = (
        {p.id: (p.steps, p.settings, p.pins) for p in plan.runs if p.id in in_flight}
        | {item: stage.inputs() for item, stage in plan.shared.items() if item in in_flight}
        for plan in (stored, study)
    )
    if before != after or changed & in_flight:
        raise InputError(
            "The manifest or the code has changed for profiles that are queued or running. "
            "Undo the change, or stop them first with `studyctl cancel`."
        )
