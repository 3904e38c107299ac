"""One `verify`: which profiles it covers, what they still lack, and the running of that."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...spec.errors import InputError, suggest
from ...spec.execution import Resources, seconds
from ...spec.files import drop_torn_line
from ...spec.kinds import KINDS
from ...spec.phrases import listed, one_line, printable
from ...spec.profile import Profile
from ...spec.records import read_study
from ...spec.records.fingerprints import isolation_key
from ...spec.records.location import base_of
from ...spec.records.paths import StudyPaths
from ...spec.records.verification import (
    AdjustedThresholds,
    Failure,
    clear_failure,
    note_responses,
    read_findings,
    read_thresholds,
    read_verification,
    records_folder,
)
from ..control.executors.machine import WorkerSlots, default_jobs
from ..control.items import matching
from .pool import run_jobs
from .request import Request
from .worker import Job

_BUDGET_SHARE = 0.25  # of a profile's training steps, for each response
_NEEDS = Resources(memory_mib=4000)


@dataclass(frozen=True)
class VerifyOptions:
    only: Sequence[str] = ()
    agents: Sequence[str] = ()
    learned: bool = False
    budget: int | None = None
    episodes: int | None = None
    cer: bool = False
    thresholds: Sequence[str] = ()  # VALUE or AGENT=VALUE
    reason: str | None = None
    jobs: int | None = None
    base: Path | None = None


class Verify:
    """A study's folder and the options of one `verify`, checked before anything is written."""

    def __init__(self, folder: Path, options: VerifyOptions) -> None:
        self.paths, self._options = StudyPaths(folder.resolve()), options
        self._study, _ = read_study(self.paths)
        self._kind = KINDS[self._study.kind]
        self._base = options.base or base_of(self._study, self.paths.root)
        if not self._kind.verifiable:
            able = listed(name for name, kind in KINDS.items() if kind.verifiable)
            raise InputError(
                f"This is a {self._study.kind} study, which has no equilibrium to verify. "
                f"`verify` takes {able} studies; `studyctl report` judges this one."
            )
        if options.reason is not None and not options.thresholds:
            raise InputError("--reason explains a --threshold. Give one, or leave it out.")

        chosen = matching(self._study.profiles, options.only)
        profiles = [profile for profile in self._study.profiles if profile.id in chosen]
        tasks = dict.fromkeys(profile.task for profile in profiles)
        self._agents = {
            task: [each.agent for each in self._kind.thresholds(self._study.manifest, task)]
            for task in tasks
        }
        self._check_agents("--agent", options.agents)
        self.thresholds = list(self._adjusted())
        profiles = [profile for profile in profiles if self._designated(profile.task)]
        self.trained = [
            p for p in profiles if self.paths.item(p.id).checkpoint(final=True).is_file()
        ]
        self.untrained = len(profiles) - len(self.trained)
        if not self.trained:
            raise InputError(
                f"No {'chosen ' * bool(options.only)}profile in {one_line(str(folder))} has a "
                "final checkpoint. `studyctl run` trains them."
            )
        self._all_jobs = [self._job(profile) for profile in self.trained]
        self.jobs = [job for job in self._all_jobs if not job.request.is_empty]

    def start(self) -> Iterator[tuple[str, Failure | None]]:
        """The id of each profile as it ends, with its failure if it had one."""
        records_folder(self.paths).mkdir(exist_ok=True)
        drop_torn_line(self.paths.responses)
        for item, found in read_verification(self.paths.root, self._study).profiles.items():
            note_responses(self.paths, item, found.unnoted)
        for threshold in self.thresholds:
            threshold.write(records_folder(self.paths))
        for job in self._all_jobs:
            if job.request.is_empty:
                clear_failure(job.records)
        slots = WorkerSlots(self._options.jobs or default_jobs(_NEEDS))
        with closing(run_jobs(self.jobs, slots)) as ended:
            for job, failure in ended:
                if failure:
                    failure.write(job.records)
                else:
                    clear_failure(job.records)
                yield job.profile, failure

    def needed_no_response(self) -> bool:
        """Whether exact answers made every response needless."""
        found = (read_findings(self.paths, profile.id) for profile in self.trained)
        return not self._options.learned and all(findings.exact for findings in found)

    def _designated(self, task: str) -> list[str]:
        named = self._options.agents
        return [agent for agent in self._agents[task] if not named or agent in named]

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
            chosen = given if bare is None else dict.fromkeys(self._designated(task), bare) | given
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

    def _job(self, profile: Profile) -> Job:
        options = self._options
        settings: Any = profile.settings  # those of a verifiable kind have `episodes` and `cer`
        budget = options.budget or math.ceil(_BUDGET_SHARE * profile.steps)
        steps = self._kind.round_budget(settings, budget)
        episodes, cer = options.episodes or settings.episodes, options.cer and settings.cer.enabled

        found, agents = read_findings(self.paths, profile.id), self._designated(profile.task)
        same = [f for f in found.learned if (f.steps, f.episodes, f.cer) == (steps, episodes, cer)]
        settled = {f.agent for f in found.exact} | {f.agent for f in same if f.why_not_exact}
        solve = tuple(agent for agent in agents if agent not in settled)
        respond = tuple(agent for agent in agents if all(f.agent != agent for f in same))
        request = Request(solve, respond, options.learned, steps, episodes, cer)
        patience = seconds(self._study.manifest.execution.stall_timeout)
        return Job(
            self.paths,
            self._base,
            self._study.kind,
            profile.id,
            request,
            patience,
            isolation_key(profile),
        )
