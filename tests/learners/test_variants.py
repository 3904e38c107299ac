from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from studyctl.runtime.environment import make_collector
from studyctl.runtime.envs.wrappers.monitor import Monitor
from studyctl.runtime.envs.wrappers.shaping import potentials, shaping_reward
from studyctl.runtime.learners import ppo
from studyctl.runtime.learners.batch import prepare
from studyctl.runtime.learners.learner import Outputs
from studyctl.runtime.learners.ops.cer import relabel
from studyctl.runtime.learners.ops.distributions import Categoricals
from studyctl.runtime.learners.pr2 import Pr2Learner
from studyctl.runtime.learners.rollout import Rollout
from studyctl.runtime.training.compiled import collect
from studyctl.runtime.training.keys import root_key
from studyctl.runtime.training.loop import initial_state
from studyctl.runtime.training.team import rollouts
from studyctl.spec.settings import Pr2Ippo, Training
from support.training import ROOT, study_arm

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
    column = {"monitor": states, "labels": letters, "terminated": np.array(done, bool)}
    column |= {"truncated": np.zeros(len(done), bool), "reward": np.zeros(len(done))}
    fields = dict.fromkeys(Rollout._fields) | {k: jnp.array(v)[:, None] for k, v in column.items()}
    found = relabel(STAG, Rollout(**fields))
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
    settings = study_arm("stag_hunt", "ippo", variant)
    collector = make_collector(settings, ROOT)
    agent, state = collector.team[0], initial_state(collector, 0, settings.shaping)

    @jax.jit
    def actor_gradient(extreme):
        _, trace, last = collect(collector.arena, state, root_key(0))
        _, samples = prepare(agent, state.agents[0], rollouts(collector.team, trace, last)[0])
        wild = jnp.where(samples.factual, 0, extreme * jnp.cos(jnp.arange(len(samples.row))))
        batch = ppo.minibatches(agent, samples._replace(advantage=samples.advantage + wild))
        outputs = Outputs(jnp.zeros((len(wild), 2)), jnp.zeros((len(wild), 1)))
        return jax.grad(lambda o: ppo.loss(agent, o, batch)[0])(outputs).logits

    assert np.abs(actor_gradient(0.0)).max() > 0
    assert np.array_equal(actor_gradient(0.0), actor_gradient(1e15)) == unmoved


def test_arms_of_a_seed_share_orthogonal_initial_weights():
    arms = [("ippo", "no_cer"), ("ippo", "cer"), ("pr2_ippo", "corrected")]
    teams = [make_collector(study_arm("stag_hunt", *arm), ROOT).team for arm in arms]
    first, second, third = (team[0].initial_weights(7) for team in teams)
    jax.tree.map(np.testing.assert_array_equal, first, second)
    jax.tree.map(np.testing.assert_array_equal, first[0], third[0])
    for other in (teams[0][0].initial_weights(8), teams[0][1].initial_weights(7)):
        assert not np.allclose(first[0]["Dense_1"]["kernel"], other[0]["Dense_1"]["kernel"])
    for network, gain in zip(first, (0.01, 1), strict=True):
        for layer, scale in zip(network.values(), (2, 2, gain**2), strict=True):
            singular = np.linalg.svd(layer["kernel"], compute_uv=False)
            assert singular**2 == pytest.approx(scale, rel=1e-4)
            assert not layer["bias"].any()


def test_pr2_models_no_response_that_is_masked():
    learner = Pr2Learner(Pr2Ippo(), Training(), Categoricals((1,)), Categoricals((2, 2)))
    table, mask = jnp.array([0.0, np.log(3), 50, 50]), jnp.array([True, True, True, False])
    action_values, _ = learner.values(Outputs(jnp.zeros(1), table, mask))
    assert action_values[0] == pytest.approx(0.75 * np.log(3))
