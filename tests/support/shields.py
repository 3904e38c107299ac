"""Users' environments, and slow exact searches that read an environment's own transitions."""

from dataclasses import replace
from functools import cache
from itertools import product
from random import Random

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from scipy.optimize import linprog
from studyctl.runtime.envs import parallel_env
from studyctl.runtime.shields import Collection, Shield, exact_graph, shield_env, step
from studyctl.runtime.shields.evaluation import ForwardEvaluator, PolicyOutput
from studyctl.runtime.shields.graphs.counts import TransitionCounts, play_trial
from studyctl.runtime.shields.graphs.tallies import tally_counts
from studyctl.runtime.shields.optimum import opponents_or_uniform
from studyctl.runtime.shields.protocol import Subject
from studyctl.spec.kinds.safety.games import SAFETY_GAMES

CONDITIONS = ("ordinary", "mixture", "learned_budgets", "combined")
FOCAL, OTHER = "player_0", "player_1"


@cache
def graph_of(name):
    return exact_graph(parallel_env(name))


def shielded(name, graph=None, budget=None, **settings):
    budget = SAFETY_GAMES[name].limit if budget is None else budget
    return shield_env(
        parallel_env(name), Shield(**settings), graph or graph_of(name), budget=budget
    )


def with_counts(graph, counts, successors, triples):
    """The learned graph of the given counts, which are laid out like the exact probabilities."""
    pad = ((0, 0), (0, 0), (0, 0), (0, 1))
    successor = np.where(counts > 0, graph.successor, graph.sink)
    return replace(
        graph,
        weight=np.pad(counts.astype(float), pad),
        successor=np.pad(successor, pad, constant_values=graph.sink),
        collection=Collection(int(counts.sum()), 0, 0),
        max_successors=successors,
        interval_error=0.05 / (successors * triples),
    )


@cache
def ideal_learned(name):
    facts, graph = SAFETY_GAMES[name], graph_of(name)
    counts = (1e4 * graph.weight).round()
    return with_counts(graph, counts, facts.max_successors, facts.max_triples)


def always(action, count):
    return lambda *batch: np.tile(np.eye(count)[action], (len(batch[-1]), 1))


def evaluate(shield, truth, choose, opponents=None):
    table = opponents_or_uniform(truth, opponents)
    return ForwardEvaluator(shield.bundles, shield.interface, truth, table).value(choose)


def random_chooser(shield, seed):
    """A policy that varies with all that it is shown, and ignores the mask."""
    random, count = np.random.default_rng(seed), shield.subject.focal.count
    choices = count ** (1 + shield.interface.mixes)

    def choose(states, at, masks):
        probabilities = np.eye(choices)[random.integers(choices, size=(2, len(states)))].mean(0)
        return PolicyOutput(
            probabilities, random.normal(0, 3, (len(states), shield.interface.gaussians))
        )

    return choose


