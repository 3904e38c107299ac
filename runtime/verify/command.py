"""One `verify`: the profiles that it covers, submitted as work items to a controller of its own.

Its ledger, lock and attempts lie in DIR/verify/work/. So it can run beside `studyctl run`, and
nothing that happens to it shows in the state of a profile.
"""

import math
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...spec.errors import InputError, suggest
from ...spec.execution import Resources
from ...spec.files import drop_torn_line, read_if_whole, write_json
from ...spec.kinds import KINDS
from ...spec.phrases import joined, one_line, printable
from ...spec.profile import Profile
from ...spec.records import read_study
from ...spec.records.location import base_of
from ...spec.records.paths import StudyPaths
from ...spec.records.results import read_result
from ...spec.records.states import read_failure
from ...spec.records.verification import (
    AdjustedThresholds,
    Checkpoints,
    Failure,
    clear_failure,
    note_responses,
    read_findings,
    read_thresholds,
    read_verification,
    records_folder,
)
from ..control.backend import Backend, catch_up, choose_executor
from ..control.controller import Controller
from ..control.display import Display
from ..control.executors.machine import slots_for, with_jax_device
from ..control.items import WorkItem, matching, work_items
from ..control.ledger import Ledger
from ..control.lock import controller_lock, stop_requests
from ..control.reconciler import Settled
from .request import SIBLINGS, Search, agents_of, has_objectives

_MEMORY_MIB = 4000  # of a local worker


@dataclass(frozen=True)
class VerifyOptions:
    """The options of `studyctl verify`, as docs/verify.md describes them."""

    only: Sequence[str] = ()
    agents: Sequence[str] = ()
    learned: bool = False
    budget: int | None = None
    episodes: int | None = None
    cer: bool = False
    siblings: int | None = None
    thresholds: Sequence[str] = ()  # VALUE or AGENT=VALUE
    reason: str | None = None
    executor: str | None = None
    jobs: int | None = None
    once: bool = False
    base: Path | None = None
    not_needed: Collection[str] = ()  # profiles beyond the seeds at which their arms stopped


