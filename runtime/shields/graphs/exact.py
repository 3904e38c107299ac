"""The exact graph: every state that the environment's transitions reach within the horizon."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from ....spec.errors import InputError
from ....spec.kinds.safety.shield import Shield
from ....spec.settings import Horizon
from ...envs.python.calls import call_reset, finite
from ...envs.transitions import Transitions, checked_starts, search
from ...heartbeat import beat
from ...seeding import seed_globals, seeded_globals
from ..protocol import Subject, hashable, joint_product
from .builder import GraphBuilder, Node
from .graph import Graph, Outcomes

MAX_OUTCOMES = 10_000_000  # that are kept
_START_TRIALS = 500  # a start of probability 0.01 is missed once in 150 times
_BATCH_TRIPLES = 256  # larger batches keep the garbage collector busy


@seeded_globals()
def exact_graph(
    env: ParallelEnv,
    focal: Any = None,
    *,
    max_states: int = Shield().max_states,
    horizon: Horizon = None,
    keeps_outcomes: bool = False,
) -> Graph:
    """The graph of `env.transitions` for the focal agent, by default the first. Resets `env`.

    If it `keeps_outcomes`, every agent needs a cost, and play can be sampled from it unless there
    are over `MAX_OUTCOMES`.
    """
    game = _ListedEnv(Subject(env, focal, horizon), max_states, keeps_outcomes)
    for states, step in search(game, game.index):
        game.record(states, step)
    game.start = {game.index[node]: probability for node, probability in game.starts.items()}
    # A state that is first reached at the horizon ends the episode too.
    game.index.terminal = {state: state not in game.rewards for state in game.index.values()}
    graph = game.finish(sink_column=False)
    _require_distinct_keys(graph)
    return replace(graph, outcomes=game.outcomes(graph)) if game.kept else graph


def _require_distinct_keys(graph: Graph) -> None:
    """States are looked up by their keys, so one that shared another's would be taken for it."""
    assert graph.states is not None
    for number, node in enumerate(zip(graph.keys, graph.unsafe.tolist(), strict=False)):
        if (other := graph.numbers[node]) != number:
            raise InputError(
                f"The states {graph.states[number]!r:.200} and {graph.states[other]!r:.200} "
                "differ, but hold the same values. Give them different ones."
            )


