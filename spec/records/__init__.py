"""Opening a study's folder: its plan, its ledger, its checkpoints and the state of its profiles."""

import json
import pickle
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from ..errors import InputError
from ..files import (
    DamagedFileError,
    is_locked,
    read_if_whole,
    read_json,
    versioned_record,
    write_json,
)
from ..phrases import counted, listed, shortened
from ..study import Contrast, Study
from .amendments import Amendment, History
from .ledger import LedgerState
from .paths import STUDY_FILE, StudyPaths
from .results import Results, ran_again
from .states import ProfileState, arm_of, read_state


class _BuiltinsUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it holds the pickled global {module}.{name}")


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read a checkpoint without importing or calling anything that it names."""
    with path.open("rb") as file:
        try:
            bundle = _BuiltinsUnpickler(file).load()
        except OSError:
            raise
        except Exception as error:  # damaged pickles raise nearly every type
            raise DamagedFileError(f"{path} is not a usable checkpoint: {error}.") from None
    return versioned_record(bundle, path)


def read_ledger(paths: StudyPaths) -> LedgerState:
    state = LedgerState()
    try:
        state.replay(paths.ledger.read_bytes())
    except FileNotFoundError:
        pass
    except (ValueError, LookupError, TypeError) as error:
        raise DamagedFileError(
            f"{paths.ledger} is damaged ({error}). Once no job of the study is running, move it "
            "away: finished profiles are recognised by their results."
        ) from None
    return state


class Stored(NamedTuple):
    """What study.json holds."""

    study: Study
    history: History


def stored_plan(paths: StudyPaths) -> dict[str, Any] | None:
    """What study.json holds or, if that is lost or damaged, the ledger's latest copy of it."""
    try:
        return read_json(paths.study)
    except (FileNotFoundError, NotADirectoryError, DamagedFileError) as error:
        copy = read_ledger(paths).plan if paths.ledger.is_file() else None
        if copy is None and isinstance(error, DamagedFileError):
            raise
    return json.loads(copy) if copy else None


def read_study(paths: StudyPaths) -> Stored:
    if (record := stored_plan(paths)) is None:
        raise InputError(f"{paths.root} holds no study (no {STUDY_FILE}); `studyctl run` makes it.")
    return parse_plan(paths, record)


def parse_plan(paths: StudyPaths, record: dict[str, Any]) -> Stored:
    try:
        study = Study.from_record(record["study"])
        return Stored(study, History.from_record(record["history"], study))
    except (ValueError, LookupError, TypeError) as error:
        raise DamagedFileError(f"{paths.study} is damaged: {error!r}.") from None


def plan_record(study: Study, history: History) -> dict[str, Any]:
    return {"study": study.to_record(), "history": history.to_record()}


def write_study(paths: StudyPaths, study: Study, history: History) -> None:
    write_json(paths.study, plan_record(study, history), indent=None)


def describe_holder(paths: StudyPaths) -> str:
    """A phrase that names the process which holds the folder's lock."""
    holder = read_if_whole(paths.holder)
    if holder is None:
        return "a process that has only just started"
    return "{user}'s process {pid} on {host}, since {since}".format_map(holder)


