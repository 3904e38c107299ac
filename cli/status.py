"""`studyctl status`."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..spec.phrases import listed
from .common import Folder, find_folder, named_manifest, read_reviewed

if TYPE_CHECKING:
    from ..spec.profile import Profile
    from ..spec.records import StudyFolder

_STATUSES = ("completed", "failed", "running", "pending")
_STATE_KEYS = ("status", "reason", "log", "job", "steps", "idle_seconds")
_STAGES = {"pilot": "pilots", "tuning": "tuning"}
_MOST_LISTED = 20


def status(
    folder: Folder = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every profile, as JSON.")] = False,
) -> None:
    """Show a study's progress, and why any profile failed."""
    from ..spec.phrases import printable
    from ..spec.records.location import manifest_notice

    stored = read_reviewed(find_folder(folder))
    notice = manifest_notice(stored.study, stored.path, named_manifest(folder))
    if as_json:
        print(json.dumps(_record(stored) | {"manifest_changed": notice}, default=str))
    else:
        lines = (*overview(stored), *_activity(stored), *failures(stored), *filter(None, [notice]))
        print(printable("\n".join(lines)))


def overview(folder: "StudyFolder") -> Iterator[str]:
    study = folder.study
    yield f"{study.name}: {_progress(folder, (p.id for p in study.profiles))}"
    blocks = defaultdict(list, {"shared stages": list(study.shared)} if study.shared else {})
    for profile in study.runs:
        blocks[_STAGES.get(profile.stage) or f"block {profile.block}"].append(profile.id)
    if len(blocks) > 1:
        for name, items in blocks.items():
            yield f"  {name}: {_progress(folder, items)}"


def failures(folder: "StudyFolder") -> Iterator[str]:
    from ..spec.planning.adaptive.choice import point_text
    from ..spec.records.states import arm_of, held_arms

    tuning = (arm for arm in folder.study.arms if arm.point)
    points = {arm_of(arm.id_of(0)): f" ({point_text(arm.point or {})})" for arm in tuning}
    failed = [(item, state) for item, state in folder.states.items() if state.status == "failed"]
    for item, state in failed[:_MOST_LISTED]:
        yield f"Failed: {item}{points.get(arm_of(item), '')}"
        yield f"  why: {state.reason}"
        yield f"  log: {state.log or 'none was written'}"
    if len(failed) > _MOST_LISTED:
        yield f"{len(failed) - _MOST_LISTED} more failed; `studyctl status --json` lists them all."
    if any(folder.states[pilot.id].status == "failed" for pilot in folder.study.pilots):
        yield "No profile starts until every pilot has passed."
    if any(item.startswith("tuning/") for item, _ in failed):
        yield "No profile starts until every tuning run has passed, or its value has left the grid."
    if any(item in folder.study.shared for item, _ in failed):
        yield "The profiles that need a failed shared stage wait for it."
    read = {other.id for profile in folder.study.profiles for other in profile.waits_for.values()}
    if any(item in read for item, _ in failed):
        yield "The profiles that learn from a failed profile wait for it."
    if folder.study.stops_early and any(item.startswith("full/") for item, _ in failed):
        yield "A comparison goes no further than its first failed seed."
    if held := held_arms(folder.states):
        yield (
            f"The other seeds of {listed(held)} are held back, since the first ones all failed "
            "alike. `--only seed=N` starts one regardless."
        )
    if failed:
        yield "`studyctl run --retry-failed` tries them again, and keeps these attempts."
    yield from folder.left_out_sentences
    yield from (f"Warning: {sentence}" for sentence in folder.spare_failure_sentences)


def _activity(folder: "StudyFolder") -> Iterator[str]:
    held = [_in_flight(folder, item) for item, state in folder.states.items() if state.job]
    yield from held[:_MOST_LISTED]
    if len(held) > _MOST_LISTED:
        yield f"{len(held) - _MOST_LISTED} more are running or submitted."
    if folder.controller:
        yield f"Controller: {folder.controller}"
    elif any(state.status in ("pending", "running") for state in folder.states.values()):
        yield "No controller is running; `studyctl run` resumes the study."
    yield from (f"Amendment: {amendment.sentence}" for amendment in folder.amendments)
    yield from (f"Reproduction: {each.sentence}" for each in folder.history.reproductions)
    yield from folder.unconfirmed_sentences


def _in_flight(folder: "StudyFolder", item: str) -> str:
    state = folder.states[item]
    if state.status != "running":
        return f"Submitted: {item} (job {state.job})"
    line = f"Running: {item} (job {state.job})"
    if budget := folder.steps[item]:
        line += f", {state.steps:,} of {budget:,} steps"
    elif state.steps:
        line += f", at step {state.steps:,}"
    if state.idle_seconds is None:
        return line
    return f"{line}, last moved {timedelta(seconds=round(state.idle_seconds))} ago"


def _counts(folder: "StudyFolder", items: Iterable[str]) -> dict[str, int]:
    found = Counter(folder.states[item].status for item in items)
    names = (*_STATUSES, *["not_needed"] * folder.study.stops_early)
    return {"planned": found.total(), **{name: found[name] for name in names}}


def _progress(folder: "StudyFolder", items: Iterable[str]) -> str:
    counts = _counts(folder, items)
    rest = list(counts.items())[2:]
    others = "".join(f", {count} {name.replace('_', ' ')}" for name, count in rest if count)
    return f"{counts['completed']} of {counts['planned']} completed{others}"


def _record(folder: "StudyFolder") -> dict[str, Any]:
    from ..spec.files import FORMAT_VERSION

    def entry(profile: "Profile") -> dict[str, Any]:
        identity = ("id", "task", "learner", "variant", "seed", "block")
        return {key: getattr(profile, key) for key in identity} | progress(profile.id)

    def progress(item: str) -> dict[str, Any]:
        state = folder.states[item]
        return {
            **{key: getattr(state, key) for key in _STATE_KEYS},
            "earlier_attempts": [asdict(attempt) for attempt in state.earlier_attempts],
        }

    study = folder.study
    counts = _counts(folder, (profile.id for profile in study.profiles))
    return {
        "format_version": FORMAT_VERSION,
        "name": study.name,
        "complete": counts["completed"] + counts.get("not_needed", 0) == counts["planned"],
        "counts": counts,
        "controller": folder.controller,
        "amendments": [amendment.sentence for amendment in folder.amendments],
        "reproductions": [each.sentence for each in folder.history.reproductions],
        "reruns": folder.reruns,
        "warnings": folder.spare_failure_sentences,
        "shared": [{"id": item, **progress(item)} for item in study.shared],
        "pilots": [entry(pilot) for pilot in study.pilots],
        **({"tuning": list(map(entry, study.tuning_runs))} if study.tuning_runs else {}),
        "profiles": [entry(profile) for profile in study.profiles],
    }
