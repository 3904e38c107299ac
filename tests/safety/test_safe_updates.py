"""The Lagrangian update, truncation, and the parameterized action, against plain versions."""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy import special, stats
from studyctl.runtime.envs import parallel_env
from studyctl.runtime.envs.wrappers.signals import FirstViolation
from studyctl.runtime.keys import Purpose, derive, initial_key, root_key
from studyctl.runtime.learners import Agent, Trajectory
from studyctl.runtime.learners.lagrangian import LagrangianPPO
from studyctl.runtime.learners.ops.distributions import Augmented, Categoricals
from studyctl.runtime.learners.ops.samples import shuffle
from studyctl.runtime.safety.collector import SafetyCollector
from studyctl.runtime.safety.env import SafetyEnvs
from studyctl.runtime.shields import Shield, build_graph
from studyctl.runtime.training.loop import Schedule, Trainer
from studyctl.spec.kinds.safety.learners import Lagrangian
from studyctl.spec.kinds.safety.settings import SafetySettings
from studyctl.spec.settings import Training
from support import dense_ppo
from support.training import ROOT

pytestmark = pytest.mark.slow

ONE_UPDATE = Schedule(root_key(0), 1, None)


def started(game, graph=None, make=None, **settings):
    settings = SafetySettings(env=game, **{"others": "uniform", **settings})
    task = SafetyEnvs(settings, make or partial(parallel_env, game))
    collector = SafetyCollector(task, graph, ROOT)
    collector.use_graph(graph)
    trainer = Trainer(collector)
    return trainer, trainer.initial_state(0)


def plain_gae(weights, rollout, signal):
    seen, after = rollout.seen.observations[0].vector, rollout.steps.observations[0].vector
    value, next_value = (np.array(dense_ppo.forward(weights, x))[..., 0] for x in (seen, after))
    terminated, truncated = 1 * rollout.steps.terminated, 1 * rollout.steps.truncated
    advantage, later = np.zeros_like(value), 0
    for t in reversed(range(len(value))):
        error = signal[t] + 0.99 * (1 - terminated[t]) * next_value[t] - value[t]
        later = advantage[t] = error + 0.99 * 0.95 * (1 - terminated[t] - truncated[t]) * later
    return advantage.ravel(), value.ravel()


def plain_loss(params, s, training):
    log_pi = jax.nn.log_softmax(dense_ppo.forward(params["actor"], s["x"]))
    ratio = jnp.exp(log_pi[jnp.arange(len(log_pi)), s["action"]] - s["old"])
    total = -jnp.minimum(ratio * s["blend"], ratio.clip(0.8, 1.2) * s["blend"]).mean()
    for name in ("critic", "cost_critic"):
        value, old = dense_ppo.forward(params[name], s["x"])[:, 0], s[f"{name} old"]
        errors = jnp.stack([value, old + (value - old).clip(-0.2, 0.2)]) - s[f"{name} target"]
        total += 0.5 * 0.5 * (errors**2).max(0).mean()
    return total + 0.01 * (jnp.exp(log_pi) * log_pi).sum(-1).mean()


@pytest.mark.parametrize(("dual_lr", "horizon_terminates"), [(0.05, False), (None, True)])
def test_the_lagrangian_update_matches_a_plain_one_across_terminations_and_truncations(
    dual_lr, horizon_terminates
):
    learner = Lagrangian(initial_multiplier=0.7, dual_lr=dual_lr)
    ends = {"horizon": 4, "horizon_terminates": horizon_terminates}
    trainer, state = started("crossing", learner=learner, cost_limit=0.1, **ends)
    team, training = trainer.team, trainer.team[0].training
    params = team.learners[0].networks.initial_weights(initial_key(0, 0))
    _, rollout = trainer.collect(state, ONE_UPDATE)
    steps = rollout.steps
    assert steps.terminated.any() and steps.truncated.any()
    state, _ = trainer.iterate(trainer.initial_state(0), ONE_UPDATE)  # plays that rollout again
    exported = team.export(state.learners, 0)[team[0].name]

    signals = {"critic": steps.reward[..., 0], "cost_critic": steps.extras["cost"][..., 0]}
    episodes = (steps.terminated | steps.truncated).sum()
    excess = signals["cost_critic"].sum() / episodes - 0.1
    price = 0.7 + 0.05 * excess
    if not dual_lr:  # the first excess counts as the largest, of 5 units
        price = 0.7 + 0.05 * 1.7 * 5 * np.sign(excess)
    if horizon_terminates:
        ends = {"terminated": steps.terminated | steps.truncated, "truncated": 0 * steps.truncated}
        rollout = rollout._replace(steps=steps._replace(**ends))
    assert exported["multiplier"] == pytest.approx(price)
    x = rollout.seen.observations[0].vector.reshape(256, -1)
    action = rollout.decisions.actions[0].ravel()
    old = np.array(jax.nn.log_softmax(dense_ppo.forward(params["actor"], x)))[range(256), action]
    samples, advantages = {"x": x, "action": action, "old": old}, []
    for name, signal in signals.items():
        advantage, value = plain_gae(params[name], rollout, signal)
        samples |= {f"{name} old": value, f"{name} target": value + advantage}
        advantages.append(advantage - advantage.mean())
    spread, step_cost = advantages[1].std(), np.sqrt(np.mean(signals["cost_critic"] ** 2))
    assert exported.get("spread", spread) == pytest.approx(spread, rel=1e-4)
    unit = 1 if dual_lr else min(spread, step_cost)
    reward, cost = advantages[0] / advantages[0].std(), advantages[1] / unit
    samples["blend"] = (reward - price * cost) / (1 + price)
    order = shuffle(jax.random.split(derive(root_key(0), Purpose.UPDATE, 0), 1)[0], 256, 4, 4)
    moments = dense_ppo.optimiser(training, training.lr).init(params)
    expected, *_ = dense_ppo.update(
        params, moments, samples, order, training, training.lr, plain_loss
    )
    ours, theirs, start = (ravel_pytree(x)[0] for x in (exported["params"], expected, params))
    assert np.linalg.norm(ours - theirs) < 2e-3 * np.linalg.norm(theirs - start)


