"""Rollouts on a safety task's compiled path, and the same steps taken on its Python path."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import jax
import numpy as np
from studyctl.runtime.envs import parallel_env
from studyctl.runtime.envs.compiled import CompiledEnv
from studyctl.runtime.keys import root_key
from studyctl.runtime.safety.choice import Collectors
from studyctl.runtime.safety.compiled.float64 import host_words, to_words
from studyctl.runtime.safety.compiled.shield import (
    BundleTables,
    GraphTables,
    Shielded,
    ShieldedEnv,
    ShieldTables,
)
from studyctl.runtime.safety.compiled.tables import Position, TableGame, tabulate
from studyctl.runtime.safety.env import SafetyEnvs
from studyctl.runtime.shields import exact_graph, step
from studyctl.runtime.shields.protocol import Subject
from studyctl.runtime.shields.step import ShieldState
from studyctl.runtime.training.loop import Schedule, Trainer
from studyctl.runtime.trees import choose, pick
from studyctl.spec.kinds.safety.settings import SafetySettings
from support.training import ROOT

TINY = {"hidden": [8], "num_envs": 8, "rollout_steps": 32}


def collector_for(env, make=None, graph=None, **settings):
    """An arm's collector, which counts its steps if the game is listed."""
    settings = SafetySettings(**{"env": env, "training": TINY, **settings})
    collectors = Collectors(SafetyEnvs(settings, make or partial(parallel_env, env)), ROOT)
    if settings.shield.enabled:
        graph = graph or collectors.graph(seed=0)
    collector = collectors.make(graph)
    collector.use_graph(graph)
    if listed := collectors.listing.graph:
        collector.count_steps({"declared": replace(listed)})  # a copy, to test the sampling
    return collector


def rollouts(collector, count, change=lambda policies: policies):
    """Yields the first policies' rollouts, each with the environments' states after its steps."""
    summarise, take_in, states = type(collector).summarise, type(collector).take_in, []
    collector.summarise = lambda rollout, after: (summarise(collector, rollout, after), after)
    collector.take_in = lambda both: (take_in(collector, both[0]), states.append(both[1]))
    trainer = Trainer(collector)
    state, policies = trainer.initial_state(0), trainer.policies
    trainer.policies = lambda learners: change(policies(learners))
    for update in range(1, count + 1):
        state, rollout = trainer.collect(state, Schedule(root_key(0), count, None))
        yield jax.device_get((rollout, states.pop()))
        state = state._replace(update=np.int32(update))
        collector.after_update(partial(trainer.policies, state.learners), update)


def finished(played, name):
    """An episode total, for each episode that ended in these rollouts."""
    return np.concatenate(
        [each.totals[name][each.steps.terminated] for each, _ in played], dtype=float
    )


class PythonTwin:
    """The Python path's environments, made to take the chances that compiled rollouts took."""

    def __init__(self, collector):
        self.collector, self.truth, task = collector, collector.truth, collector.task
        self.shield = task.new_shield(collector.shield and collector.shield.graph)
        count = task.settings.training.num_envs
        self.envs = [task.open(self.shield) for _ in range(count)]
        self.is_running = [False] * count

    def follow(self, rollout, positions, on_step=lambda env, where: None):
        """Asserts that both paths show, allow, pay and cost the same at each step."""
        for where in np.ndindex(positions.state.shape):
            env, at = self.envs[where[1]], jax.tree.map(lambda x, w=where: x[w], rollout[:5])
            seen, decision, result, _, totals = at
            origin, joint = divmod(int(positions.triple[where]), self.truth.weight[0, ..., 0].size)
            if not self.is_running[where[1]]:
                self._reset(env, origin)
            _assert_same(env.observations, seen.observations, masks=True)
            self._script(env, joint, int(positions.state[where]), result, decision)
            real = env.play(np.concatenate(decision.actions))
            self.is_running[where[1]] = not real.terminated
            assert (real.terminated, real.truncated) == (result.terminated, result.truncated)
            _assert_same(real.observations, result.observations, masks=not real.terminated)
            assert real.extras.keys() == totals.keys() - {"return"}
            for name, value in result.extras.items():
                assert np.array_equal(np.float32(real.extras[name]), value), name
            on_step(env, where)
            if real.terminated and self.shield:  # it takes the bundle that is the latest now
                self.is_running[where[1]] = self._reset_early(env)

    def _reset_early(self, env):
        if len(starts := np.flatnonzero(self.truth.start)) == 1:
            self._reset(env, starts[0])
        return len(starts) == 1

    def _reset(self, env, start):
        game = env.env.unwrapped
        game._draw_start = lambda: self.truth.states[start]
        env.reset(0)

    def _script(self, env, joint, reached, result, decision):
        truth, game = self.truth, env.env.unwrapped
        focal, others = divmod(joint, truth.weight.shape[2])
        indices = np.unravel_index(others, truth.action_counts[1:] or [1], order="F")
        played = dict(zip(truth.agents, map(int, (focal, *indices)), strict=False))
        played = {agent: n + int(game.action_space(agent).start) for agent, n in played.items()}
        env.fixed = {agent: lambda *_, a=agent: played[a] for agent in env.fixed}
        if self.shield and self.shield.interface.mixes:  # the coin that picks the second action
            first = decision.actions[self.collector.focal.index][0]
            env.env._random = SimpleNamespace(random=lambda: float(focal == first), seed=id)

        def matches(outcome):
            chance, state, rewards, costs, _ = outcome
            paid = np.float32([[each[agent] for agent in env.ids] for each in (rewards, costs)])
            same = np.array_equal(paid, [result.reward, result.extras["cost"]])
            return chance > 0 and same and state == truth.states[reached]

        def draw(outcomes):
            assert outcomes == type(game).transitions(game, game.shield_state(), played)
            return next(filter(matches, outcomes))

        game._draw = draw


