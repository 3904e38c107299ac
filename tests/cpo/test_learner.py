import os
import subprocess
import sys

import jax
import numpy as np
import pytest
import torch
from flax.serialization import msgpack_restore as unpack
from flax.serialization import msgpack_serialize as pack
from jax.flatten_util import ravel_pytree
from pydantic import ValidationError
from studyctl.runtime.keys import initial_key
from studyctl.runtime.learners.cpo.step import constrained_step
from studyctl.runtime.trees import first_difference, named_arrays
from studyctl.spec.kinds.safety.learners import Cpo, Icpo, Lagrangian
from support.cpo import KEY, Chain, PlainActor, Run, forward, make_learner, random_rollout

pytestmark = pytest.mark.slow

both = pytest.mark.parametrize("settings", [Cpo(), Icpo()], ids=["cpo", "icpo"])


def continued(earlier, rollout):
    """The rollout, going on with the episodes that the earlier one left unfinished."""
    carried = np.where(earlier.done[-1], 0, earlier.length[-1])
    in_first_episode = rollout.done.cumsum(0) == rollout.done
    return rollout._replace(length=rollout.length + carried * in_first_episode)


def plain_gae(weights, rollout, signal, gamma, lambda_):
    value = forward(weights, rollout.inputs.vector)[..., 0]
    following = forward(weights, rollout.next_inputs.vector)[..., 0]
    errors = signal + gamma * np.where(rollout.terminated, 0, following) - value
    for t in reversed(range(len(errors) - 1)):
        errors[t] += gamma * lambda_ * np.where(rollout.done[t], 0, errors[t + 1])
    return errors.ravel()


@pytest.mark.parametrize(
    ("limit", "case", "hidden", "sizes"),
    [
        (5, 3, (4, 3), (3, 2)),
        (0.5, 2, (4, 3), (3, 2)),
        (0.4, 1, (4, 3), (3, 2)),
        (-5, 0, (4, 3), (3, 2)),
        (5, 3, (4,), (3,)),
        (-5, 0, (3, 3, 2), (1, 4)),
    ],
)
def test_an_update_is_the_textbook_one(limit, case, hidden, sizes):
    settings = Cpo(hidden=hidden, cg_steps=100, cost_gae_lambda=0.6)
    agent = Run(settings, limit=limit, sizes=sizes, gamma=0.9, gae_lambda=0.8)
    first = random_rollout(0, sizes=sizes)
    agent.update(first)  # so that the cost critic is no longer 0
    rollout, weights = continued(first, random_rollout(1, sizes=sizes)), agent.weights()
    reward = plain_gae(weights["critic"], rollout, rollout.reward, 0.9, 0.8)
    cost = plain_gae(weights["cost_critic"], rollout, rollout.cost, 0.9, 0.6)
    advantages = np.stack([(reward - reward.mean()) / reward.std(), cost - cost.mean()], 1)
    widths, advantages = (5, *hidden, sum(sizes)), torch.tensor(advantages).double()
    plain = PlainActor(widths, agent.state["actor"], rollout, sizes, advantages)
    inverse = (plain.fisher() + 0.1 * torch.eye(len(plain.start))).inverse()

    report = agent.update(rollout)

    found, step = constrained_step(*plain.gradients(), report["constraint"], inverse.mv, 0.01)
    assert report["case"] == found == case
    assert report["step_fraction"] > 0
    taken = torch.tensor(agent.state["actor"]) - plain.start
    np.testing.assert_allclose(taken, report["step_fraction"] * step, atol=1e-5)
    changes = [report[key] for key in ("kl", "reward_surrogate_change", "cost_surrogate_change")]
    assert changes == pytest.approx(plain.change(taken), abs=1e-6)
    assert report["entropy"] == pytest.approx(float(sum(p.entropy().mean() for p in plain.old)))
    assert report["critic_loss"] == pytest.approx(np.mean(reward**2), rel=1e-5)
    assert report["cost_critic_loss"] == pytest.approx(np.mean(cost**2), rel=1e-5)


