"""What `studyctl verify` stores under DIR/verify/: raw findings, which `reporting` judges.

Each finding has a file of its own, so agents and budgets accumulate and writers need no lock.
"""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import Field, ValidationError, model_validator

from ..digests import digest
from ..files import append_line, read_if_whole, read_lines, write_json
from ..profile import Profile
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

    checkpoint: str  # the `checkpoint_digest` of the profile that was checked
    agent: str
    seconds: float  # of CPU time


class Exact(Finding):
    """Probabilities from backward induction. They hold no sampling error."""

    prefix = "exact"
    identity = ("agent",)

    satisfaction: dict[str, Probability]  # of every agent, when none deviates
    best_response: Probability  # no deviation of this agent is satisfied more often
    nodes: Count  # pairs of a game state and the monitors' states


class Trial(Finding):
    """One deviation, played on the same fresh episodes as the profile.

    Its gain is estimated by (gained - lost) / episodes, and bounds the best gain from below only.
    Its `identity` holds the checkpoints, so that none is ever replaced: the correction counts all.
    """

    episodes: int = Field(ge=1)
    successes: dict[str, Count]  # of every agent, when none deviates
    gained: Count  # episodes in which this agent was satisfied with the deviation alone,
    lost: Count  # and with its own policy alone
    seed: int  # of the episodes and of any training; no study can have it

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
        """A digest that two trials share only if the second merely repeated the first."""
        return digest([getattr(self, name) for name in (*self.identity, "gained", "lost")])[:16]


class Learned(Trial):
    """The trial of a trained response."""

    prefix = "learned"
    identity = ("agent", "steps", "episodes", "cer", "checkpoint")

    steps: Count
    cer: bool  # whether the response trained with the profile's CER settings
    gamma: float
    fresh_critic: bool  # and optimiser
    why_not_exact: str | None  # None where an exact finding was made too


class FromSibling(Finding):
    """The agent plays the policy that it has in another seed of the arm."""

    sibling: int  # that seed
    sibling_checkpoint: str


class Borrowed(Trial, FromSibling):
    """The trial of a sibling's policy, on episodes that had no part in choosing it."""

    prefix = "borrowed"
    identity = ("agent", "sibling", "episodes", "checkpoint", "sibling_checkpoint")


class Scores(Model):
    """What a team achieves, by agent. Each is empty if the task has no such measure."""

    satisfaction: dict[str, Probability]
    returns: dict[str, float]  # the environment's, as a mean over episodes


class MixedTeam(FromSibling):
    """How the profile's team does with this one agent from a sibling, and how it does without."""

    prefix = "mixed"
    identity = ("agent", "sibling")

    own: Scores
    mixed: Scores
    exact: bool  # the satisfaction is; returns never are
    episodes: Count  # that each of the two teams played; 0 if nothing had to be sampled
    most_siblings: Count  # that were asked for

    @property
    def gain(self) -> float | None:
        """In the agent's satisfaction, if it has a formula."""
        own, mixed = self.own.satisfaction, self.mixed.satisfaction
        return mixed[self.agent] - own[self.agent] if own else None


class UnusableSibling(Record):
    """Why a sibling could not be opened. The next `verify` tries again."""

    prefix = "unusable"
    identity = ("sibling",)

    sibling: int
    reason: str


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
    """One profile's findings. Only the `stale` ones are not about the present checkpoints."""

    exact: tuple[Exact, ...] = ()  # at most one per agent
    learned: tuple[Learned, ...] = ()  # by agent, then steps, then episodes
    borrowed: tuple[Borrowed, ...] = ()  # by agent, then sibling
    mixed: tuple[MixedTeam, ...] = ()  # likewise
    unusable: tuple[UnusableSibling, ...] = ()
    failure: Failure | None = None
    stale: tuple[Finding, ...] = ()  # left out: a checkpoint has been replaced or removed
    noted: frozenset[tuple[str, str]] = frozenset()  # the agent and attempt of each in the journal

    def trials(self, agent: str) -> int:
        """How many trials this agent ever had, on any checkpoint, even if since deleted."""
        attempts = self.noted | {(each.agent, each.attempt) for each in self.unnoted}
        return sum(name == agent for name, _ in attempts)

    @property
    def unnoted(self) -> list[Trial]:
        """The trials that the journal lacks. Release 0.1.0 kept none."""
        trials = (x for x in (*self.learned, *self.borrowed, *self.stale) if isinstance(x, Trial))
        return [each for each in trials if (each.agent, each.attempt) not in self.noted]

    @property
    def is_outdated(self) -> bool:
        """Whether some agent has responses to an earlier checkpoint alone."""
        current = {each.agent for each in (*self.exact, *self.learned)}
        return any(x.agent not in current for x in self.stale if not isinstance(x, FromSibling))


