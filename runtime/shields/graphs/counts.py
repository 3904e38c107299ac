"""Counts where play really leads, in the numbering of a graph that claims to know."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from math import prod
from random import Random
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper

from ....spec.phrases import quoted
from ...envs.python.calls import call_reset, call_step
from ...seeding import seed_globals, seeded_globals
from ..protocol import Subject
from .graph import Graph

_NAMED = 8  # steps into states that the graph lacks, whose names are kept
_KEEP = 0.9  # the probability that an agent in trial play repeats its action
_UNCAPPED_STEPS = 1000  # of a trial episode where there is no horizon


class TransitionCounts:
    """How often each step was seen, by its code. A reset counts as a step from `start`.

    A code is (triple × (sink + 1) + the state reached) × 2, plus 1 if the episode terminated in a
    state where an exact graph has it go on.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.joint_actions = graph, prod(graph.action_counts)
        self.start = graph.sink + 1
        self.seen: Counter[int] = Counter()
        self.unknown: dict[int, str] = {}  # by code, one state that was counted as the sink

    def add(self, origin: int, joint: int, state: Hashable, unsafe: bool, stopped: bool) -> int:
        """Counts a step, which `stopped` if it terminated before the horizon. Returns its end."""
        graph = self.graph
        reached = graph.find(state, unsafe)
        code = 2 * ((origin * self.joint_actions + joint) * self.start + reached)
        if reached == graph.sink:
            if len(self.unknown) < _NAMED and origin != reached:
                self.unknown.setdefault(code, f"the state {quoted(state)}{' at a cost' * unsafe}")
        elif stopped and graph.is_exact and not graph.terminal[reached]:
            code += 1
        self.seen[code] += 1
        return reached

    @property
    def resets(self) -> int:
        first = 2 * self.start * self.joint_actions * self.start
        return sum(count for code, count in self.seen.items() if code >= first)

    def to_record(self) -> dict[str, Any]:
        """NumPy arrays and builtins."""
        return {
            "codes": np.fromiter(self.seen, np.int64),
            "counts": np.fromiter(self.seen.values(), np.int64),
            "unknown": [[code, name] for code, name in self.unknown.items()],
        }

    def include(self, record: Mapping[str, Any]) -> None:
        """Adds the counts that `to_record` gave for the same graph."""
        codes, counts = record["codes"].tolist(), record["counts"].tolist()
        self.seen.update(dict(zip(codes, counts, strict=True)))
        self.unknown = dict(record["unknown"]) | self.unknown


class CountingEnv(BaseParallelWrapper):
    """Adds each reset and step to some counts, and changes nothing. It goes inside any shield."""

    def __init__(self, env: ParallelEnv, counts: Sequence[TransitionCounts]) -> None:
        """The counts' graphs have the same agents and horizon."""
        super().__init__(env)
        graph = counts[0].graph
        self.subject, self._counts = Subject(env, graph.agents[0]), counts
        self._horizon, self._left, self._states = graph.horizon or 0, 0, [0] * len(counts)

    @property
    def agents(self) -> list[Any]:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.env.agents

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        result = call_reset(self.env, seed, options)
        state, self._left = self._state(), self._horizon
        self._states = [each.add(each.start, 0, state, False, False) for each in self._counts]
        return result

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        subject, states = self.subject, self._states
        joint = subject.joint_index(actions)
        result = call_step(self.env, actions)
        self._left -= 1
        state, unsafe = self._state(), subject.violated(result[4])
        stopped = self._left > 0 and any(result[2].values())
        for place, each in enumerate(self._counts):
            states[place] = each.add(states[place], joint, state, unsafe, stopped)
        return result

    def _state(self) -> Hashable:
        try:
            return self.subject.state()
        except Exception as error:  # which must not fail an unshielded run. A shield raises it
            return f"{type(error).__name__}: {error}"


def play_trial(env: ParallelEnv, counts: Sequence[TransitionCounts], steps: int, seed: int) -> None:
    """Counts unshielded random play in which agents mostly repeat their last action.

    Uniform play, from which a graph is learned, hides what builds up over like actions.
    """
    env, random = CountingEnv(env, counts), Random(f"trial {seed}")
    subject, horizon = env.subject, counts[0].graph.horizon or _UNCAPPED_STEPS
    with seeded_globals():
        while steps:
            seed_globals(episode := random.getrandbits(31))
            observations, infos = env.reset(episode)
            indices = [-1] * len(subject.players)
            for _ in range(min(horizon, steps)):
                for place, mask in enumerate(subject.masks(observations, infos)):
                    allowed, last = subject.players[place].allowed(mask), indices[place]
                    if last < 0 or not allowed[last] or random.random() > _KEEP:
                        indices[place] = int(random.choice(np.flatnonzero(allowed)))
                observations, _, terminated, truncated, infos = env.step(subject.actions(indices))
                steps -= 1
                if any(terminated.values()) or any(truncated.values()) or not env.agents:
                    break