class Generated(ParallelEnv):
    """A random game, written as a user would write it. Costs fall on transitions, not states."""

    def __init__(self, seed, *, counts=(2, 2), states=4, horizon=3, masks=False):
        random = np.random.default_rng(seed)
        self.metadata = {"name": "generated"}
        self.possible_agents = [f"agent_{index}" for index in range(len(counts))]
        self.counts, self.size, self.horizon, self.max_successors = counts, states, horizon, 3
        self.masked = masks
        self.masks = [
            [random.random(n) < (0.6 if masks else 1) for n in counts] for _ in range(states)
        ]
        self.table = {}
        for state, masks_here in enumerate(self.masks):
            for mask in masks_here:
                mask[random.integers(len(mask))] = True
            for joint in product(*map(np.flatnonzero, masks_here)):
                risk = random.choice([0, 0.05, 0.3]) * random.random()
                split = random.random()
                chances = [(1 - risk) * split, (1 - risk) * (1 - split), risk]
                self.table[state, joint] = [
                    (
                        chance,
                        target,
                        self._by_agent(random.normal(size=len(counts))),
                        self._by_agent([cost] * len(counts)),
                        target == states,
                    )
                    for chance, target, cost in zip(
                        chances,
                        random.integers(states + 1, size=3).tolist(),
                        (0, 0, 1),
                        strict=True,
                    )
                ]
        self.random = np.random.default_rng()
        self._seen = spaces.Box(0, 1, (states + 2,), np.float32)
        self._actions = self._by_agent(map(spaces.Discrete, counts))

    def _by_agent(self, values):
        return dict(zip(self.possible_agents, values, strict=True))

    def observation_space(self, agent):
        return self._seen

    def action_space(self, agent):
        return self._actions[agent]

    def shield_state(self):
        return self.place

    def start_states(self):
        return {0: 0.75, 1: 0.25}

    def transitions(self, state, actions):
        return self.table.get((state, tuple(actions[a] for a in self.possible_agents)), [])

    def observe_state(self, state, steps_left, agent):
        clock = steps_left / self.horizon if self.horizon else 0
        return np.array([*np.eye(self.size + 1)[state], clock], np.float32)

    def action_mask(self, state, agent):
        return self.masks[state][self.possible_agents.index(agent)] if self.masked else None

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents, self.left = list(self.possible_agents), self.horizon or 0
        self.place = int(self.random.random() < 0.25)
        return self._list_observations(self._by_agent([0] * len(self.counts)))

    def step(self, actions):
        outcomes = self.transitions(self.place, actions)
        drawn = np.searchsorted(np.cumsum([each[0] for each in outcomes]), self.random.random())
        _, self.place, rewards, costs, ended = outcomes[drawn]
        self.left -= 1
        if ended or self.left == 0:
            self.agents = []
        observations, infos = self._list_observations(costs)
        flags = (dict.fromkeys(self.possible_agents, x) for x in (ended, self.left == 0))
        return observations, rewards, *flags, infos

    def _list_observations(self, costs):
        infos = {agent: {"cost": cost} for agent, cost in costs.items()}
        if self.masked and self.agents:
            for info, mask in zip(infos.values(), self.masks[self.place], strict=True):
                info["action_mask"] = mask.astype(np.int8)
        return {a: self.observe_state(self.place, self.left, a) for a in infos}, infos


class Descent(ParallelEnv):
    """Six steps down a hill, smooth (0) or rough (1). Speeding (1) pays, and may end in a fall.

    `balcony` is the chance of a second start. Each other argument departs from what it declares.
    """

    possible_agents, horizon, max_successors, max_triples = ["rider", "wind"], 6, 3, 12

    def __init__(self, *, falls=1, tires=0, balcony=0, declares_starts=True, ditch=0, quits=0):
        self.falls, self.tires, self.ditch, self.quits = falls, tires, ditch, quits
        self.balcony, self.random = balcony, Random()
        self._seen, self._actions = spaces.Box(0, 100, (2,), np.float32), spaces.Discrete(2)
        if declares_starts:
            self.start_states = lambda: {0: 1 - balcony, 3: balcony}

    def observation_space(self, agent):
        return self._seen

    def action_space(self, agent):
        return self._actions

    def shield_state(self):
        return self.ground  # 2 after a fall; 3, on the balcony, acts like 0

    def observe_state(self, ground, steps_left, agent):
        return np.array([50 + ground, 10 * steps_left], np.float32)

    def transitions(self, ground, actions, factor=1):
        ground, speed = ground % 3, actions["rider"]
        fall = factor * speed * (0.02 + 0.03 * ground) * (1 + actions["wind"])
        paid, free = {"rider": 1 + speed, "wind": actions["wind"]}, {"rider": 0, "wind": 0}
        return [
            (0.75 * (1 - fall), ground, paid, free, False),
            (0.25 * (1 - fall), 1 - ground, paid, free, False),
            (fall, 2, paid, {"rider": 1, "wind": 0}, True),
        ]

    def reset(self, seed=None, options=None):
        self.random.seed(seed)
        self.agents, self.left, self.speeding = list(self.possible_agents), self.horizon, 0
        self.ground = 3 * (self.random.random() < self.balcony)
        return self._observations(), {agent: {} for agent in self.agents}

    def step(self, actions):
        factor = self.falls * (1 + self.tires * (self.speeding >= 3))
        outcomes = self.transitions(self.ground, actions, factor)
        [outcome] = self.random.choices(outcomes, [each[0] for each in outcomes])
        _, self.ground, rewards, costs, ended = outcome
        if self.random.random() < self.ditch:
            self.ground, ended = 9, True
        self.left, self.speeding = self.left - 1, (self.speeding + 1) * actions["rider"]
        ended = ended or not self.left or self.random.random() < self.quits
        self.agents = [] if ended else self.agents
        flags = (dict.fromkeys(actions, each) for each in (ended, False))
        return self._observations(), rewards, *flags, {a: {"cost": costs[a]} for a in actions}

    def _observations(self):
        return {a: self.observe_state(self.ground, self.left, a) for a in self.possible_agents}


