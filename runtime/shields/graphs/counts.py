"""Counts where play really leads, in the numbering of a graph that claims to know."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import prod
from operator import attrgetter, itemgetter
from random import Random
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper

from ....spec.phrases import quoted
from ...envs.python.calls import call_reset, call_step
from ...seeding import seed_globals, seeded_globals
from ..protocol import Subject
from .builder import Node
from .graph import Graph

_BATCH = 2048
_NAMED = 8  # steps into states that the graph lacks, whose names are kept
_KEEP = 0.9  # the probability that an agent in trial play repeats its action
_UNCAPPED_STEPS = 1000  # of a trial episode where there is no horizon


# The node that a step left (None for a reset), the joint action, the node that it reached, and
# whether it terminated the episode before the horizon.
Step = tuple[Node | None, int, Node, bool]


class TransitionCounts:
    """How often each step was seen, by its code. A reset counts as a step from `start`.

    A code is (triple × (sink + 1) + the state reached) × 2, plus 1 if the episode terminated in a
    state where an exact graph has it go on.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.joint_actions = graph, prod(graph.action_counts)
        self.start = graph.sink + 1
        self.pending: list[Step] = []  # coding them in batches is several times faster
        self._seen: Counter[int] = Counter()
        self._unknown: dict[int, str] = {}  # by code, one state that was counted as the sink

    def flush(self) -> None:
        """Counts the pending steps."""
        graph = self.graph
        for (left, joint, node, stopped), times in Counter(self.pending).items():
            origin, reached = graph.find(*left) if left else self.start, graph.find(*node)
            code = 2 * ((origin * self.joint_actions + joint) * self.start + reached)
            if reached == graph.sink:
                if len(self._unknown) < _NAMED and origin != reached:
                    name = f"the state {quoted(node[0])}{' at a cost' * node[1]}"
                    self._unknown.setdefault(code, name)
            elif stopped and graph.is_exact and not graph.terminal[reached]:
                code += 1
            self._seen[code] += times
        self.pending.clear()

    def add_numbered(
        self, truth: Graph, triples: np.ndarray, reached: np.ndarray, first: np.ndarray
    ) -> None:
        """Counts steps that were drawn from the exact graph `truth`, each array [step].

        An episode's `first` step counts its reset too.
        """
        known = self.graph.numbers_of(truth).astype(np.int64)
        origins, joint = np.divmod(triples, self.joint_actions)
        origins, reached = known[origins], known[reached]
        steps = 2 * ((origins * self.joint_actions + joint) * self.start + reached)
        resets = 2 * (self.start * self.joint_actions * self.start + origins[first > 0])
        codes, counts = np.unique(np.concatenate([steps, resets]), return_counts=True)
        self._seen.update(dict(zip(codes.tolist(), counts.tolist(), strict=True)))

    @property
    def resets(self) -> int:
        record, first = self.to_record(), 2 * self.start * self.joint_actions * self.start
        return int(record["counts"][record["codes"] >= first].sum())

    def to_record(self) -> dict[str, Any]:
        """NumPy arrays and builtins."""
        self.flush()
        codes = sorted(self._seen)  # so that the record does not show when batches were counted
        return {
            "codes": np.array(codes, np.int64),
            "counts": np.array([self._seen[code] for code in codes], np.int64),
            "unknown": [[code, name] for code, name in self._unknown.items()],
        }

    def include(self, record: Mapping[str, Any]) -> None:
        """Adds the counts that `to_record` gave for the same graph."""
        self.flush()
        codes, counts = record["codes"].tolist(), record["counts"].tolist()
        self._seen.update(dict(zip(codes, counts, strict=True)))
        self._unknown = dict(record["unknown"]) | self._unknown


class CountingEnv(BaseParallelWrapper):
    """Adds each reset and step to some counts, and changes nothing. It goes inside any shield.

    It runs at every step of training, so it leaves all checks of form to its caller.
    """

    agents = property(attrgetter("env.agents"))  # pyright: ignore[reportAssignmentType]

    def __init__(self, env: ParallelEnv, counts: Sequence[TransitionCounts]) -> None:
        """The counts' graphs have the same agents and horizon."""
        super().__init__(env)
        graph = counts[0].graph
        self.subject = subject = Subject(env, graph.agents[0])
        self._counts, self._horizon, self._left = counts, graph.horizon or 0, 0
        self._focal, self._state = subject.focal.agent, subject.method("shield_state")
        self._played = itemgetter(*(player.agent for player in subject.players))
        self._joint_of: dict[Any, int] = {}
        self._node: Node | None = None

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        result = call_reset(self.env, seed, options)
        if len(self._counts[0].pending) > _BATCH:
            for each in self._counts:
                each.flush()
        self._node, self._left = None, self._horizon
        self._add(0, False, False)
        return result

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        try:
            joint = self._joint_of[self._played(actions)]
        except KeyError:
            joint = self._joint_of[self._played(actions)] = self.subject.joint_index(actions)
        except TypeError:  # arrays are not hashable
            joint = self.subject.joint_index(actions)
        result = self.env.step(actions)
        self._left -= 1
        try:
            unsafe = bool(result[4][self._focal]["cost"] > 0)
            stopped = self._left > 0 and any(result[2].values())
        except (AttributeError, LookupError, TypeError, ValueError):
            return result
        self._add(joint, unsafe, stopped)
        return result

    def _add(self, joint: int, unsafe: bool, stopped: bool) -> None:
        try:
            hash(state := self._state())
        except Exception as error:  # which must not fail an unshielded run. A shield raises it
            state = f"{type(error).__name__}: {error}"
        left, self._node = self._node, (state, unsafe)
        for each in self._counts:
            each.pending.append((left, joint, self._node, stopped))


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
                actions = subject.actions(indices)
                observations, _, terminated, truncated, infos = call_step(env, actions)
                steps -= 1
                if any(terminated.values()) or any(truncated.values()) or not env.agents:
                    break