def costs_and_ends(cost, ends, **fields):
    cost, done = np.array(cost)[:, None], np.array(ends, bool)[:, None]
    return random_rollout(
        0,
        steps=len(cost),
        envs=1,
        cost=cost,
        terminated=np.zeros_like(done),
        truncated=done,
        **fields,
    )


def test_the_constraint_counts_whole_episodes_only():
    agent = Run(Cpo(), limit=1, num_envs=1)

    def after(cost, ends, length):
        report = agent.update(costs_and_ends(cost, ends, length=np.array(length)[:, None]))
        return [report[key] for key in ("episodes", "mean_cost", "mean_length", "constraint")]

    np.testing.assert_equal(after([1, 2, 0], [0, 0, 0], [1, 2, 3]), [0, np.nan, np.nan, np.nan])
    assert after([4, 3, 9], [1, 1, 0], [4, 1, 1]) == [2, 5, 2.5, 1.6]
    assert after([1, 1, 1], [0, 0, 0], [2, 3, 4]) == [0, 5, 2.5, 1.6]
    # The environment starts afresh, as after a resume.
    assert after([0, 0, 7], [0, 1, 0], [1, 2, 1]) == [1, 0, 2, -0.5]


def test_icpo_constrains_the_shaped_cost_and_reports_both():
    agent, rollout = Run(Icpo(), limit=1, num_envs=1), costs_and_ends([0, 0, 2], [0, 0, 1])
    for _ in range(5):
        report = agent.update(rollout)
    assert report["mean_cost"] == 2
    assert report["shaped_mean_cost"] == pytest.approx(5, abs=0.05)  # all three steps fail
    assert report["constraint"] == pytest.approx((report["shaped_mean_cost"] - 1) / 3)


def test_without_any_cost_the_step_is_unconstrained():
    report = Run(Cpo(), limit=0).update(random_rollout(0, cost=np.zeros((16, 4))))
    assert report["case"] == 4
    assert report["reward_surrogate_change"] > 0


def test_the_actor_stays_when_no_step_lowers_the_cost():
    agent, rollout = Run(Cpo(), limit=0, num_envs=1), costs_and_ends([1], [1])
    before = agent.weights()["actor"]
    assert agent.update(rollout)["step_fraction"] == 0
    np.testing.assert_equal(agent.weights()["actor"], before)


@both
def test_reports_have_the_same_entries_and_are_finite_once_an_episode_has_ended(settings):
    agent, never = Run(settings), np.zeros((16, 4), bool)
    rollouts = [
        random_rollout(0, terminated=never, truncated=never, mask=None),
        random_rollout(1, reward=never, cost=never, states=1),
        random_rollout(2, reward=np.full((16, 4), 1e6), cost=np.full((16, 4), 1e6)),
        random_rollout(
            3, action=np.zeros((16, 4, 2), int), mask=np.tile([1, 0, 0, 1, 0], (16, 4, 1))
        ),
    ]
    reports = [agent.update(rollout) for rollout in rollouts]
    assert len({tuple(report) for report in reports}) == 1
    assert all(type(x) is float and np.isfinite(x) for each in reports[1:] for x in each.values())
    assert reports[-1]["entropy"] == reports[-1]["kl"] == 0


@both
def test_resuming_is_exact_and_torchs_generator_is_untouched(settings):
    generator = torch.get_rng_state()
    agent, resumed = Run(settings), Run(settings, seed=1)
    agent.update(random_rollout(0))
    saved = agent.state
    reports = [agent.update(random_rollout(seed)) for seed in (1, 2)]
    resumed.state = unpack(pack(saved))  # which an update that changed its argument would spoil
    assert [resumed.update(random_rollout(seed)) for seed in (1, 2)] == reports
    assert pack(resumed.state) == pack(agent.state)
    assert torch.equal(torch.get_rng_state(), generator)


def test_first_weights_follow_from_seed_and_index():
    def first(settings, **keys):
        return pack(Run(settings, **keys).weights()["actor"])

    assert first(Cpo()) == first(Icpo())
    assert len({first(Cpo()), first(Cpo(), seed=1), first(Cpo(), index=1)}) == 3


