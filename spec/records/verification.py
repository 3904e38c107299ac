"""What `studyctl verify` stores under DIR/verify/: raw findings, which `reporting` judges.

Each finding has a file of its own, so agents and budgets accumulate and writers need no lock.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import Field, ValidationError, model_validator

from ..digests import digest
from ..files import append_line, read_if_whole, read_lines, write_json
from ..settings import Model, Probability
from ..study import Study
from .paths import VERIFY_FOLDER, StudyPaths

Count = Annotated[int, Field(ge=0)]


class Record(Model):
    """A JSON file under DIR/verify/, named by its `prefix` and a digest of its `identity`."""

    prefix: ClassVar[str]
    identity: ClassVar[tuple[str, ...]]  # a record replaces one that agrees with it in these

    def write(self, folder: Path) -> Path:
        fields = self.model_dump(mode="json")
        key = digest({name: fields[name] for name in self.identity})[:12]
        path = folder / f"{self.prefix}-{key}.json"
        write_json(path, fields)
        return path


class Finding(Record):
    """What one agent can get by deviating while the others keep their policies."""

    checkpoint: str  # the SHA-256 of the file that was checked
    agent: str
    seconds: float  # of CPU time


class Exact(Finding):
    """Probabilities from backward induction. They hold no sampling error."""

    prefix = "exact"
    identity = ("agent",)

    satisfaction: dict[str, Probability]  # of every agent, when none deviates
    best_response: Probability  # no deviation of this agent is satisfied more often
    nodes: Count  # pairs of a game state and the monitors' states


class Learned(Finding):
    """One trained response, played on the same fresh episodes as the profile.

    Its gain is estimated by (gained - lost) / episodes, and bounds the best gain from below only.
    """

    prefix = "learned"
    # With the checkpoint, so that no try is ever replaced: the correction counts them all.
    identity = ("agent", "steps", "episodes", "cer", "checkpoint")

    steps: Count
    episodes: int = Field(ge=1)
    cer: bool  # whether the response trained with the profile's CER settings
    successes: dict[str, Count]  # of every agent, when none deviates
    gained: Count  # episodes in which this agent was satisfied with the response alone,
    lost: Count  # and with its own policy alone
    seed: int  # of the training and the episodes; no study can have it
    gamma: float
    fresh_critic: bool  # and optimiser
    why_not_exact: str | None  # None where an exact finding was made too

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        own = self.successes.get(self.agent, -1)
        if not self.lost <= own <= self.episodes - self.gained:
            raise ValueError("the counts contradict each other")
        if max(self.successes.values()) > self.episodes:
            raise ValueError("there are more successes than episodes")
        return self

    @property
    def attempt(self) -> str:
        """A digest that two responses share only if the second merely repeated the first."""
        return digest([getattr(self, name) for name in (*self.identity, "gained", "lost")])[:16]


class Failure(Record):
    """Why a profile's latest verification stopped. One that runs through removes this."""

    prefix = "failure"
    identity = ()

    reason: str
    traceback: str = ""


class AdjustedThresholds(Record):
    """A task's thresholds, chosen together after results were seen. The study's own remain."""

    prefix = "adjusted-threshold"
    identity = ("task", "values")

    task: str
    values: dict[str, Probability]  # by agent, each under the comparator of its objective
    reason: str | None = None


@dataclass(frozen=True)
class ProfileFindings:
    """One profile's findings. `exact` and `learned` are about its present checkpoint."""

    exact: tuple[Exact, ...] = ()  # at most one per agent
    learned: tuple[Learned, ...] = ()  # by agent, then steps, then episodes
    failure: Failure | None = None
    stale: tuple[Finding, ...] = ()  # left out: their checkpoint has been replaced or removed
    noted: frozenset[tuple[str, str]] = frozenset()  # the agent and attempt of each in the journal

    def responses_tried(self, agent: str) -> int:
        """How many responses this agent ever learned, on any checkpoint, even if since deleted."""
        attempts = self.noted | {(each.agent, each.attempt) for each in self.unnoted}
        return sum(name == agent for name, _ in attempts)

    @property
    def unnoted(self) -> list[Learned]:
        """The responses that the journal lacks. Release 0.1.0 kept none."""
        responses = (each for each in (*self.learned, *self.stale) if isinstance(each, Learned))
        return [each for each in responses if (each.agent, each.attempt) not in self.noted]

    @property
    def is_outdated(self) -> bool:
        """Whether some agent has findings on an earlier checkpoint alone."""
        current = {each.agent for each in (*self.exact, *self.learned)}
        return any(each.agent not in current for each in self.stale)


