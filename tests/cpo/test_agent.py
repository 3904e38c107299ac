import subprocess
import sys

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from studyctl.runtime.learners.cpo.step import constrained_step
from studyctl.runtime.training.checkpoint import pack, unpack
from studyctl.spec.kinds.safety.learners import Cpo, Icpo, Lagrangian
from support.cpo import Chain, PlainActor, forward, make_agent, random_rollout

both = pytest.mark.parametrize("settings", [Cpo(), Icpo()], ids=["cpo", "icpo"])


def plain_gae(weights, rollout, signal, gamma, lambda_):
    value = forward(weights, rollout.observation.dense)[..., 0]
    following = forward(weights, rollout.final_observation.dense)[..., 0]
    errors = signal + gamma * np.where(rollout.terminated, 0, following) - value
    for t in reversed(range(len(errors) - 1)):
        errors[t] += gamma * lambda_ * np.where(rollout.done[t], 0, errors[t + 1])
    return errors.ravel()


@pytest.mark.parametrize(("limit", "case"), [(5, 3), (0.5, 2), (0.4, 1), (-5, 0)])
def test_an_update_is_the_textbook_one(limit, case):
    settings = Cpo(hidden=(4, 3), cg_steps=100, cost_gae_lambda=0.6)
    agent = make_agent(settings, limit=limit, gamma=0.9, gae_lambda=0.8)
    agent.update(random_rollout(0))  # so that the cost critic is no longer 0
    rollout, weights = random_rollout(1), agent.export()["params"]
    reward = plain_gae(weights["critic"], rollout, rollout.reward, 0.9, 0.8)
    cost = plain_gae(weights["cost_critic"], rollout, rollout.cost, 0.9, 0.6)
    advantages = np.stack([(reward - reward.mean()) / reward.std(), cost - cost.mean()], 1)
    plain = PlainActor(agent.actor, rollout, (3, 2), torch.tensor(advantages).double())
    inverse = (plain.fisher() + 0.1 * torch.eye(len(plain.start))).inverse()

    report = agent.update(rollout)

    found, step = constrained_step(*plain.gradients(), report["constraint"], inverse.mv, 0.01)
    assert report["case"] == found == case
    assert report["step_fraction"] > 0
    taken = agent.actor.parameters - plain.start
    np.testing.assert_allclose(taken, report["step_fraction"] * step, atol=1e-5)
    changes = [report[key] for key in ("kl", "reward_surrogate_change", "cost_surrogate_change")]
    assert changes == pytest.approx(plain.change(taken), abs=1e-6)
    assert report["critic_loss"] == pytest.approx(np.mean(reward**2), rel=1e-5)
    assert report["cost_critic_loss"] == pytest.approx(np.mean(cost**2), rel=1e-5)


def costs_and_ends(cost, ends):
    cost, done = np.array(cost)[:, None], np.array(ends, bool)[:, None]
    return random_rollout(
        0, steps=len(cost), envs=1, cost=cost, terminated=np.zeros_like(done), truncated=done
    )


def test_the_constraint_counts_whole_episodes_only():
    agent = make_agent(Cpo(), limit=1, num_envs=1)

    def after(cost, ends):
        report = agent.update(costs_and_ends(cost, ends))
        return [report[key] for key in ("episodes", "episode_cost", "episode_length", "constraint")]

    assert after([1, 2, 0], [0, 0, 0]) == [0, 0, 0, 0]
    assert after([4, 3, 9], [1, 1, 0]) == [2, 5, 2.5, 1.6]
    assert after([1, 1, 1], [0, 0, 0]) == [0, 5, 2.5, 1.6]
    agent.forget_partial_episodes()
    assert after([0, 0, 7], [0, 1, 0]) == [1, 0, 2, -0.5]


def test_icpo_constrains_the_shaped_cost_and_reports_both():
    agent, rollout = make_agent(Icpo(), limit=1, num_envs=1), costs_and_ends([0, 0, 2], [0, 0, 1])
    for _ in range(5):
        report = agent.update(rollout)
    assert report["episode_cost"] == 2
    assert report["shaped_episode_cost"] == pytest.approx(5, abs=0.05)  # all three steps fail
    assert report["constraint"] == pytest.approx((report["shaped_episode_cost"] - 1) / 3)


def test_without_any_cost_the_step_is_unconstrained():
    report = make_agent(Cpo(), limit=0).update(random_rollout(0, cost=np.zeros((16, 4))))
    assert report["case"] == 4
    assert report["reward_surrogate_change"] > 0


def test_the_actor_stays_when_no_step_lowers_the_cost():
    agent, rollout = make_agent(Cpo(), limit=0, num_envs=1), costs_and_ends([1], [1])
    before = agent.actor_weights()
    assert agent.update(rollout)["step_fraction"] == 0
    np.testing.assert_equal(agent.actor_weights(), before)