@dataclass(frozen=True)
class Verification:
    profiles: dict[str, ProfileFindings]  # by id, in the plan's order; only those with records
    thresholds: tuple[AdjustedThresholds, ...]  # by task, then values
    checkpoints: "Checkpoints"


AnyRecord = TypeVar("AnyRecord", bound=Record)
AnyFinding = TypeVar("AnyFinding", bound=Finding)


def records_folder(paths: StudyPaths, profile_id: str = "") -> Path:
    """The folder of a profile's findings or, without an id, of the adjusted thresholds."""
    return paths.root / VERIFY_FOLDER / profile_id


def checkpoint_digest(paths: StudyPaths, profile_id: str) -> str | None:
    """Names a profile's policies as they are evaluated; None if its checkpoint cannot be read.

    It is the file's SHA-256, hashed once more if actions are greedy: that changes the policies
    and leaves the file as it is.
    """
    files = paths.item(profile_id)
    with suppress(OSError), files.checkpoint(final=True).open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
        settings = (read_if_whole(files.metadata) or {}).get("settings", {})
        is_greedy = settings.get("evaluation", {}).get("actions") == "greedy"
        return digest([found, "greedy"]) if is_greedy else found
    return None


class Checkpoints:
    """The digests of a study's final checkpoints. Each is read once, however many ask for it."""

    def __init__(self, paths: StudyPaths) -> None:
        self.paths, self._digests = paths, dict[str, str | None]()

    def of(self, profile_id: str, seed: int | None = None) -> str | None:
        """A profile's, or that of another seed of its arm."""
        item = profile_id if seed is None else f"{profile_id.rpartition('_')[0]}_{seed}"
        if item not in self._digests:
            self._digests[item] = checkpoint_digest(self.paths, item)
        return self._digests[item]

    def siblings(self, profile: Profile, seeds: Sequence[int], most: int) -> dict[int, str]:
        """Those of the next trained seeds after a profile's, going round its arm's sorted seeds."""
        start = bisect_right(seeds, profile.seed)
        ring = (seeds[(start + step) % len(seeds)] for step in range(len(seeds)))
        others = (seed for seed in ring if seed != profile.seed)
        trained = ((seed, found) for seed in others if (found := self.of(profile.id, seed)))
        return dict(islice(trained, most))


def clear_failure(folder: Path) -> None:
    for path in _files(folder, Failure):
        path.unlink(missing_ok=True)


def note_responses(paths: StudyPaths, profile_id: str, records: Iterable[Record]) -> None:
    """Count trials in a journal outside the folder of records, which users may clear."""
    for each in (each for each in records if isinstance(each, Trial)):
        line = {"profile": profile_id, "agent": each.agent, "attempt": each.attempt}
        append_line(paths.responses, line, durable=True)


def read_findings(
    paths: StudyPaths, profile_id: str, checkpoints: Checkpoints | None = None
) -> ProfileFindings:
    folder, present = records_folder(paths, profile_id), (checkpoints or Checkpoints(paths)).of
    stale: list[Finding] = []

    def current(model: type[AnyFinding]) -> tuple[AnyFinding, ...]:
        kept: list[AnyFinding] = []
        for each in sorted(_read(folder, model), key=_order):
            is_current = each.checkpoint == present(profile_id)
            if isinstance(each, FromSibling):
                is_current &= each.sibling_checkpoint == present(profile_id, each.sibling)
            (kept if is_current else stale).append(each)
        return tuple(kept)

    return ProfileFindings(
        exact=current(Exact),
        learned=current(Learned),
        borrowed=current(Borrowed),
        mixed=current(MixedTeam),
        unusable=tuple(sorted(_read(folder, UnusableSibling), key=_order)),
        failure=next(iter(_read(folder, Failure)), None),
        stale=tuple(stale),
    )


def read_verification(folder: Path, study: Study) -> Verification:
    """All that `verify` has stored in a study's folder. Empty if it has never run."""
    paths = StudyPaths(Path(folder))
    checkpoints = Checkpoints(paths)
    if not records_folder(paths).is_dir():
        return Verification({}, (), checkpoints)
    found = {each.id: read_findings(paths, each.id, checkpoints) for each in study.profiles}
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
        checkpoints,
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