class Verify:
    """A study's folder and the options of one `verify`, checked before anything is written."""

    def __init__(self, folder: Path, options: VerifyOptions) -> None:
        self.paths, self._options = StudyPaths(folder.resolve()), options
        self._study, _ = read_study(self.paths)
        self._kind = KINDS[self._study.kind]
        if not self._kind.verifiable:
            able = joined(name for name, kind in KINDS.items() if kind.verifiable)
            raise InputError(
                f"A study of kind {self._study.kind} has nothing to verify. "
                f"`verify` takes {able} studies; `studyctl report` judges this one."
            )
        if options.reason is not None and not options.thresholds:
            raise InputError("--reason explains a --threshold. Give one, or leave it out.")

        chosen = matching(self._study.profiles, options.only).difference(options.not_needed)
        profiles = [profile for profile in self._study.profiles if profile.id in chosen]
        self._agents: dict[str, list[str]] = {}
        for profile in profiles:
            if not self._agents.get(profile.task):
                self._agents[profile.task] = agents_of(self.paths, profile)
        self._search = Search(
            base=(options.base or base_of(self._study, self.paths.root)).resolve(),
            agents=sorted(set(options.agents)),
            learned=options.learned,
            budget=options.budget,
            episodes=options.episodes,
            cer=options.cer,
            siblings=SIBLINGS if options.siblings is None else options.siblings,
            seeds=self._needed_seeds(),
        )
        if any(self._agents.values()):
            self._check_agents("--agent", options.agents)
        if not has_objectives(self._study.profiles[0]):
            profiles = self._in_teams(profiles)
        self.thresholds = list(self._adjusted())
        if options.agents:
            profiles = [p for p in profiles if self._search.deviating(self._agents[p.task])]
        self.trained = [
            p for p in profiles if self.paths.item(p.id).checkpoint(final=True).is_file()
        ]
        self.untrained = len(profiles) - len(self.trained)
        if not self.trained:
            raise InputError(
                f"No {'chosen ' * bool(options.only)}profile in {one_line(str(folder))} has a "
                "final checkpoint. `studyctl run` trains them."
            )
        self._executor = self._choose_executor()
        checkpoints = Checkpoints(self.paths)
        requests = {p.id: self._search.request(checkpoints, p) for p in self.trained}
        self.lacking = {item for item, request in requests.items() if not request.is_empty}
        has_siblings = any(request.siblings.checkpoints for request in requests.values())
        if not (has_siblings or has_objectives(self.trained[0])):
            raise InputError(
                "Cross-play needs two trained seeds of an arm. Add seeds, and `studyctl run` them."
            )
        self.failed: set[str] = set()
        self.unfinished = 0  # the profiles that `start` left waiting or in flight

    def start(self) -> bool:
        """Verify the `lacking` profiles. Returns False if that was interrupted or cancelled."""
        work, execution = self.paths.verification, self._study.manifest.execution
        display, read = Display(work), partial(read_result, work)
        # With nothing to submit, it needs neither Slurm nor a clean worktree.
        name = self._executor if self.lacking else "local"
        backend = Backend(name, execution, work, self._search.base, self.paths.root)
        needs = Resources(memory_mib=max(_MEMORY_MIB, execution.worker_memory_mib or 0))
        if self.lacking and name == "local":
            needs = with_jax_device(needs)
        slots = slots_for(needs, self._options.jobs or execution.jobs, len(self.lacking))
        executor = backend.open(slots, display.say)
        work.root.mkdir(parents=True, exist_ok=True)
        with controller_lock(work), closing(display), closing(executor):
            ledger = Ledger(work)
            on_settled = partial(self._store_ending, ledger)
            for entry in catch_up(ledger, read, execution, self._executor, display.say):
                on_settled(entry)
            # A failure that a single pass has only just collected is for the next to try again.
            self.failed &= self.lacking if self._options.once else set()
            items = self._admit(ledger, self.lacking - self.failed)
            self._store_records()
            blank = replace(backend.blank_job(needs.memory_mib), work="verify")
            controller = Controller(ledger, read, executor, display, items, blank, on_settled)
            with stop_requests(work) as should_stop:
                controller.run(once=self._options.once, should_stop=should_stop)
                self.unfinished = sum(not read(item) for item in self.lacking - self.failed)
                return not should_stop()

    def needed_no_response(self) -> bool:
        """Whether exact answers made every response needless."""
        found = (read_findings(self.paths, profile.id) for profile in self.trained)
        return not self._options.learned and all(findings.exact for findings in found)

    def _needed_seeds(self) -> dict[str, list[int]]:
        """By arm. A sibling need not be among the profiles that --only chooses."""
        seeds: dict[str, list[int]] = {}
        for profile in sorted(self._study.profiles, key=lambda each: each.seed):
            if profile.id not in self._options.not_needed:
                seeds.setdefault(profile.arm_name, []).append(profile.seed)
        return seeds

    def _in_teams(self, profiles: list[Profile]) -> list[Profile]:
        """In a study without objectives, those with several agents, which can be crossed."""
        options = self._options
        only = f"In a study of kind {self._study.kind}, `verify` only measures cross-play"
        unused = {
            "--learned": options.learned,
            "--budget": options.budget,
            "--cer": options.cer,
            "--threshold": options.thresholds,
            "--siblings 0": options.siblings == 0,
        }
        if given := [name for name, value in unused.items() if value]:
            raise InputError(f"{only}. Leave out {joined(given)}.")
        if teams := [profile for profile in profiles if len(self._agents[profile.task]) != 1]:
            return teams
        raise InputError(
            f"{only}, which needs several learning agents. Each chosen task has one; "
            "`studyctl report` compares its seeds."
        )

    def _choose_executor(self) -> str:
        """As `run` does, but locally with --jobs, or where the folder has left its cluster."""
        options = self._options
        is_local = options.jobs or not shutil.which("sbatch")
        asked = options.executor or ("local" if is_local else None)
        return choose_executor(self._study.manifest.execution, asked, options.jobs)

    def _admit(self, ledger: Ledger, wanted: set[str]) -> list[WorkItem]:
        """Work items for these profiles, which forget how an earlier `verify` ended for them."""
        if not wanted:
            return []
        work, search, state = ledger.paths, self._search.to_record(), ledger.state
        if state.live and not self._search.has_options_of(read_if_whole(work.search) or search):
            raise InputError(
                "Jobs of a `verify` with other options are in flight. Repeat that command until "
                "they have ended, or stop them with `studyctl cancel`."
            )
        write_json(work.search, search)
        idle = sorted(wanted - state.in_flight)
        for item in idle:
            work.item(item).result.unlink(missing_ok=True)
        if tried := [item for item in idle if state.current(item)]:
            ledger.record("reopened", items=tried)
        # No item reports its steps, so each counts as one towards the time left.
        items = (item for item in work_items(self._study) if item.id in wanted)
        return [replace(item, steps=1, prerequisites=frozenset()) for item in items]

    def _store_records(self) -> None:
        """Store the thresholds, and mend the journal of responses and outdated failures."""
        drop_torn_line(self.paths.responses)
        for item, found in read_verification(self.paths.root, self._study).profiles.items():
            note_responses(self.paths, item, found.unnoted)
        for threshold in self.thresholds:
            threshold.write(records_folder(self.paths))
        for profile in self.trained:
            if profile.id not in self.lacking:
                clear_failure(records_folder(self.paths, profile.id))

    def _store_ending(self, ledger: Ledger, entry: Settled) -> None:
        """Keep a profile's failure among its findings, where the report looks for it."""
        records = records_folder(self.paths, entry.item)
        if entry.status == "completed":
            clear_failure(records)
        elif entry.status == "failed":
            attempt = ledger.paths.item(entry.item).attempt(
                ledger.state.tries[entry.item][-1].token
            )
            traceback = (read_failure(attempt) or {}).get("traceback", "")
            Failure(reason=printable(entry.reason or ""), traceback=traceback).write(records)
            self.failed.add(entry.item)

    def _check_agents(self, option: str, names: Sequence[str]) -> None:
        known = dict.fromkeys(agent for agents in self._agents.values() for agent in agents)
        for name in names:
            if name not in known:
                fix = one_line(suggest(name, known))
                raise InputError(f"{option}: no chosen task has an agent {name!r}. {fix}")

    def _adjusted(self) -> Iterator[AdjustedThresholds]:
        """One record per task. A named agent's value overrides a bare one."""
        given: dict[str | None, float] = {}
        for agent, value in map(self._threshold, self._options.thresholds):
            if given.setdefault(agent, value) != value:
                raise InputError(
                    f"--threshold gives {one_line(agent or 'every agent')} both {given[agent]:g} "
                    f"and {value:g}. To judge by each, run `verify` once for each."
                )
        bare, stored = given.pop(None, None), read_thresholds(self.paths)
        for task, agents in self._agents.items():
            deviating = self._search.deviating(agents)
            chosen = given if bare is None else dict.fromkeys(deviating, bare) | given
            if values := {agent: chosen[agent] for agent in agents if agent in chosen}:
                earlier = (old.reason for old in stored if (old.task, old.values) == (task, values))
                reason = printable(self._options.reason or "") or next(earlier, None)
                yield AdjustedThresholds(task=task, values=values, reason=reason)

    def _threshold(self, text: str) -> tuple[str | None, float]:
        named, equals, number = text.rpartition("=")
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if not 0 <= value <= 1:
            raise InputError(
                f"--threshold takes VALUE or AGENT=VALUE with a value from 0 to 1, not {text!r}."
            )
        if equals:
            self._check_agents("--threshold", [named])
        return named if equals else None, value
