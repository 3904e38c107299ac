from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from studyctl.runtime.environment import make_collector
from studyctl.runtime.envs.monitor import Monitor
from studyctl.runtime.envs.wrappers.signals import potentials, shaping_reward
from studyctl.runtime.keys import initial_key
from studyctl.runtime.learners import Agent, AgentInput, Trajectory
from studyctl.runtime.learners.ops.cer import relabel
from studyctl.runtime.learners.ops.distributions import Categoricals
from studyctl.runtime.learners.pr2 import PR2
from studyctl.runtime.training.loop import Trainer
from studyctl.spec.settings import Pr2Ippo, Training
from support.training import ROOT, experience, study_arm

pytestmark = pytest.mark.slow

STAG = Monitor.compile("F (both_stag & X (both_stag & G !unmirrored))", "index")
HARES, STAGS, MISMATCH = 0, 1, 2


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("F (both_stag & X (both_stag & G !unmirrored))", [-0.9, -1, 0]),
        ("G !goal", [0, 0]),
        ("!other U (own & !other)", [-1, 0, 0]),
        ("X X p", [-0.81, -0.9, -1, 0, 0]),
    ],
)
def test_potentials(formula, expected):
    assert potentials(Monitor.compile(formula, "index"), 0.9) == pytest.approx(expected)


@pytest.mark.parametrize("gamma", [1, 0.99])
def test_shaping_shifts_every_short_stag_hunt_return_by_the_same_amount(gamma):
    potential, lost_acceptance = potentials(STAG, 0.9), 0
    for length in range(1, 8):
        letters = np.array(list(product((HARES, STAGS, MISMATCH), repeat=length))).T
        states = np.zeros((length + 1, letters.shape[1]), int)
        for t, letter in enumerate(letters):
            states[t + 1] = STAG.transitions[states[t], letter]
        done = np.arange(length)[:, None] == length - 1
        extra = shaping_reward(potential, states[:-1], states[1:], done, gamma)
        assert gamma ** np.arange(length) @ extra == pytest.approx(0.9, abs=1e-5)
        lost_acceptance += ((states == 2).any(0) & (states[-1] != 2)).sum()
    assert lost_acceptance > 100


def streams(states, letters, done):
    states, letters, done = (jnp.array(each)[:, None] for each in (states, letters, done))
    after, done = STAG.step(states, letters), done > 0
    trajectory = Trajectory(*[None] * len(Trajectory._fields))._replace(
        inputs=AgentInput(None, states, None, None),
        next_inputs=AgentInput(None, after, None, None),
        last_inputs=AgentInput(None, jnp.where(done, 0, after)[-1], None, None),
        reward=1.0 * (done & STAG.accepts(after)),
        terminated=done,
        truncated=False,
        letter=letters,
    )
    found = relabel(STAG, trajectory)
    return [part[..., 0].T.tolist() for part in (found.monitor, found.reward, found.valid[0])]


def test_synthetic_streams_restart_in_their_own_state():
    states, rewards, valid = streams([0, 1, 0], [STAGS, HARES, STAGS], [0, 1, 0])
    assert states == [[0, 1, 0, 1], [0, 1, 0, 1], [1, 2, 1, 2], [2, 2, 2, 2]]
    assert rewards == [[0, 0, 0], [0, 0, 0], [0, 1, 0], [0, 1, 0]]
    assert valid == [True, False, True, True]


def test_the_stream_from_the_factual_state_is_kept_only_if_an_episode_ends():
    assert streams([1, 0], [HARES, HARES], [0, 0])[2] == [True, True, False, True]
    assert streams([1, 0], [HARES, HARES], [0, 1])[2] == [True, True, True, True]


@pytest.mark.parametrize(("variant", "unmoved"), [("critic_only", True), ("cer", False)])
def test_extreme_synthetic_returns_reach_the_actor_only_when_it_trains_on_them(variant, unmoved):
    trainer = Trainer(make_collector(study_arm("stag_hunt", "ippo", variant), ROOT))
    ppo, state = trainer.team.learners[0], trainer.initial_state(0)

    @jax.jit
    def actor_gradient(extreme):
        _, samples = ppo.samples(state.learners[0].learner, experience(trainer, state)[1][0])
        wild = jnp.where(samples.factual, 0, extreme * jnp.cos(jnp.arange(len(samples.row))))
        batch = ppo.minibatches(samples._replace(advantage=samples.advantage + wild)).data
        outputs = {"actor": jnp.zeros((len(wild), 2)), "critic": jnp.zeros((len(wild), 1))}
        return jax.grad(lambda o: ppo.loss(o, batch)[0])(outputs)["actor"]

    assert np.abs(actor_gradient(0.0)).max() > 0
    assert np.array_equal(actor_gradient(0.0), actor_gradient(1e15)) == unmoved


def test_arms_of_a_seed_share_orthogonal_initial_weights():
    arms = [("ippo", "no_cer"), ("ippo", "cer"), ("pr2_ippo", "corrected")]
    teams = [make_collector(study_arm("stag_hunt", *arm), ROOT).team for arm in arms]

    def weights(team, seed, agent=0):
        return list(
            team.learners[agent].networks.initial_weights(initial_key(seed, agent)).values()
        )

    first, second, third = (weights(team, 7) for team in teams)
    jax.tree.map(np.testing.assert_array_equal, first, second)
    jax.tree.map(np.testing.assert_array_equal, first[0], third[0])
    for other in (weights(teams[0], 8), weights(teams[0], 7, agent=1)):
        assert not np.allclose(first[0]["Dense_1"]["kernel"], other[0]["Dense_1"]["kernel"])
    for network, gain in zip(first, (0.01, 1), strict=True):
        for layer, scale in zip(network.values(), (2, 2, gain**2), strict=True):
            singular = np.linalg.svd(layer["kernel"], compute_uv=False)
            assert singular**2 == pytest.approx(scale, rel=1e-4)
            assert not layer["bias"].any()


def test_pr2_models_no_response_that_is_masked():
    learner = PR2(Pr2Ippo(), Agent("a", 0, 1, Categoricals((1,)), Categoricals((2, 2)), Training()))
    table, mask = jnp.array([0.0, np.log(3), 50, 50]), jnp.array([True, True, True, False])
    action_values, _ = learner.values({"actor": jnp.zeros(1), "critic": table}, None, mask)
    assert action_values[0] == pytest.approx(0.75 * np.log(3))