class _ListedEnv(GraphBuilder):
    """A PettingZoo environment's `transitions` as a `ListedGame`, whose states are `Node`s."""

    def __init__(self, subject: Subject, max_states: int, keeps_outcomes: bool) -> None:
        self.kept: list[tuple[np.ndarray, ...]] | None = [] if keeps_outcomes else None
        self.room = MAX_OUTCOMES
        self.outcomes_of = subject.method("transitions")
        super().__init__(subject, max_states)
        self.agents = [player.agent for player in subject.players]
        focal, *others = map(range, subject.counts)
        self.actions = [
            subject.actions((action, *rest[::-1]))
            for action, *rest in product(focal, *others[::-1])
        ]
        self.starts = {(state, False): p for state, p in _start_states(subject).items() if p > 0}
        self.batch_size = max(1, _BATCH_TRIPLES // self.joint_actions)

    def transitions(self, states: list[Node]) -> Transitions:
        """The extras are each triple's total probability, and each possible outcome's payoffs."""
        playable, totals, fields, rewards, all_costs = [], [], [], [], []
        costed = () if self.kept is None else self.agents
        for origin, (node, actions) in enumerate(product(states, self.actions)):
            beat()
            outcomes: list[Any] = [*(self.outcomes_of(node[0], actions) or ())]
            playable.append(bool(outcomes))
            try:
                totals.append(_total(outcomes))
                for chance, state, paid, costs, ended in outcomes:
                    if chance > 0:
                        unsafe = finite(costs, self.agents[0], "costs") > 0
                        target = hashable(state, "The environment"), unsafe
                        fields += origin, chance, target, bool(ended)
                        for agent in self.agents:
                            rewards.append(finite(paid, agent, "rewards"))
                        for agent in costed:
                            all_costs.append(finite(costs, agent, "costs"))
                    elif chance:  # negative or NaN, for the search to judge
                        fields += origin, chance, None, False
            except InputError as error:
                where = self.describe(node, origin % self.joint_actions)
                raise InputError(f"From {where}: {error}") from None
        columns = (np.fromiter(fields[i::4], t) for i, t in enumerate((int, float, object, bool)))
        payoffs = (np.array(each).reshape(-1, len(self.agents)) for each in (rewards, all_costs))
        extras = np.array(totals), *payoffs
        return Transitions(np.array(playable).reshape(len(states), -1), *columns, extras=extras)

    def describe(self, state: Node, joint_action: int) -> str:
        return f"{self.index.describe(state)}, {self.actions[joint_action]}"

    def record(self, states: np.ndarray, step: Transitions) -> None:
        """Adds to the graph a batch that the search has checked and numbered."""
        totals, rewards, costs = step.extras
        weights = step.probability / totals[step.origin]
        row, joint = np.divmod(step.origin, self.joint_actions)
        self.add(states[row] * self.joint_actions + joint, step.target, weights)
        self.room -= len(weights)
        if self.room < 0:
            self.kept = None
        if self.kept is not None:
            payoffs = np.stack([rewards, costs], 1, dtype=np.float32)
            self.kept.append((states[row], joint, step.target, weights, payoffs))
        means = np.zeros((*step.playable.shape, len(self.agents)))
        np.add.at(means, (row, joint), weights[:, None] * rewards)
        for place, state in enumerate(states.tolist()):
            self.rewards[state] = means[place]
            if not step.playable[place].all():
                self.masks[state] = self._mask(state, step.playable[place])

    def outcomes(self, graph: Graph) -> Outcomes:
        """Those that were kept, in the numbering of the finished graph."""
        states, joint, target, *rest = map(np.concatenate, zip(*self.kept or (), strict=True))
        place = np.array([graph.find(*node) for node in self.index.states])
        return Outcomes(place[states] * self.joint_actions + joint, place[target], *rest)

    def _mask(self, state: int, playable: np.ndarray) -> np.ndarray:
        """bool[joint action] as [action, others]. Refuses it unless each agent has its own mask."""
        # In this order the first opponent's action runs fastest and the focal agent's slowest.
        counts = (*self.subject.counts[1:], self.subject.counts[0])
        table = playable.reshape(counts, order="F")
        own = [np.moveaxis(table, i, 0).reshape(n, -1).max(1) for i, n in enumerate(counts)]
        if not playable.any() or (joint_product(own) != playable).any():
            raise InputError(
                f"In {self.name(state)}, transitions must list outcomes for every "
                "combination of the agents' allowed actions, and for at least one."
            )
        return playable.reshape(counts[-1], -1)


def _total(outcomes: list[Any]) -> float:
    """The sum of the outcomes' probabilities. Refuses outcomes of another form."""
    try:
        return float(sum([chance for chance, _, _, _, _ in outcomes]))
    except (TypeError, ValueError):
        raise InputError(
            "transitions must list (probability, state, rewards, costs, terminated), "
            f"not {outcomes!r:.200}."
        ) from None


def _start_states(subject: Subject) -> Mapping[Any, float]:
    """Each start's probability: as declared, or else the one state that trial resets give."""
    if start_states := subject.declared("start_states"):
        return checked_starts(start_states)
    seen = set()
    for seed in range(_START_TRIALS):
        seed_globals(seed)
        call_reset(subject.env, seed)
        seen.add(subject.state())
    if len(seen) > 1:
        raise InputError(
            "Episodes start in different states. An exact graph then needs start_states(), "
            "which maps each of them to its probability."
        )
    return dict.fromkeys(seen, 1.0)