def _assert_same(python, compiled, *, masks):
    for one, other in zip(python, compiled, strict=True):
        vector = getattr(other.vector, "dense", other.vector)
        np.testing.assert_allclose(one.vector, vector, rtol=2e-7, atol=1e-15)
        if masks:
            allowed = (True if each.mask is None else each.mask for each in (one, other))
            assert np.equal(*allowed).all()


def compiled_risk(shield, policy, opponents):
    """A policy's exact risk in the compiled shield, by steering it down every branch.

    `policy` is as for `ForwardEvaluator`, and `opponents` is [steps left, state, others].
    """
    truth = exact_graph(shield.env, horizon=shield.graph.horizon, keeps_outcomes=True)
    tables, interface = tabulate(Subject(shield.env), truth), shield.interface
    held = GraphTables.of(shield.graph, truth), (BundleTables.of(shield.bundle),), np.int32(0)
    data, plan, shares = (tables, ShieldTables(*held)), step.plan, []

    def env_of(data):
        game = CompiledEnv(TableGame(data[0], truth, truth.agents), "game", with_costs=True)
        return ShieldedEnv(game, shield, data[1])

    def noted_plan(*arguments):
        shares.append(to_words((planned := plan(*arguments)).second_share))
        return planned

    def play(data, state, actions, chance, coin):
        env = env_of(data)
        first = env._begin(state.position, state.floor, state.evidence)
        state = choose(state.position.steps_left == truth.horizon, first, state)
        with patch.object(step, "plan", noted_plan):
            after, result = env.step(state, actions, (chance, coin))
        return after, result.terminated, shares.pop(), state, env.observe(state)[0].mask

    program = jax.jit(jax.vmap(play, (None, 0, 0, 0, 0)))

    def run(states, actions, chance, coin):
        size = len(actions)
        given = states, np.float32(actions), *(_words(x, size) for x in (chance, coin))
        rows = np.resize(np.arange(size), (-(-size // 256), 256))
        parts = jax.device_get([program(data, *pick(given, each)) for each in rows])
        return jax.tree.map(lambda *x: np.concatenate(x)[:size], *parts)

    starts = np.flatnonzero(truth.start).astype(np.int32)
    zeros, levels, mass = 0 * starts, len(shield.bundle.levels), truth.start[starts]
    words = host_words(zeros), zeros, host_words(np.zeros((len(starts), levels)))
    states = Shielded(Position(starts, zeros + truth.horizon, zeros), *words, zeros > 0, zeros)
    chances, risk = np.diff(_floats(tables.ends), prepend=0), 0.0
    width = len(truth.agents) + interface.mixes + interface.gaussians
    while len(mass):
        *_, states, masks = run(states, np.zeros((len(mass), width)), 0, 0)
        where, left = states.position.state, states.position.steps_left[0]
        at = ShieldState(held[0].known[where], left, _floats(states.budget), states.floor)
        output = policy(where, at, masks)
        raw = np.broadcast_to(output.mean, (len(mass), interface.gaussians))
        each = mass[:, None, None] * output.probabilities[..., None] * opponents[left, where, None]
        rows, chosen, others, coin = np.nonzero(np.stack([each, each], -1))
        pair = np.divmod(chosen, truth.action_counts[0])[::-1][: 1 + interface.mixes]
        rest = np.unravel_index(others, truth.action_counts[1:] or [1], order="F")
        actions = np.column_stack([*pair, raw[rows], *rest])[:, :width]
        states, mass = pick(states, rows), each[rows, chosen, others]
        coins = coin * (1 - 2**-53)  # the lowest and the highest
        after, _, share, *_ = run(states, actions, 0, coins)
        mass = mass * np.where(coin, 1 - _floats(share), _floats(share))
        branches = mass[:, None] * chances[after.position.triple]
        rows, outcome = np.nonzero(branches)
        triples, mass = after.position.triple[rows], branches[rows, outcome]
        middles = _floats(tables.ends)[triples, outcome] - chances[triples, outcome] / 2
        after, ended, *_ = run(pick(states, rows), actions[rows], middles, coins[rows])
        unsafe = truth.unsafe[after.position.state]
        risk, going = risk + mass[unsafe].sum(), ~unsafe & ~ended
        after = pick(after, going)
        keys = np.column_stack(
            [after.position.state, after.floor, after.budget, _floats(after.evidence)]
        )
        _, firsts, group = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        states, mass = pick(after, firsts), np.bincount(group, mass[going])
    return risk


def _floats(words):
    return np.ascontiguousarray(words).view(np.float64)[..., 0]


def _words(draws, size):
    """The random words from which the compiled path makes these uniform draws."""
    bits = (np.broadcast_to(draws, size) * 2.0**53).astype(np.uint64) << np.uint64(11)
    return np.stack([bits >> np.uint64(32), bits], -1).astype(np.uint32)