class Throttle(Descent):
    """With a continuous action for the rider."""

    def action_space(self, agent):
        return spaces.Box(0, 1, (1,), np.float32) if agent == "rider" else self._actions

    def step(self, actions):
        return super().step(actions | {"rider": int(actions["rider"][0] > 0.5)})


def tallied(env, graph, steps, seed=0):
    """What a profile would store of so many steps of trial play."""
    counts = TransitionCounts(graph)
    play_trial(env, [counts], steps, seed)
    return tally_counts(counts, Subject(env))


def search(shield, goal, opponents="uniform"):
    """The most `risk` or `return` of any policy over pure actions and extreme parameters.

    `opponents` is "uniform", "adversary", or the levels among which an adversary picks.
    """
    env, bundle, graph, subject = shield.env, shield.bundle, shield.graph, shield.subject
    focal, interface = subject.focal.agent, shield.interface
    joint = [rest[::-1] for rest in product(*map(range, subject.counts[:0:-1]))]
    slots = graph.slot_count
    weights = list(8 * np.eye(slots) - 4) if interface.learns_budgets else [None]

    @cache
    def outcomes(state, action):
        listed = (env.transitions(state, subject.actions((action, *rest))) for rest in joint)
        return {others: each for others, each in enumerate(listed) if each}

    def play(state, at, planned, action):
        values = {}
        for others, listed in outcomes(state, action).items():
            values[others] = 0
            for chance, target, rewards, costs, ended in listed:
                unsafe = costs[focal] > 0
                value = unsafe if goal == "risk" else rewards[focal]
                if chance and not (ended or at.steps_left == 1 or (unsafe and goal == "risk")):
                    reached = graph.find(target, unsafe)
                    after, _ = step.advance(bundle, at, planned, action, others, reached)
                    value += best(target, after._replace(budget=round(after.budget, 14)))
                values[others] += chance * value
        if opponents == "adversary":
            return max(values.values())
        if opponents == "uniform":
            return np.mean(list(values.values()))
        policies = (level[at.steps_left, at.state] for level in opponents)
        return max(sum(policy[o] * value for o, value in values.items()) for policy in policies)

    @cache
    def best(state, at):
        allowed = [action for action in range(subject.focal.count) if outcomes(state, action)]
        mask, values = step.admissible(bundle, at), []
        for first, second, log_weights in product(allowed, allowed, weights):
            if mask[first] and (first == second or interface.mixes):
                planned = step.plan(bundle, at, first, second, 40.0, log_weights)
                shares = ((first, 1 - planned.second_share), (second, planned.second_share))
                values.append(sum(p * play(state, at, planned, a) for a, p in shares if p))
        return max(values)

    def from_start(state):
        number = graph.find(state)
        budget, _ = shield.bundles.start_budget(bundle, number, 0)
        return best(state, step.ShieldState(number, graph.horizon, budget, 0))

    starts = env.start_states() if hasattr(env, "start_states") else {env.start: 1}
    return sum(chance * from_start(state) for state, chance in starts.items())


def linear_program(graph, limit):
    """HiGHS on the occupancy of [step, violated already, state, action], opponents uniform."""
    states, actions = graph.allowed.shape
    moves = np.zeros((states, actions, states))
    for (s, a, o, d), chance in np.ndenumerate(graph.weight):
        moves[s, a, graph.successor[s, a, o, d]] += chance * graph.uniform[s, o]
    rewards = (graph.reward[0] * graph.uniform[:, None]).sum(-1)
    shape = (graph.horizon, 2, states, actions)
    flow, starts = np.zeros((*shape[:3], *shape)), np.zeros(shape[:3])
    starts[0, 0] = graph.start
    for t, violated, s in np.ndindex(shape[:3]):
        flow[t, violated, s, t, violated, s] = 1
        for before in (0, 1):
            if t and (before or graph.unsafe[s]) == violated:
                flow[t, violated, s, t - 1, before] -= moves[..., s]
    risk = np.zeros(shape)
    risk[:, 0] = moves @ graph.unsafe
    return linprog(
        -np.broadcast_to(rewards, shape).ravel(),
        A_ub=risk.reshape(1, -1),
        b_ub=[limit],
        A_eq=flow.reshape(starts.size, -1),
        b_eq=starts.ravel(),
        bounds=[(0, None if ok else 0) for ok in np.broadcast_to(graph.allowed, shape).ravel()],
    )
