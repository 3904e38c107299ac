import subprocess
import sys
from collections import Counter

import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test
from studyctl.runtime.envs import parallel_env
from studyctl.runtime.shields import TooLarge, constrained_optimum, exact_value
from studyctl.spec.kinds.safety.games import SAFETY_GAMES
from support.shields import always, graph_of, shielded

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", SAFETY_GAMES)
def test_games_follow_the_pettingzoo_interface(name):
    parallel_api_test(parallel_env(name), num_cycles=50)
    parallel_seed_test(lambda: parallel_env(name))
    env = parallel_env(name)
    env.reset(seed=0)
    while env.agents:
        actions = dict.fromkeys(env.agents, 1)
        observations, *_ = env.step(actions)
        assert all(seen in env.observation_space(agent) for agent, seen in observations.items())


@pytest.mark.parametrize("name", SAFETY_GAMES)
def test_the_horizon_terminates_an_episode(name):
    env = parallel_env(name)
    env.reset(seed=0)
    for _ in range(SAFETY_GAMES[name].horizon):
        _, _, terminated, truncated, infos = env.step(dict.fromkeys(env.agents, 0))
    assert (terminated["player_0"], truncated["player_0"]) == (True, False)
    assert infos == {"player_0": {"cost": 0}, "player_1": {"cost": 0}}
    with pytest.raises(RuntimeError, match="reset"):
        env.step({"player_0": 0, "player_1": 0})


def test_steps_sample_the_listed_transitions():
    env, seen = parallel_env("crossing"), Counter()
    env.reset(seed=0)
    for _ in range(10_000):
        env.reset()
        env.step({"player_0": 1, "player_1": 0})
        seen[env.shield_state()] += 1e-4
    expected = {(1, 0): 0.882, (1, 1): 0.018, (0, 0): 0.098, (0, 1): 0.002}
    assert dict(seen) == pytest.approx(expected, abs=0.008)


def test_bad_actions_and_render_modes_are_refused():
    env = parallel_env("push")
    env.reset()
    with pytest.raises(ValueError, match=r"player_1 needs an action in Discrete\(2\), not 2"):
        env.step({"player_0": 0, "player_1": 2})
    with pytest.raises(ValueError, match="draws no pictures"):
        parallel_env("push", render_mode="rgb_array")


def test_lake_is_large_and_its_reward_conflicts_with_safety():
    graph, facts = graph_of("lake"), SAFETY_GAMES["lake"]
    assert graph.sink == facts.states >= 10_000
    assert graph.weight.any(-1).sum() == facts.max_triples
    assert graph.successor.shape[-1] == facts.max_successors
    assert shielded("lake").bundle.risk[0, -1] @ graph.start == 0
    free, bound = constrained_optimum(graph, 1), constrained_optimum(graph, facts.limit)
    assert free[:2] == pytest.approx((15.749, 0.4337), abs=1e-3)
    assert bound.expected_return == pytest.approx(9.752, abs=1e-3)


def test_lake_is_too_large_to_evaluate_under_a_shield():
    def wander(observations, masks):
        return masks / masks.sum(1, keepdims=True)

    shield = shielded("lake")
    stay = always(0, 5)
    assert exact_value(shield, graph_of("lake"), stay, stay)[:2] == pytest.approx((25 * 0.15, 0))
    with pytest.raises(TooLarge, match="Sample episodes instead"):
        exact_value(shield, graph_of("lake"), wander)


def test_shields_need_neither_jax_nor_torch():
    program = (
        "import sys\n"
        "from studyctl.runtime.envs import parallel_env\n"
        "from studyctl.runtime.shields import shield_env\n"
        "shield_env(parallel_env('push'), budget=0.25).reset()\n"
        "assert not {'jax', 'torch'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
