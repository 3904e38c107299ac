"""The learned graph: counts from unshielded play, uniform among the allowed actions."""

from collections import Counter, defaultdict
from random import Random
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from ....spec.errors import InputError
from ....spec.kinds.safety.shield import MAX_SUCCESSORS, Shield
from ....spec.settings import Horizon
from ...envs.python.calls import call_reset, call_step, finite
from ...seeding import seeded_globals
from ..protocol import NEEDS_HORIZON, Subject, joint_product
from .builder import GraphBuilder
from .exact import exact_graph
from .graph import Collection, Graph

# In search of a rare start, collection passes over at most so many resets:
_SKIPS_PER_EPISODE, _SKIPS_PER_STEP = 100, 2


def build_graph(
    env: ParallelEnv, settings: Shield, focal: Any = None, seed: int = 0, *, horizon: Horizon = None
) -> Graph:
    """The graph that the settings ask for. A `horizon` of steps or "none" overrides inference."""
    if settings.opponents == "live":  # say that it is missing before any play or exploration
        Subject(env, focal).method("observe_state")
    if settings.graph == "exact":
        return exact_graph(env, focal, max_states=settings.max_states, horizon=horizon)
    return collect_graph(env, settings, focal, seed, horizon=horizon)


def collect_graph(
    env: ParallelEnv, settings: Shield, focal: Any = None, seed: int = 0, *, horizon: Horizon = None
) -> Graph:
    """Play `settings.collect_steps` steps. The graph's `collection` counts their violations."""
    counter = _PlayCounter(Subject(env, focal, horizon), settings, seed)
    steps = episodes = violations = 0
    with seeded_globals(seed):
        while steps < settings.collect_steps:
            start = counter.reset(seek_rare=episodes % 2 == 1, steps_so_far=steps)
            length, violated = counter.play_episode(*start, settings.collect_steps - steps)
            steps, episodes, violations = steps + length, episodes + 1, violations + violated
    return counter.graph(Collection(steps, episodes, violations))


class _PlayCounter(GraphBuilder):
    """Plays at random, and counts where each triple leads."""

    def __init__(self, subject: Subject, settings: Shield, seed: int) -> None:
        super().__init__(subject, settings.max_states)
        if self.horizon is None:
            raise InputError(f"A learned graph {NEEDS_HORIZON}")
        successors = settings.max_successors or subject.count("max_successors", MAX_SUCCESSORS)
        if successors is None:
            raise InputError(
                "A learned graph needs a bound on the successors of one state and joint action. "
                "Set max_successors on the shield or on the environment."
            )
        self.max_successors = successors
        self.max_triples = (
            settings.max_triples
            or subject.count("max_triples", 10**15)
            or settings.max_states * self.joint_actions
        )
        self.error = settings.graph_delta / (self.max_successors * self.max_triples)
        self.random = Random(f"collection {seed}")
        self.counts: defaultdict[int, Counter[int]] = defaultdict(Counter)
        self.choices: dict[int, tuple[list[Any], list[list[int]]]] = {}
        self.played: Counter[int] = Counter()  # episodes, by their start
        self.most = self.fewest = self.episodes = self.skipped = 0  # the first two are of `played`

    def reset(self, *, seek_rare: bool, steps_so_far: int) -> tuple[int, Any, Any]:
        """The start of the next episode, with its observations and infos.

        A start is rare if it has at most half the episodes of the commonest. Its intervals would
        be too wide to certify it. Passing over other starts is sound, since the intervals hold
        however the triples are chosen.
        """
        skips = 0
        if seek_rare and 2 * self.fewest <= self.most:
            skips = min(_SKIPS_PER_EPISODE, _SKIPS_PER_STEP * steps_so_far - self.skipped)
        while True:
            observations, infos = call_reset(self.subject.env, self.random.getrandbits(31))
            state = self.index[self.subject.state(), False]
            self.start[state] = self.start.get(state, 0) + 1
            if not skips or 2 * self.played[state] <= self.most:
                break
            skips, self.skipped = skips - 1, self.skipped + 1
        self.index.mark(state, terminal=False)
        self.played[state] += 1
        self.most, self.episodes = max(self.most, self.played[state]), self.episodes + 1
        if self.episodes % len(self.played) == 0:  # seldom, if there are many starts
            self.fewest = min(self.played.values())
        return state, observations, infos

    def play_episode(
        self, state: int, observations: Any, infos: Any, most_steps: int
    ) -> tuple[int, bool]:
        """Plays and counts one episode. Returns its length, and whether it had a violation."""
        subject, env, length, violated = self.subject, self.subject.env, 0, False
        while True:
            indices = list(map(self.random.choice, self._choices(state, observations, infos)))
            actions = subject.actions(indices)
            joint = subject.joint_index(actions)
            observations, rewards, terminations, truncations, infos = call_step(env, actions)
            unsafe = subject.violated(infos)
            reached = self.index[subject.state(), unsafe]
            self.check_size(len(self.index))
            self._count(state, joint, reached, rewards)
            state, length, violated = reached, length + 1, violated or unsafe
            terminated = any(terminations.values())
            ended = terminated or any(truncations.values()) or not env.agents
            # An end at the horizon says nothing about the state.
            if length != self.horizon and (terminated or not ended):
                self.index.mark(state, terminated)
            if ended or length in (self.horizon, most_steps):
                return length, violated

    def graph(self, collection: Collection) -> Graph:
        rows = ((triple, *pair) for triple, seen in self.counts.items() for pair in seen.items())
        self.add(*np.fromiter(rows, (int, 3)).T)
        for triple, successors in self.counts.items():
            state, joint = divmod(triple, self.joint_actions)
            self.rewards[state][joint] /= successors.total()
        return self.finish(
            sink_column=True,
            collection=collection,
            max_successors=self.max_successors,
            interval_error=self.error,
        )

    def _count(self, state: int, joint: int, reached: int, rewards: Any) -> None:
        successors = self.counts[state * self.joint_actions + joint]
        successors[reached] += 1
        sums = self.rewards[state]
        for index, player in enumerate(self.subject.players):
            sums[joint, index] += finite(rewards, player.agent, "rewards")
        if len(successors) > self.max_successors:
            raise InputError(
                f"One joint action led from {self.name(state)} to {len(successors)} different "
                f"states, but max_successors is {self.max_successors}. Raise it."
            )
        if len(self.counts) > self.max_triples:
            raise InputError(
                f"More than max_triples = {self.max_triples:,} combinations of a state and a "
                "joint action were played. Raise it."
            )

    def _choices(self, state: int, observations: Any, infos: Any) -> list[list[int]]:
        """Each agent's allowed actions, which must depend on the state alone."""
        players, masks = self.subject.players, self.subject.masks(observations, infos)
        signature = [None if mask is None else mask.tobytes() for mask in masks]
        if state not in self.choices:
            own, *others = allowed = [p.allowed(m) for p, m in zip(players, masks, strict=True)]
            self.choices[state] = signature, [np.flatnonzero(each).tolist() for each in allowed]
            self.masks[state] = np.outer(own, joint_product(others))
            self.rewards[state] = np.zeros((self.joint_actions, len(players)))
        if self.choices[state][0] != signature:
            raise InputError(
                f"The action masks in {self.name(state)} differ from visit to visit. "
                "The state must hold all that decides this."
            )
        return self.choices[state][1]