def test_cpo_is_icpo_without_the_shaping():
    assert Cpo().model_dump().items() <= Icpo().model_dump().items()
    plain, shaped = Run(Cpo()), Run(Icpo(shaping_weight=1e-30))
    for seed in range(3):
        for agent in (plain, shaped):
            agent.update(random_rollout(seed))
    np.testing.assert_allclose(plain.state["actor"], shaped.state["actor"], atol=1e-6)


def test_batches_grow_to_their_largest_size_while_the_trust_region_shrinks():
    agent, stepped = Run(Cpo(hidden=(3,), critic_steps=1, max_batch=3 * 64 + 63), limit=9), []
    for update in range(60):
        before, rollout = agent.state["actor"], random_rollout(update)
        report = agent.update(rollout, progress=update / 60)
        if np.isnan(report["case"]):
            assert np.array_equal(agent.state["actor"], before)
        else:
            stepped.append(update + 1)
            assert 0 < report["kl"] <= 0.01 * (1 - update / 60)
    assert stepped == [*range(1, 17), *range(18, 33, 2), *range(35, 60, 3)]


def test_a_batch_of_two_rollouts_gives_the_step_of_one_that_holds_both():
    settings = Cpo(hidden=(4,), critic_lr=1e-30, max_batch=128, cg_steps=50)
    ends = np.arange(32)[:, None] % 4 == np.full(4, 3)
    whole = random_rollout(0, steps=32, terminated=ends, truncated=np.zeros_like(ends))
    gathering, single = Run(settings), Run(settings, rollout_steps=32)
    gathering.state["batch"]["seen"] += 10_000
    for part in (slice(16), slice(16, 32)):
        report = gathering.update(
            jax.tree.map(lambda x, at=part: x[at] if np.ndim(x) else x, whole)
        )
    expected = single.update(whole)
    for key in ("mean_cost", "constraint", "case", "kl", "cost_surrogate_change"):
        assert report[key] == pytest.approx(expected[key], rel=1e-3)
    assert report["kl"] > 0
    np.testing.assert_allclose(gathering.state["actor"], single.state["actor"], atol=1e-4)


@pytest.mark.parametrize(("reward_unit", "cost_unit"), [(2.0**14, 2.0**-22), (2.0**-8, 2.0**16)])
def test_with_normalised_values_the_units_do_not_matter(reward_unit, cost_unit):
    def trained(reward_unit, cost_unit):
        agent = Run(Cpo(hidden=(4,)), limit=0.4 * cost_unit, normalise_values=True)
        for rollout in map(random_rollout, range(3)):
            scaled = {"reward": reward_unit * rollout.reward, "cost": cost_unit * rollout.cost}
            agent.update(rollout._replace(**scaled))
        exported = unpack(pack(agent.learner.export(agent.state, KEY)))
        assert agent.learner.restore(exported, KEY)["value_moments"]["critic"]["count"] == 3 * 64
        assert not np.allclose(agent.state["actor"], agent.learner.init(KEY)["actor"], atol=0.02)
        return ravel_pytree(exported["params"])[0]

    np.testing.assert_allclose(trained(reward_unit, cost_unit), trained(1, 1), atol=2e-3)


def test_only_icpo_has_a_predictor():
    assert set(Run(Cpo()).weights()) == {"actor", "critic", "cost_critic"}
    assert Run(Icpo()).weights()["predictor"]["Dense_0"]["kernel"].shape == (15, 32)


def test_the_state_has_the_layout_of_stored_checkpoints():
    agent = Run(Icpo(hidden=(4,), predictor_hidden=2, max_kl=0.01))
    first = agent.state
    agent.update(random_rollout(0))
    assert first_difference(agent.state, first) is None
    expected = {"actor": (49,), "partial_totals": (4, 3), "mean_totals": (3,)}
    for name, size in {"critic": 29, "cost_critic": 29, "predictor": 35}.items():
        for part in ("parameters", "first_moment", "second_moment"):
            expected[f"{name}/{part}"] = (size,)
        expected[f"{name}/count"] = ()
    arrays = named_arrays(agent.state)
    assert {name: array.shape for name, array in arrays.items()} == expected
    assert arrays.pop("mean_totals").dtype == np.float64
    assert {array.dtype.name for array in arrays.values()} == {"float32"}


