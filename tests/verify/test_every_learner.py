"""Exact values and learned responses, whatever trained the policies and however they are played."""

import numpy as np
import pytest
from studyctl.runtime.environment import make_collector
from studyctl.runtime.training.checkpoint import pack, unpack_final
from studyctl.runtime.verify import learned
from studyctl.spec.settings import Ippo, Iql, Mappo, PolicyEvaluation
from support.deviations import (
    TANGLE,
    TANGLE_FORMULAS,
    TESTS,
    BruteForce,
    findings,
    lower_bound,
    planted_bundle,
    random_weights,
)
from support.spec import HUNT
from support.training import settings_for, study_arm

pytestmark = pytest.mark.slow

GREEDY = {"evaluation": PolicyEvaluation(actions="greedy")}
NORMALISED = {"normalise_observations": True, "normalise_values": True}
SHARED = {"share_parameters": True}


def tangle(training=(), **others):
    arguments = {"seed": 0, "horizon": 4}
    return settings_for(TANGLE, TANGLE_FORMULAS, training=training, env_args=arguments, **others)


def hunt(training=(), formula=HUNT, **others):
    formulas = dict.fromkeys(("player_0", "player_1"), formula)
    return settings_for("stag_hunt", formulas, training={"lr": 3e-3, **dict(training)}, **others)


def random_bundle(settings):
    """A checkpoint with random weights and statistics, and those two by agent."""
    bundle, team = planted_bundle(settings, {}), make_collector(settings, TESTS).team
    states, weights = unpack_final(bundle["train_states"]), random_weights(team, 3)
    scales = {}
    for agent in team:
        state = states[agent.name] | {"params": weights[agent.name]}
        if statistics := state.get("input_statistics"):
            random, size = np.random.default_rng(team.leaders[agent.index]), agent.observation_size
            mean, deviation = random.uniform(0.3, 2, (2, len(statistics["is_flag"]))).astype("f4")
            statistics |= {"moments/mean": mean, "moments/variance": deviation**2}
            statistics["is_flag"] = np.zeros(len(mean), bool)
            scales[agent.name] = mean[:size], deviation[:size]
        bundle["train_states"][agent.name] = pack(state)
    return bundle, weights, scales


@pytest.mark.parametrize(
    ("settings", "greedy"),
    [
        pytest.param(tangle(NORMALISED, learner=Mappo()), False, id="mappo, normalised"),
        pytest.param(tangle(NORMALISED, learner=Iql()), True, id="iql, normalised"),
        pytest.param(tangle(**GREEDY), True, id="greedy"),
        pytest.param(
            hunt(SHARED | NORMALISED, "X X (both_stag & X unmirrored)"), False, id="shared"
        ),
    ],
)
def test_exact_values_are_those_of_brute_force(settings, greedy):
    bundle, weights, scales = random_bundle(settings)
    game = make_collector(settings, TESTS).game
    game.horizon = 4  # which settles the formula on Stag Hunt
    tree = BruteForce(game, settings, weights, scales=scales, greedy=greedy)
    plain = BruteForce(game, settings, weights)
    found = findings(bundle, game.agents, 0, learn=False)
    kept, best = ([tree.value(i, deviates=d) for i in range(2)] for d in (False, True))
    assert list(found[0].satisfaction.values()) == pytest.approx(kept, abs=1e-5)
    assert [each.best_response for each in found] == pytest.approx(best, abs=1e-5)
    assert kept != pytest.approx([plain.value(i, deviates=False) for i in range(2)], abs=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param(hunt(SHARED | NORMALISED, learner=Mappo(), **GREEDY), id="mappo"),
        pytest.param(hunt(NORMALISED | {"hidden": (16,)}, learner=Iql()), id="iql"),
    ],
)
def test_a_response_explores_against_greedy_others_and_is_then_played_greedily(settings):
    """Sampled, the partner would toss a coin at every step. Greedy, it always hunts the stag."""
    bundle = planted_bundle(settings, {"player_0": [0.01, 0], "player_1": [0, 0.01]})
    exact, response = findings(bundle, ["player_0"], 12_800, episodes=50)
    assert (exact.satisfaction["player_0"], exact.best_response) == (0, 1)
    assert (response.gained, response.lost) == (50, 0)


def test_a_policy_with_a_memory_gets_a_learned_response_and_the_reason():
    settings = hunt({"network": "gru", "hidden": (8,), "lr": 1e-2}, "X both_stag")
    bundle = planted_bundle(settings, {"player_0": [1, 0], "player_1": [0, 30]})
    (response,) = findings(bundle, ["player_0"], 12_800, episodes=200, learn=False)
    assert "has a memory" in response.why_not_exact
    assert lower_bound(response) > 0.3


def test_a_shared_critic_that_read_the_others_in_its_groups_order_is_replaced():
    for task, learner, fresh in [
        ("classic_3", Mappo(), True),
        ("classic_3", Ippo(), False),
        ("classic_2", Mappo(), False),
    ]:
        profile = study_arm(task, **SHARED).model_copy(update={"learner": learner})
        response = learned.response_settings(profile, cer=False)
        assert learned.needs_fresh_critic(profile, response) == fresh
