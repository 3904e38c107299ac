import numpy as np
import pytest
from studyctl.runtime.environment import make_collector
from studyctl.runtime.envs.games.stag_hunt import StagHunt
from studyctl.runtime.envs.monitor import Monitor
from studyctl.runtime.training.evaluation import evaluate
from studyctl.runtime.verify import product
from studyctl.runtime.verify.exact import best_response, satisfaction
from studyctl.runtime.verify.findings import product_of
from studyctl.runtime.verify.product import NotExactError, explore
from studyctl.spec import InputError
from studyctl.spec.planning.bounds import clopper_pearson
from studyctl.spec.settings import Pr2Ippo
from support.deviations import (
    TANGLE,
    TANGLE_FORMULAS,
    TESTS,
    BruteForce,
    policies_from,
    random_weights,
)
from support.training import settings_for, study_arm

pytestmark = pytest.mark.slow

SKIRMISH = "support.deviations:skirmish"
CHASE = {
    "player_0": "F (guard_intruder_collision & X !goal_reached)",
    "player_1": "F goal_reached & G !collision_ever",
    "player_2": "!goal_reached U collision_ever",
}


def tangle(encoding="one_hot", **arguments):
    training = {"monitor_encoding": encoding}
    return settings_for(TANGLE, TANGLE_FORMULAS, training=training, env_args=arguments)


def skirmish(agents, **arguments):
    formulas = dict(list(CHASE.items())[:agents])
    return settings_for(SKIRMISH, formulas, env_args={"agents": agents, **arguments})


def solve(collector, weights):
    graph = product_of(collector, policies_from(collector.team, weights))
    return satisfaction(graph), [best_response(graph, agent.index) for agent in collector.team]


@pytest.mark.parametrize(
    ("settings", "horizon"),
    [
        pytest.param(study_arm("stag_hunt", "pr2_ippo"), 5, id="stag hunt"),
        pytest.param(tangle("one_hot", seed=0), 4, id="masks and early ends"),
        pytest.param(tangle("index", seed=1), 3, id="index encoding"),
        pytest.param(skirmish(2, horizon=3), 3, id="pursuit"),
    ],
)
def test_values_are_those_of_brute_force(settings, horizon):
    collector = make_collector(settings, TESTS)
    game, weights = collector.game, random_weights(collector.team, 3)
    game.horizon = horizon
    tree, agents = BruteForce(game, settings, weights), range(len(game.agents))
    kept, best = solve(collector, weights)
    assert kept == pytest.approx([tree.value(i, deviates=False) for i in agents], abs=1e-6)
    assert best == pytest.approx([tree.value(i, deviates=True) for i in agents], abs=1e-6)
    assert (kept > 0).all()
    assert (kept + 0.01 < best).all()


def test_independent_moves_give_what_listing_all_joint_actions_gives():
    fast, plain = (make_collector(skirmish(3, horizon=2, factored=f), TESTS) for f in (True, False))
    weights = random_weights(fast.team, 0)
    np.testing.assert_allclose(solve(fast, weights), solve(plain, weights), rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("stag_hunt", [0.0909, 0.0909]),
        ("classic_2", [0.5330, 0.4355]),
        ("capture_2", [0.2515, 0.7485]),
        ("capture_3", [0.1456, 0.3669, 0.3669]),
    ],
)
def test_uniform_play_has_its_known_values(task, expected):
    collector = make_collector(study_arm(task), TESTS)
    actors = policies_from(collector.team, random_weights(collector.team, 0, sharpness=0))
    assert satisfaction(product_of(collector, actors)) == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    "settings",
    [study_arm("classic_2"), tangle(horizon=9).model_copy(update={"learner": Pr2Ippo()})],
    ids=["pursuit", "masks and early ends"],
)
def test_sampled_intervals_cover_the_exact_values(settings):
    collector, episodes = make_collector(settings, TESTS), 4000
    weights = random_weights(collector.team, 1)
    successes = evaluate(
        collector, policies_from(collector.team, weights), 0, episodes
    ).success.sum(0)
    for count, value in zip(successes, solve(collector, weights)[0], strict=True):
        low, high = clopper_pearson(count, episodes, 0.01)
        assert 0 < low <= value <= high < 1


def test_each_limit_stops_the_search(monkeypatch):
    collector = make_collector(tangle(), TESTS)
    for limit in ("MAX_JOINT_ACTIONS", "MAX_NODES", "MAX_BRANCHES", "MAX_BACKUPS"):
        with monkeypatch.context() as patch:
            patch.setattr(product, limit, 5)
            with pytest.raises(NotExactError, match="more than 5 "):
                solve(collector, random_weights(collector.team, 0))


@pytest.mark.parametrize(
    ("fault", "words"), [({"mass": 0.9}, "do not sum to 1"), ({"shift": 7}, "num_states")]
)
def test_a_game_that_lists_its_successors_wrongly_is_refused(fault, words):
    collector = make_collector(tangle(**fault), TESTS)
    with pytest.raises(InputError, match=words):
        solve(collector, random_weights(collector.team, 0))


def hunt(second_mask):
    """Three rounds of Stag Hunt, in which both agents have equal logits and want one stag."""

    def policies(states, monitor_states):
        logits = np.zeros((len(states), 2), np.float32)
        return [(logits, None), (logits, np.tile(second_mask, (len(states), 1)))]

    game = StagHunt()
    game.horizon = 3
    return explore(game, [Monitor.compile("F both_stag", "index")] * 2, policies)


def test_a_mask_restricts_both_the_policy_and_the_response():
    free, stag, hare = hunt([True, True]), hunt([False, True]), hunt([True, False])
    assert satisfaction(free).tolist() == [1 - 0.75**3] * 2
    assert best_response(free, 1) == 1 - 0.5**3
    assert satisfaction(stag).tolist() == [1 - 0.5**3] * 2
    assert (best_response(stag, 0), best_response(hare, 1)) == (1, 0)


def test_a_mask_that_allows_nothing_is_refused():
    with pytest.raises(InputError, match="allows no action"):
        hunt([False, False])
