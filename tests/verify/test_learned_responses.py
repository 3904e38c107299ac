import jax
import numpy as np
import pytest
from studyctl.runtime.environment import make_collector
from studyctl.runtime.keys import initial_key
from studyctl.runtime.training.checkpoint import pack, unpack
from studyctl.runtime.training.team.member import MemberState
from studyctl.runtime.verify import learned
from studyctl.spec.settings import Cer, Pr2Ippo
from support.deviations import TESTS, findings, lower_bound, planted_bundle
from support.environments import MIXED, MIXED_FORMULAS
from support.spec import HUNT
from support.training import settings_for, study_arm

pytestmark = pytest.mark.slow

HUNTERS = dict.fromkeys(("player_0", "player_1"), HUNT)


def hunt(variant, **biases):
    """Its optimiser has taken a whole budget of steps, so a schedule that went on would be at 0."""
    settings = settings_for("stag_hunt", HUNTERS, variant, {"anneal_lr": True, "lr": 3e-3})
    bundle = planted_bundle(settings, biases)
    for name, state in bundle["train_states"].items():
        state = unpack(state)
        state["opt_state"]["count"] = np.array(10**6, np.int32)
        state["opt_state"]["nu"] = jax.tree.map(lambda nu: nu + 1e-4, state["opt_state"]["nu"])
        bundle["train_states"][name] = pack(state)
    return bundle


@pytest.mark.parametrize("variant", ["corrected", "rm_shaping"])
def test_a_planted_deviation_is_found_and_its_bound_stays_below_the_exact_gain(variant):
    exact, response = findings(hunt(variant, player_1=[0, 2]), ["player_0"], 25_600)
    gain = exact.best_response - exact.satisfaction["player_0"]
    assert 0.3 < lower_bound(response) < gain
    assert (response.gained - response.lost) / 1000 == pytest.approx(gain, abs=0.1)
    assert response.fresh_critic == (variant == "rm_shaping")


def test_an_equilibrium_shows_no_gain():
    exact, response = findings(
        hunt("no_cer", player_0=[0, 30], player_1=[0, 30]), ["player_0"], 640
    )
    assert exact.best_response == pytest.approx(exact.satisfaction["player_0"], abs=1e-9)
    assert (response.successes["player_0"], response.gained, response.lost) == (1000, 0, 0)


def test_episodes_are_paired_and_the_others_stay_frozen(monkeypatch):
    bundle, respond, trained = hunt("no_cer", player_1=[0, 2]), learned.respond, []

    def undone(collector, responder, states, **budget):
        before = jax.tree.map(np.array, collector.team.policies(states))
        trained.extend(zip(before, respond(collector, responder, states, **budget), strict=True))
        return jax.device_put(before)

    monkeypatch.setattr(learned, "respond", undone)
    _, response = findings(bundle, ["player_0"], 640)
    assert 100 < response.successes["player_0"] < 900
    assert response.gained == response.lost == 0
    same = [jax.tree.all(jax.tree.map(np.array_equal, a, b)) for a, b in trained]
    assert same == [False, True]


def test_a_pettingzoo_environment_gets_a_learned_response():
    settings = settings_for(MIXED, MIXED_FORMULAS, training={"entropy_weight": 0.1})
    bundle = planted_bundle(settings.model_copy(update={"learner": Pr2Ippo()}), {})
    (response,) = findings(bundle, ["dial"], 3200, episodes=200)
    assert "PettingZoo" in response.why_not_exact
    assert 0.4 < lower_bound(response) < 0.75  # guessing the cue twice succeeds one time in four


def test_a_response_trains_on_plain_satisfaction():
    corrected = study_arm("stag_hunt", variant="corrected")
    assert learned.response_settings(corrected, cer=False).cer == Cer()
    assert learned.response_settings(corrected, cer=True).cer.update_mode == "corrected"
    for profile, gamma, fresh in [
        (corrected, 0.99, False),
        (study_arm("stag_hunt", variant="rm_shaping"), 0.99, True),
        (study_arm("classic_2"), 1, False),
        (study_arm("classic_2", gamma=0.99), 1, True),
    ]:
        response = learned.response_settings(profile, cer=False)
        assert (response.training.gamma, response.shaping.enabled) == (gamma, False)
        assert learned.needs_fresh_critic(profile, response) == fresh


def test_a_response_starts_from_the_saved_state_or_from_its_actor_alone():
    ppo, random = (
        make_collector(study_arm("classic_2"), TESTS).team.learners[1],
        np.random.default_rng(0),
    )
    key, state = initial_key(0, 1), ppo.init(initial_key(0, 1))
    params, mu, nu = (
        jax.tree.map(lambda leaf: random.random(leaf.shape, np.float32), state.networks.params)
        for _ in range(3)
    )
    moments = state.networks.opt_state._replace(count=np.int32(9), mu=mu, nu=nu)
    state = state._replace(networks=state.networks._replace(params=params, opt_state=moments))
    exported = unpack(pack(ppo.export(state, key)))

    def assert_close(actual, expected):
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), actual, expected)

    assert_close(ppo.restore(exported, key), state)
    fresh = learned.with_fresh_critics(ppo, MemberState(state, None), exported, 5).learner
    new = ppo.init(initial_key(5, 1))
    assert_close(ppo.policy(fresh), ppo.policy(state))
    assert_close(*(ppo.networks.weights(each.networks.params)["critic"] for each in (fresh, new)))
    assert_close(fresh.networks.opt_state, new.networks.opt_state)


def test_every_budget_and_checkpoint_has_randomness_that_no_study_has():
    cases = [(0, "a", 64, 9), (1, "a", 64, 9), (0, "a", 128, 9), (0, "a", 64, 10), (0, "b", 64, 9)]
    seeds = {learned.fresh_seed(*case, cer=cer) for case in cases for cer in (False, True)}
    assert len(seeds) == 10
    assert min(seeds) >= 2**31