@pytest.mark.parametrize(
    ("limit", "step"), [({"cost_limit": 1}, 0.05 * (5 - 1)), ({"limit": 0.4}, 0.05 * (1 - 0.4))]
)
def test_the_dual_waits_for_an_episode_to_end_and_then_counts_its_cost_or_violation(limit, step):
    class Toll(type(parallel_env("push"))):
        def step(self, actions):
            *outcome, infos = super().step(dict.fromkeys(actions, 0))
            return *outcome, {agent: {"cost": 1.0} for agent in infos}

    training = {"num_envs": 1, "rollout_steps": 2, "minibatches": 1}
    settings = {"learner": Lagrangian(dual_lr=0.05), "training": training, **limit}
    trainer, state = started("push", make=Toll, others="learning", **settings)
    _, logs = trainer.advance(state, Schedule(root_key(0), 5, None), 5)
    assert logs.metrics[0]["multiplier"].tolist() == pytest.approx([0, 0, step, step, 2 * step])


def test_only_an_episodes_first_positive_cost_counts_even_across_rollouts():
    def rewritten(state, cost, length):
        given = {"cost": np.float32([cost]).T, "length": np.array([length]).T}
        trajectory = Trajectory(**dict.fromkeys(Trajectory._fields) | given)
        state, seen = FirstViolation(None, None).rewrite(state, trajectory, None)
        return state, seen.cost.ravel().tolist(), seen.episode_cost.ravel().tolist()

    state, *seen = rewritten(np.zeros(1, np.float32), [0, 1e-9, 30, 0, 7], [1, 2, 3, 1, 2])
    assert seen == [[0, 1, 0, 0, 1], [0, 1, 1, 0, 1]]
    assert rewritten(state, [2, 0, 2, 0], [3, 4, 1, 1])[1:] == ([0, 0, 1, 0], [1, 1, 1, 0])


def test_the_augmented_density_is_a_masked_categorical_plus_a_gaussian():
    actions, outputs = Augmented((3, 2), 2), np.random.default_rng(0).normal(size=9)
    restricted = actions.mask_logits(jnp.array(outputs), jnp.array([True, False, True, True, True]))
    first, second = special.softmax(outputs[[0, 2]]), special.softmax(outputs[3:5])
    gaussian = stats.norm(outputs[5:7], np.exp(outputs[7:]))
    expected = np.log(first[1] * second[0]) + gaussian.logpdf([9, -0.5]).sum()
    assert actions.log_prob(restricted, jnp.array([2, 0, 9, -0.5])) == pytest.approx(expected)
    entropy = stats.entropy(first) + stats.entropy(second) + gaussian.entropy().sum()
    assert actions.entropy(restricted) == pytest.approx(entropy)
    draws = np.array(actions.sample(restricted, actions.noise(jax.random.key(0), (5000,))))
    assert np.bincount(draws[:, 0].astype(int)) / 5000 == pytest.approx(
        [first[0], 0, first[1]], abs=0.02
    )
    assert stats.kstest(draws[:, 3], stats.norm(outputs[6], np.exp(outputs[8])).cdf).pvalue > 0.01


def test_the_rollout_holds_the_very_action_that_the_shield_was_given(monkeypatch):
    shield = Shield(enabled=True, condition="combined")
    graph = build_graph(parallel_env("push"), shield)
    trainer, state = started("push", graph, shield=shield, limit=0.25)
    given, step = [], type(trainer.collector.shield).step

    def spy(self, actions):
        given.append(np.concatenate(actions["player_0"]))
        return step(self, actions)

    monkeypatch.setattr(type(trainer.collector.shield), "step", spy)
    _, rollout = trainer.collect(state, ONE_UPDATE)
    assert np.array_equal(rollout.decisions.actions[0].reshape(256, -1), given)
    assert not rollout.seen.observations[0].mask.all()
    assert not rollout.steps.extras["replaced"].any()


@pytest.mark.parametrize(("risk", "climbs"), [(0.007, False), (0.016, True)])
@pytest.mark.parametrize("size", [1, 500])
def test_the_multiplier_turns_near_the_limit_where_violations_are_rare(risk, climbs, size):
    actions = Categoricals((2,))
    agent = Agent("a", 0, 1, actions, actions, Training(), cost_limit=0.01 * size)
    learner = LagrangianPPO(Lagrangian(initial_multiplier=1e6, max_multiplier=1e30), agent)

    def update(scalars, cost):  # one episode a rollout
        trajectory = SimpleNamespace(episode_cost=cost, cost=cost, done=np.ones((1, 1), bool))
        return learner.update_multiplier(scalars, trajectory), scalars["multiplier"]

    costs = size * (np.random.default_rng(0).random((20_000, 1, 1)) < risk).astype(np.float32)
    _, multipliers = jax.lax.scan(update, learner.init(initial_key(0, 0)).scalars, costs)
    assert (multipliers[-1] > 1e6) == climbs
