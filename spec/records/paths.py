"""The name of every file in a study's folder."""

from dataclasses import dataclass
from pathlib import Path

STUDY_FILE = "study.json"
METADATA_FILE = "metadata.json"
CHECKPOINT_FILE = "checkpoint.pkl"
RESULT_FILE = "result.json"
CUSTOM_FOLDER = "files"  # of a custom profile's own
CUSTOM_CHECKPOINT = "checkpoint"
VERIFY_FOLDER = "verify"


@dataclass(frozen=True, slots=True)
class AttemptPaths:
    """What one attempt at a work item leaves behind, whether or not it succeeds."""

    root: Path

    @property
    def claim(self) -> Path:
        return self.root / "claim.json"

    @property
    def log(self) -> Path:
        return self.root / "worker.log"

    @property
    def failure(self) -> Path:
        return self.root / "failure.json"

    @property
    def heartbeat(self) -> Path:
        """A file that is touched whenever the work makes progress."""
        return self.root / "heartbeat"

    @property
    def stack(self) -> Path:
        """The stack of an attempt that was stopped for making no progress. Otherwise empty."""
        return self.root / "stack.txt"


@dataclass(frozen=True, slots=True)
class ItemPaths:
    """The folder of a work item: a pilot, a profile or a shared stage."""

    root: Path

    @property
    def metadata(self) -> Path:
        return self.root / METADATA_FILE

    @property
    def progress(self) -> Path:
        return self.root / "progress.jsonl"

    @property
    def result(self) -> Path:
        return self.root / RESULT_FILE

    @property
    def lock(self) -> Path:
        return self.root / "worker.lock"

    def checkpoint(self, *, final: bool) -> Path:
        return self.root / (CHECKPOINT_FILE if final else "resume.pkl")

    def has_checkpoint(self) -> bool:
        return any(self.checkpoint(final=final).exists() for final in (True, False))

    def checkpointed_since(self, moment: float) -> bool:
        """Whether what it would resume from was written after this time, by the disk's clock."""
        files = [self.checkpoint(final=final) for final in (True, False)]
        if (self.root / CUSTOM_FOLDER).exists():  # studyctl's own checkpoint is then empty
            own = self.root / CUSTOM_FOLDER / CUSTOM_CHECKPOINT
            files = [own, *own.rglob("*")]
        return any(file.is_file() and file.stat().st_mtime > moment for file in files)

    def attempt(self, token: str) -> AttemptPaths:
        return AttemptPaths(self.root / "attempts" / token)


@dataclass(frozen=True, slots=True)
class JobPaths:
    """The files of one batch of work items that is handed to a scheduler."""

    root: Path

    @property
    def script(self) -> Path:
        return self.root / "job.sh"

    @property
    def log(self) -> Path:
        return self.root / "job.log"

    @property
    def exit_status(self) -> Path:
        """That of its worker. It is missing if the job was killed, or its node failed."""
        return self.root / "exit_status"

    @property
    def withdrawn(self) -> Path:
        """The items that were taken back from the job. Their own folders may since have moved."""
        return self.root / "withdrawn.jsonl"

    @property
    def outcomes(self) -> Path:
        """A digest of each outcome that the batch made, which remains if a result is deleted."""
        return self.root / "outcomes.jsonl"


@dataclass(frozen=True, slots=True)
class StudyPaths:
    """The files at the top of a study's folder."""

    root: Path

    @property
    def study(self) -> Path:
        return self.root / STUDY_FILE

    @property
    def ledger(self) -> Path:
        return self.root / "ledger.jsonl"

    @property
    def lock(self) -> Path:
        return self.root / "controller.lock"

    @property
    def holder(self) -> Path:
        return self.root / "controller.json"

    @property
    def stop_request(self) -> Path:
        return self.root / "controller.stop"

    @property
    def pinned(self) -> Path:
        """The code and inputs that the workers of the present run must agree on."""
        return self.root / "pinned.json"

    @property
    def responses(self) -> Path:
        """Every trial that `verify` has made, whether or not its record remains."""
        return self.root / "responses.jsonl"

    @property
    def verification(self) -> "StudyPaths":
        """The ledger, jobs and attempts of `verify`, in the same layout."""
        return StudyPaths(self.root / VERIFY_FOLDER / "work")

    @property
    def search(self) -> Path:
        """In the folder `verification`: the options that the workers of `verify` follow."""
        return self.root / "search.json"

    def item(self, item_id: str) -> ItemPaths:
        """The folder of a work item, whose id is its path: `pilot/`, `full/` or `shared/...`."""
        return ItemPaths(self.root / item_id)

    def job(self, token: str) -> JobPaths:
        return JobPaths(self.root / "jobs" / token)

    def reproduction(self, number: int) -> "StudyPaths":
        """Where `reproduce` ran profiles again, in the same layout."""
        return StudyPaths(self.root / "reproductions" / str(number))

    def archive(self, amendment: int) -> "StudyPaths":
        """Where the items that an amendment superseded are kept, in the same layout."""
        return StudyPaths(self.root / "archive" / str(amendment))