@both
def test_reports_have_the_same_finite_entries(settings):
    agent, never = make_agent(settings), np.zeros((16, 4), bool)
    rollouts = [
        random_rollout(0, terminated=never, truncated=never, mask=None),
        random_rollout(1, reward=never, cost=never, states=1),
        random_rollout(2, reward=np.full((16, 4), 1e6), cost=np.full((16, 4), 1e6)),
        random_rollout(3, sizes=(1, 1), mask=np.tile([1, 0, 0, 1, 0], (16, 4, 1))),
    ]
    reports = [agent.update(rollout) for rollout in rollouts]
    assert len({tuple(report) for report in reports}) == 1
    assert all(type(x) is float and np.isfinite(x) for each in reports for x in each.values())
    assert reports[-1]["entropy"] == reports[-1]["kl"] == 0


@both
def test_resuming_is_exact_and_torchs_generator_is_untouched(settings):
    generator = torch.get_rng_state()
    agent, resumed = make_agent(settings), make_agent(settings, seed=1)
    agent.update(random_rollout(0))
    saved = agent.state()
    reports = [agent.update(random_rollout(seed)) for seed in (1, 2)]
    resumed.load_state(unpack(pack(saved)))
    assert [resumed.update(random_rollout(seed)) for seed in (1, 2)] == reports
    assert pack(resumed.state()) == pack(agent.state())
    assert pack(resumed.export()) == pack(agent.export())
    assert torch.equal(torch.get_rng_state(), generator)


def test_first_weights_follow_from_seed_and_index():
    def first(settings, **keys):
        return pack(make_agent(settings, **keys).actor_weights())

    assert first(Cpo()) == first(Icpo())
    assert len({first(Cpo()), first(Cpo(), seed=1), first(Cpo(), index=1)}) == 3


def test_only_icpo_has_a_predictor():
    assert set(make_agent(Cpo()).export()["params"]) == {"actor", "critic", "cost_critic"}
    assert make_agent(Icpo()).export()["params"]["predictor"]["Dense_0"]["kernel"].shape == (15, 32)


def test_bad_rollouts_and_states_are_refused_and_change_nothing():
    agent = make_agent(Icpo())
    before = pack(agent.state())
    with pytest.raises(FloatingPointError, match="costs are not all finite"):
        agent.update(random_rollout(0, cost=np.full((16, 4), np.nan)))
    with pytest.raises(ValueError, match="with costs"):
        agent.update(random_rollout(0, cost=None))
    for other in (Cpo(), Icpo(hidden=(8,))):
        with pytest.raises(ValueError, match="other settings"):
            agent.load_state(make_agent(other).state())
    with pytest.raises(FloatingPointError, match="checkpoint"):
        agent.load_state(agent.state() | {"mean_totals": np.full(3, np.inf)})
    assert pack(agent.state()) == before


@pytest.mark.parametrize(
    ("model", "values"),
    [
        (Cpo, {"shaping_weight": 1}),
        (Cpo, {"backtrack_ratio": 1}),
        (Icpo, {"damping": 0}),
        (Lagrangian, {"dual_lr": 0}),
        (Lagrangian, {"initial_multiplier": 3, "max_multiplier": 2}),
    ],
)
def test_bad_settings_are_refused(model, values):
    with pytest.raises(ValidationError, match=next(iter(values))):
        model(**values)


def test_importing_without_torch_names_the_extra():
    code = "import sys; sys.modules['torch'] = None; import studyctl.runtime.learners.cpo"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    last = result.stderr.splitlines()[-1]
    assert "InputError" in last
    assert "`cpo` extra" in last


def train_on_chain(settings, limit, seed):
    """The exact return and risk, averaged over the last 20 of 50 updates."""
    agent = make_agent(settings, limit=limit, inputs=6, sizes=(2,), seed=seed, num_envs=32)
    chain, values = Chain(seed, envs=32), []
    for _ in range(50):
        assert agent.update(chain.play(agent.actor_weights(), 64))["kl"] <= settings.max_kl
        values.append(chain.exact(agent.actor_weights()))
    return np.mean(values[30:], 0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("limit", "optimum"), [(0.1, 7.5), (0.25, 11.009)])
def test_cpo_ends_near_its_limit_and_the_constrained_optimum(limit, optimum, seed):
    # The first policy's risk is 0.226. The best pushes as late as the limit allows.
    reward, risk = train_on_chain(Cpo(), limit, seed)
    assert risk == pytest.approx(limit, abs=0.02)
    assert reward > 0.95 * optimum


def test_under_a_loose_limit_cpo_always_pushes():
    assert train_on_chain(Cpo(), 1, 0) == pytest.approx((14.33285, 0.40951), rel=0.01)


def test_shaping_keeps_icpo_well_under_the_limit():
    reward, risk = train_on_chain(Icpo(), 0.25, 0)
    assert 0.02 < risk < 0.1
    assert reward > 5.5  # holding throughout earns 5