@dataclass(frozen=True)
class StudyFolder:
    """A study with the state of each of its work items, as `read_folder` returns it."""

    path: Path
    study: Study
    history: History
    states: dict[str, ProfileState]  # of shared stages and of every stage's profiles, by id
    controller: str | None = None  # who holds the lock
    # The items that are pending since their results cannot be pooled with the rest, and in
    # what they differ.
    set_apart: dict[str, str] = field(default_factory=dict)
    reruns: tuple[str, ...] = ()  # the profiles that once had another outcome
    spare_failures: dict[str, ProfileState] = field(default_factory=dict)  # of items not needed

    def without(self, not_needed: Collection[str]) -> "StudyFolder":
        """The folder as if these items had never run, and never would. Failures are kept aside."""
        blank = ProfileState("not_needed")
        states = {
            item: replace(blank, job=job) if (job := self.states[item].job) else blank
            for item in not_needed
        }
        return replace(
            self,
            states=self.states | states,
            set_apart={item: why for item, why in self.set_apart.items() if item not in states},
            reruns=tuple(item for item in self.reruns if item not in states),
            spare_failures=self.spare_failures
            | {i: s for i, s in self.states.items() if i in states and s.status == "failed"},
        )

    @property
    def family_sizes(self) -> dict[str, int]:
        """The size of each family, counting every profile that was ever planned."""
        return self.history.family_sizes(self.study)

    @property
    def amendments(self) -> tuple[Amendment, ...]:
        return self.history.amendments

    @cached_property
    def adjusted(self) -> dict[str, list[str]]:
        """By task, the thresholds that were changed after results existed."""
        return self.history.adjusted(self.study)

    @cached_property
    def steps(self) -> dict[str, int]:
        """The budget of each item."""
        items = (*self.study.shared.values(), *self.study.runs)
        return {item.id: item.steps for item in items}

    @property
    def left_out_sentences(self) -> list[str]:
        by_reason: dict[str, list[str]] = defaultdict(list)
        for item, reason in self.set_apart.items():
            by_reason[reason].append(item)
        return [
            f"Left out, for code or inputs that differ from the other results' ({reason}): "
            f"{listed(items)}. `studyctl run` says what to do."
            for reason, items in by_reason.items()
        ]

    @property
    def spare_failure_sentences(self) -> list[str]:
        """A warning that is no finding, since what ran in vain depends on how many ran at once."""
        if not (failed := self.spare_failures):
            return []
        collapsed = [state for state in failed.values() if state.collapse is not None]
        cause = shortened(str((collapsed or [*failed.values()])[0].reason), 300).rstrip(".")
        doubt = " The findings assume that no seed gives such numbers: look into it first."
        return [
            f"{counted(len(failed), 'run')} failed beyond the seeds that were needed, and no "
            f"finding uses them: {listed(failed, 3)}. One cause: {cause}.{doubt * bool(collapsed)}"
        ]

    @cached_property
    def redrawn(self) -> list[str]:
        """The profiles that failed on their own numbers, and passed when they were retried."""
        return [p.id for p in self.study.profiles if self.states[p.id].was_redrawn]

    @cached_property
    def tuned_on(self) -> dict[str, int]:
        """The needed profiles on whose seed a tuning run has completed, each with that seed."""
        seeds = self.history.tuning_seeds
        profiles = (profile for profile in self.study.profiles if profile.seed in seeds)
        return {p.id: p.seed for p in profiles if self.states[p.id].status != "not_needed"}

    @cached_property
    def unconfirmed(self) -> frozenset[str]:
        """The profiles whose results may have been picked from several, or do not repeat."""
        doubted = self.history.doubted.union(self.reruns, self.redrawn, self.tuned_on)
        planned = doubted.intersection(self.states)
        return frozenset(item for item in planned if self.states[item].status != "not_needed")

    @cached_property
    def exploratory_tasks(self) -> set[str]:
        """The tasks with an unconfirmed profile, or whose thresholds were lost with study.json."""
        rebuilt = (
            item for each in self.amendments if each.kind == "rebuilt" for item in each.profiles
        )
        return {item.split("/")[1] for item in self.unconfirmed.union(rebuilt)}

    @property
    def unconfirmed_sentences(self) -> list[str]:
        doubted = sorted({arm_of(item) for item in self.history.doubted if item in self.states})
        causes = {
            "A result was deleted, and the same outcome did not come back, for": self.reruns,
            "No recorded change explains why `reproduce` gave another outcome for": doubted,
            "A run failed on its own numbers, and a retry with the same settings and code drew "
            "others, which hides how often that happens, for": self.redrawn,
            "Earlier tuning in this folder may have flattered the profiles on seeds": sorted(
                self.tuned_on.values()
            ),
        }
        return [
            f"{cause} {listed(items)}. Their results are exploratory."
            for cause, items in causes.items()
            if items
        ]

    def is_exploratory(self, contrast: Contrast, *, of_mean: bool = False) -> bool:
        """Whether the statement on wins, or on the mean, is amended or on unconfirmed profiles."""
        arms = ("/".join((contrast.task, *arm)) for arm in (contrast.arm, contrast.against))
        compared = (f"full/{arm}/seed_{seed}" for arm in arms for seed in contrast.seeds)
        has_unconfirmed = bool(self.unconfirmed) and not self.unconfirmed.isdisjoint(compared)
        return has_unconfirmed or self.history.is_exploratory(contrast, of_mean=of_mean)


def read_folder(folder: Path) -> StudyFolder:
    """All that is known of a study, from its folder alone. Takes no lock and writes nothing."""
    paths = StudyPaths(Path(folder))
    study, history = read_study(paths)
    ledger = read_ledger(paths)
    results = Results(paths, study, history)
    found = {item: result for item in results.planned if (result := results.read(item))}
    set_apart = results.set_apart(found, ledger)
    found = {item: result for item, result in found.items() if item not in set_apart}
    states = {item: read_state(paths, ledger, item, found.get(item)) for item in results.planned}
    for item, why in set_apart.items():
        if states[item].status == "pending":
            states[item] = replace(states[item], reason=f"Its result differs from others in {why}.")
    profiles = (item for item in found if item.startswith("full/"))
    reruns = tuple(i for i in profiles if i in history.reruns or ran_again(i, found[i], ledger))
    controller = describe_holder(paths) if is_locked(paths.lock) else None
    return StudyFolder(paths.root, study, history, states, controller, set_apart, reruns)
