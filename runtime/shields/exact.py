"""The exact graph: every state that the environment's transitions reach within the horizon."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from ...spec.errors import InputError
from ...spec.kinds.safety.shield import Shield
from ...spec.settings import Horizon
from ..envs.python.calls import call_reset
from ..heartbeat import beat
from ..seeding import seed_globals, seeded_globals
from .draft import Draft
from .graph import Graph
from .protocol import Subject, combine, finite

_START_TRIALS = 16
_ROUNDING = 1e-6  # admits probabilities that were computed in float32


@seeded_globals()
def exact_graph(
    env: ParallelEnv,
    focal: Any = None,
    *,
    max_states: int = Shield().max_states,
    horizon: Horizon = None,
) -> Graph:
    """The focal agent is the first by default. This resets `env`."""
    explorer = _Explorer(Subject(env, focal, horizon), max_states)
    expanded = depth = 0
    while expanded < len(explorer.nodes) and depth != explorer.horizon:
        frontier = range(expanded, len(explorer.nodes))
        expanded, depth = frontier.stop, depth + 1
        for state in frontier:
            if not explorer.terminal[state]:
                explorer.expand(state)
    explorer.terminal |= dict.fromkeys(range(expanded, len(explorer.nodes)), True)
    return explorer.finish(sink_column=False)


class _Explorer(Draft):
    def __init__(self, subject: Subject, max_states: int) -> None:
        self.transitions = subject.method("transitions")
        super().__init__(subject, max_states)
        self.agents = [player.agent for player in subject.players]
        focal, *others = map(range, subject.counts)
        self.joint = [
            subject.actions((action, *rest[::-1]))
            for action, *rest in product(focal, *others[::-1])
        ]
        for state, probability in self._starts().items():
            if probability > 0:
                self.start[self.number(state)] = probability
        self.terminal |= dict.fromkeys(self.start, False)

    def expand(self, state: int) -> None:
        beat()
        playable = np.zeros(self.joint_actions, bool)
        rewards = self.rewards[state] = np.zeros((self.joint_actions, len(self.agents)))
        for joint, actions in enumerate(self.joint):
            if outcomes := list(self.transitions(self.nodes[state][0], actions) or ()):
                try:
                    successors, rewards[joint] = self._merge(outcomes)
                except InputError as error:
                    raise type(error)(f"From {self.describe(state)}, {actions}: {error}") from None
                self.add(state * self.joint_actions + joint, successors)
                playable[joint] = True
        if not playable.all():
            self.masks[state] = self._mask(state, playable)

    def _merge(self, outcomes: list[Any]) -> tuple[dict[int, float], list[float]]:
        """One triple's probability of each successor, and its mean rewards."""
        try:
            chances = [chance for chance, _, _, _, _ in outcomes]
            total = float(sum(chances))
        except (TypeError, ValueError):
            raise InputError(
                "transitions must list (probability, state, rewards, costs, terminated), "
                f"not {outcomes!r:.200}."
            ) from None
        if not abs(total - 1) <= _ROUNDING or min(chances) < 0:
            raise InputError(
                f"the probabilities {chances!r:.200} must be non-negative and sum to 1."
            )
        successors: dict[int, float] = {}
        means = [0.0] * len(self.agents)
        for chance, state, rewards, cost, ended in outcomes:
            if share := float(chance) / total:
                target = self.number(state, finite(cost, self.agents[0], "costs") > 0)
                self.mark(target, bool(ended))
                successors[target] = successors.get(target, 0.0) + share
                for index, agent in enumerate(self.agents):
                    means[index] += share * finite(rewards, agent, "rewards")
        return successors, means

    def _mask(self, state: int, playable: np.ndarray) -> np.ndarray:
        # In this order the first opponent's action runs fastest and the focal agent's slowest.
        counts = (*self.subject.counts[1:], self.subject.counts[0])
        table = playable.reshape(counts, order="F")
        own = [np.moveaxis(table, i, 0).reshape(n, -1).max(1) for i, n in enumerate(counts)]
        if not playable.any() or (combine(own) != playable).any():
            raise InputError(
                f"In {self.describe(state)}, transitions must list outcomes for every combination "
                "of the agents' allowed actions, and for at least one."
            )
        return playable.reshape(counts[-1], -1)

    def _starts(self) -> Mapping[Any, float]:
        if start_states := self.subject.declared("start_states"):
            starts = start_states()
            if not isinstance(starts, Mapping) or not abs(sum(starts.values()) - 1) <= _ROUNDING:
                raise InputError(
                    "start_states() must map states to probabilities that sum to 1, "
                    f"not {starts!r:.200}."
                )
            return starts
        seen = set()
        for seed in range(_START_TRIALS):
            seed_globals(seed)
            call_reset(self.subject.env, seed)
            seen.add(self.subject.state())
        if len(seen) > 1:
            raise InputError(
                "Episodes start in different states. An exact graph then needs start_states(), "
                "which maps each of them to its probability."
            )
        return dict.fromkeys(seen, 1.0)