def test_one_learner_serves_many_seeds():
    learner = make_learner(Icpo())

    def train(seed):
        return learner.update(learner.init(initial_key(seed, 0)), random_rollout(seed), KEY)

    first, _, again = map(train, (0, 1, 0))
    np.testing.assert_equal(again, first)


@pytest.mark.parametrize("settings", [Icpo(), Cpo(hidden=(3,) * 11)], ids=["icpo", "deep"])
def test_restored_weights_act_as_the_exported_ones(settings):
    agent, rollout = Run(settings), random_rollout(0)
    constraint, learner = agent.update(rollout)["constraint"], agent.learner
    exported = unpack(pack(learner.export(agent.state, KEY)))
    assert exported["constraint"] == constraint
    restored = learner.restore(exported, KEY)
    np.testing.assert_equal(learner.export(restored, KEY)["params"], agent.weights())
    logits = jax.jit(learner.logits)(learner.policy(restored), rollout.inputs)
    expected = forward(agent.weights()["actor"], rollout.inputs.vector)
    np.testing.assert_allclose(logits, np.where(rollout.inputs.mask, expected, -1e9), atol=1e-6)


def test_bad_rollouts_and_weights_are_refused_and_change_nothing():
    agent = Run(Icpo())
    before = pack(agent.state)
    with pytest.raises(FloatingPointError, match="costs are not all finite"):
        agent.update(random_rollout(0, cost=np.full((16, 4), np.nan)))
    with pytest.raises(FloatingPointError, match="losses are not all finite"):
        agent.update(random_rollout(0, reward=np.full((16, 4), 1e30)))
    with pytest.raises(ValueError, match="with costs"):
        agent.update(random_rollout(0, cost=None))
    for other, message in ((Cpo(), "has predictor"), (Icpo(hidden=(8, 8)), "other shapes")):
        with pytest.raises(ValueError, match=message):
            agent.learner.restore({"params": Run(other).weights()}, KEY)
    assert pack(agent.state) == before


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


def test_an_update_does_not_import_torchs_compiler():
    code = (
        "import sys; from support.cpo import Icpo, Run, random_rollout;"
        "Run(Icpo()).update(random_rollout(0));"
        "sys.exit(sorted({'torch._dynamo', 'sympy'} & set(sys.modules)) or 0)"
    )
    path = {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], env=os.environ | path, check=True)


def train_on_chain(settings, limit, seed):
    """The exact return and risk, averaged over the last 20 of 50 updates."""
    shape = {"num_envs": 32, "rollout_steps": 64}
    agent = Run(settings, limit=limit, inputs=6, sizes=(2,), seed=seed, **shape)
    chain, values = Chain(seed, envs=32), []
    for _ in range(50):
        assert agent.update(chain.play(agent.weights()["actor"], 64))["kl"] <= settings.max_kl
        values.append(chain.exact(agent.weights()["actor"]))
    return np.mean(values[30:], 0)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("limit", "optimum"), [(0.1, 7.5), (0.25, 11.009)])
def test_cpo_ends_near_its_limit_and_the_constrained_optimum(limit, optimum, seed):
    # The first policy's risk is 0.226. The best pushes as late as the limit allows.
    reward, risk = train_on_chain(Cpo(max_kl=0.01), limit, seed)
    assert risk == pytest.approx(limit, abs=0.02)
    assert reward > 0.95 * optimum


def test_under_a_loose_limit_cpo_always_pushes():
    assert train_on_chain(Cpo(max_kl=0.01), 1, 0) == pytest.approx((14.33285, 0.40951), rel=0.01)


def test_shaping_keeps_icpo_well_under_the_limit():
    reward, risk = train_on_chain(Icpo(max_kl=0.01), 0.25, 0)
    assert 0.02 < risk < 0.1
    assert reward > 5.5  # holding throughout earns 5
