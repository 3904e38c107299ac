"""Cross-play: a profile's team, with one agent at a time taken from another seed of its arm.

Such a team is also that agent's deviation. Where gains are sampled, all teams play the same few
episodes, and the sibling that gains most on them has a trial on fresh ones. Bounds rest on the
trial alone, so choosing among many siblings does not weaken them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...spec.errors import InputError
from ...spec.phrases import printable
from ...spec.records.verification import Borrowed, MixedTeam, Record, Scores, UnusableSibling
from ..heartbeat import beat
from ..keys import Purpose, apart_seed
from ..learners import Agent
from ..saved import SavedProfile
from ..training.evaluation import evaluate
from .request import Request
from .subject import Subject

Solver = Callable[[Sequence[Any]], np.ndarray]  # from policies to each agent's exact satisfaction


class Crossing:
    def __init__(self, subject: Subject, request: Request, solve: Solver | None = None) -> None:
        self._subject, self._solve = subject, solve
        self._request, self._trial_episodes = request.siblings, request.episodes
        self._agents = {agent.name: agent for agent in subject.team}
        samples = solve is None or subject.collector.has_rewards
        self._episodes = request.siblings.episodes if samples else 0

    def findings(self) -> Iterator[Record]:
        """A sibling that cannot be opened is noted and passed over: that fault is its own."""
        teams = []
        for seed, agents in self._request.missing.items():
            if isinstance(theirs := self._open(seed), UnusableSibling):
                yield theirs
                continue
            for name in agents:
                teams.append(self._team(self._agents[name], seed, theirs))
                yield teams[-1]
        for name, seed in self._request.favourites(teams).items():
            if isinstance(theirs := self._open(seed), UnusableSibling):
                yield theirs
            else:
                yield self._trial(self._agents[name], seed, theirs)

    def _open(self, seed: int) -> list[Any] | UnusableSibling:
        own = self._subject.saved
        try:
            sibling = SavedProfile(own.folder.with_name(f"seed_{seed}"), own.base)
            return self._subject.policies_of(sibling)
        except InputError as error:
            return UnusableSibling(sibling=seed, reason=printable(str(error)))

    def _team(self, agent: Agent, seed: int, theirs: list[Any]) -> MixedTeam:
        return MixedTeam(
            own=self._own_scores,
            mixed=self._scores(self._swapped(agent, theirs)),
            exact=self._solve is not None,
            episodes=self._episodes,
            most_siblings=self._request.most,
            **self._subject.stamp(agent.name),
            **self._from(seed),
        )

    def _trial(self, agent: Agent, seed: int, theirs: list[Any]) -> Borrowed:
        subject, episodes = self._subject, self._trial_episodes
        fresh = self._fresh_seed(episodes, agent.index, int(self._request.checkpoints[seed], 16))
        kept = subject.successes(subject.policies, fresh, episodes)
        return Borrowed(
            **subject.trial(agent, kept, self._swapped(agent, theirs), fresh), **self._from(seed)
        )

    @cached_property
    def _own_scores(self) -> Scores:
        return self._scores(self._subject.policies)

    def _scores(self, policies: Sequence[Any]) -> Scores:
        subject, satisfaction, returns = self._subject, None, None
        if self._episodes:
            played = evaluate(subject.collector, policies, self._fresh_seed(), self._episodes)
            if subject.team[0].monitor.shown:
                satisfaction = played.success.mean(0)
            if "return" in played.totals:
                returns = played.totals["return"].mean(0)
        if self._solve:
            satisfaction = self._solve(policies)
        beat()
        satisfaction, returns = (
            {} if each is None else subject.by_agent(each.tolist())
            for each in (satisfaction, returns)
        )
        return Scores(satisfaction=satisfaction, returns=returns)

    def _swapped(self, agent: Agent, theirs: list[Any]) -> list[Any]:
        """A policy carries its own normalisation, so it plays here as it did in its own team."""
        policies = list(self._subject.policies)
        policies[agent.index] = theirs[agent.index]
        return policies

    def _from(self, seed: int) -> dict[str, Any]:
        return {"sibling": seed, "sibling_checkpoint": self._request.checkpoints[seed]}

    def _fresh_seed(self, *counters: int) -> int:
        run_seed, checkpoint = self._subject.saved.bundle["run_seed"], self._subject.checkpoint
        return apart_seed(run_seed, Purpose.VERIFICATION, int(checkpoint, 16), *counters)