@dataclass(frozen=True)
class Verification:
    profiles: dict[str, ProfileFindings]  # by id, in the plan's order; only those with records
    thresholds: tuple[AdjustedThresholds, ...]  # by task, then values


AnyRecord = TypeVar("AnyRecord", bound=Record)


def records_folder(paths: StudyPaths, profile_id: str = "") -> Path:
    """The folder of a profile's findings or, without an id, of the adjusted thresholds."""
    return paths.root / VERIFY_FOLDER / profile_id


def checkpoint_digest(paths: StudyPaths, profile_id: str) -> str | None:
    """The SHA-256 of a profile's final checkpoint, or None if that cannot be read."""
    with suppress(OSError), paths.item(profile_id).checkpoint(final=True).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def clear_failure(folder: Path) -> None:
    for path in _files(folder, Failure):
        path.unlink(missing_ok=True)


def note_responses(paths: StudyPaths, profile_id: str, findings: Iterable[Finding]) -> None:
    """Count learned responses in a journal outside the folder of records, which users may clear."""
    for each in (each for each in findings if isinstance(each, Learned)):
        line = {"profile": profile_id, "agent": each.agent, "attempt": each.attempt}
        append_line(paths.responses, line, durable=True)


def read_findings(paths: StudyPaths, profile_id: str) -> ProfileFindings:
    folder = records_folder(paths, profile_id)
    exact, learned = _read(folder, Exact), _read(folder, Learned)
    present = checkpoint_digest(paths, profile_id) if exact or learned else None
    exact.sort(key=_order)
    learned.sort(key=_order)
    return ProfileFindings(
        exact=tuple(finding for finding in exact if finding.checkpoint == present),
        learned=tuple(finding for finding in learned if finding.checkpoint == present),
        failure=next(iter(_read(folder, Failure)), None),
        stale=tuple(finding for finding in (*exact, *learned) if finding.checkpoint != present),
    )


def read_verification(folder: Path, study: Study) -> Verification:
    """All that `verify` has stored in a study's folder. Empty if it has never run."""
    paths = StudyPaths(Path(folder))
    if not records_folder(paths).is_dir():
        return Verification({}, ())
    found = {profile.id: read_findings(paths, profile.id) for profile in study.profiles}
    noted = defaultdict(set)
    for line in read_lines(paths.responses):
        noted[line["profile"]].add((line["agent"], line["attempt"]))
    return Verification(
        {
            item: replace(findings, noted=frozenset(noted[item]))
            for item, findings in found.items()
            if findings != ProfileFindings()
        },
        read_thresholds(paths),
    )


def read_thresholds(paths: StudyPaths) -> tuple[AdjustedThresholds, ...]:
    stored = _read(records_folder(paths), AdjustedThresholds)
    return tuple(sorted(stored, key=lambda each: (each.task, sorted(each.values.items()))))


def _order(record: Record) -> list[Any]:
    return [getattr(record, name) for name in record.identity]


def _files(folder: Path, model: type[Record]) -> list[Path]:
    return list(folder.glob(f"{model.prefix}-*.json"))


def _read(folder: Path, model: type[AnyRecord]) -> list[AnyRecord]:
    """The folder's records of this type. A damaged one is skipped, so `verify` makes it again."""
    records = []
    for path in _files(folder, model):
        fields = read_if_whole(path) or {}
        with suppress(ValidationError):
            records.append(model(**{k: v for k, v in fields.items() if k in model.model_fields}))
    return records
