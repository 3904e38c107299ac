"""Rollouts on a safety task's compiled path, and the same steps taken on its Python path."""

from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
from studyctl.runtime.envs import parallel_env
from studyctl.runtime.keys import root_key
from studyctl.runtime.safety.choice import Collectors
from studyctl.runtime.safety.env import SafetyEnvs
from studyctl.runtime.training.loop import Schedule, Trainer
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
        collector.count_steps({"declared": listed})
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
            seen, decision, step, _, totals = at
            origin, joint = divmod(int(positions.triple[where]), self.truth.weight[0, ..., 0].size)
            if not self.is_running[where[1]]:
                self._reset(env, origin)
            _assert_same(env.observations, seen.observations, masks=True)
            self._script(env, joint, int(positions.state[where]), step, decision)
            real = env.play(np.concatenate(decision.actions))
            self.is_running[where[1]] = not real.terminated
            assert (real.terminated, real.truncated) == (step.terminated, step.truncated)
            _assert_same(real.observations, step.observations, masks=not real.terminated)
            assert real.extras.keys() == totals.keys() - {"return"}
            for name, value in step.extras.items():
                assert np.array_equal(np.float32(real.extras[name]), value), name
            on_step(env, where)
            if real.terminated and self.shield:  # it takes the bundle that is the latest now
                self.is_running[where[1]] = self._reset_early(env, rollout, positions, where)

    def _reset_early(self, env, rollout, positions, where):
        if len(starts := np.flatnonzero(self.truth.start)) == 1:
            self._reset(env, starts[0])
        return len(starts) == 1

    def _reset(self, env, start):
        game = env.env.unwrapped
        game._draw_start = lambda: self.truth.states[start]
        env.reset(0)

    def _script(self, env, joint, reached, step, decision):
        truth, game = self.truth, env.env.unwrapped
        focal, others = divmod(joint, truth.weight.shape[2])
        indices = np.unravel_index(others, truth.action_counts[1:] or [1], order="F")
        played = dict(zip(truth.agents, map(int, (focal, *indices)), strict=False))
        env.fixed = {agent: lambda *_, a=agent: played[a] for agent in env.fixed}
        if self.shield and self.shield.interface.mixes:  # the coin that picks the second action
            first = decision.actions[self.collector.focal.index][0]
            env.env._random = SimpleNamespace(random=lambda: float(focal == first), seed=id)

        def matches(outcome):
            chance, state, rewards, costs, _ = outcome
            paid = np.float32([[each[agent] for agent in env.ids] for each in (rewards, costs)])
            same = np.array_equal(paid, [step.reward, step.extras["cost"]])
            return chance > 0 and same and state == truth.states[reached]

        def draw(outcomes):
            assert outcomes == type(game).transitions(game, game.shield_state(), played)
            return next(filter(matches, outcomes))

        game._draw = draw


def _assert_same(python, compiled, *, masks):
    for one, other in zip(python, compiled, strict=True):
        np.testing.assert_allclose(one.vector, other.vector, rtol=2e-7, atol=1e-15)
        if masks:
            allowed = (True if each.mask is None else each.mask for each in (one, other))
            assert np.equal(*allowed).all()
