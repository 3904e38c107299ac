"""The profile under verification: its policies, and how a deviation is tried against them."""

from collections.abc import Iterable, Sequence
from time import process_time
from typing import Any

import numpy as np

from ...spec.errors import InputError
from ..learners import Agent
from ..saved import SavedProfile
from ..training.collector import Collector
from ..training.evaluation import evaluate


class Subject:
    def __init__(self, saved: SavedProfile, collector: Collector, checkpoint: str) -> None:
        """`checkpoint` is the digest that its findings carry."""
        self.saved, self.collector, self.team = saved, collector, collector.team
        self.checkpoint = checkpoint
        self.policies = self.policies_of(saved)
        self._clock = process_time()

    def policies_of(self, saved: SavedProfile) -> list[Any]:
        """The source may have changed, and a monitor's numbering is part of a policy's input."""
        for agent in (agent for agent in self.team if agent.monitor.shown):
            if saved.bundle["monitors"].get(agent.name) != agent.monitor.to_record():
                raise InputError(
                    f"{agent.name}'s formula no longer compiles to the monitor in its checkpoint."
                )
        return saved.policies_for(self.team)

    def successes(self, policies: Sequence[Any], seed: int, episodes: int) -> np.ndarray:
        return evaluate(self.collector, policies, seed, episodes, totals=False).success

    def trial(
        self, agent: Agent, kept: np.ndarray, policies: Sequence[Any], seed: int
    ) -> dict[str, Any]:
        """The fields of a `Trial` of these policies. `kept` is the profile's `successes`."""
        # An episode's randomness depends on the seed and its number alone, which pairs the two.
        deviated = self.successes(policies, seed, len(kept))
        before, after = kept[:, agent.index], deviated[:, agent.index]
        return self.stamp(agent.name) | {
            "episodes": len(kept),
            "successes": self.by_agent(kept.sum(0).tolist()),
            "gained": int((after & ~before).sum()),
            "lost": int((before & ~after).sum()),
            "seed": seed,
        }

    def stamp(self, agent: str) -> dict[str, Any]:
        """The fields of every `Finding`, with the time since the last."""
        before, self._clock = self._clock, process_time()
        seconds = round(self._clock - before, 3)
        return {"checkpoint": self.checkpoint, "agent": agent, "seconds": seconds}

    def by_agent(self, values: Iterable[Any]) -> dict[str, Any]:
        return {agent.name: value for agent, value in zip(self.team, values, strict=True)}
