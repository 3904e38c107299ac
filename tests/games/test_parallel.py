"""What holds for every game, and the PettingZoo form."""

import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test
from studyctl.runtime.envs import make_game, parallel_env
from studyctl.runtime.envs.game import Game, Step
from studyctl.spec.catalog import GAMES
from studyctl.spec.errors import InputError
from support.games import compiled, nth, sample

pytestmark = pytest.mark.slow

# Observation length, actions, and the sizes that training time depends on: dense, sparse, slots.
SIZES = {
    "stag_hunt": (5, 2, (5, 0, 0)),
    "classic_2": (324, 5, (1, 75, 2)),
    "classic_3": (405, 5, (1, 106, 3)),
    "territory": (3970, 9, (543, 2061, 19)),
    "coins": (606, 7, (246, 360, 3)),
    "harvest": (2593, 8, (129, 1192, 45)),
}
every_game = pytest.mark.parametrize("name", SIZES)


class Corridor(Game):
    """No layout, unequal agents, a mask, and an end after two steps to the right."""

    agents, num_actions, propositions, horizon = ("a", "b"), (2, 3), ("out",), 5

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, actions, chance):
        state += actions[0]
        return Step(state, jnp.stack([state == 2]), state == 2)

    def observe(self, state, agent):
        return jnp.full(agent + 1, -state, jnp.float32)

    def action_mask(self, state, agent):
        return jnp.arange(3) <= state if agent else None


def play(env, seed):
    """One episode of random actions that depend on nothing."""
    random, steps = np.random.default_rng(0), [env.reset(seed)]
    while env.agents:
        steps.append(env.step({a: random.integers(env.action_space(a).n) for a in env.agents}))
    return steps


@pytest.mark.parametrize("name", GAMES)
def test_the_catalog_tells_the_truth(name):
    game, facts = make_game(name), GAMES[name]
    assert (game.agents, game.propositions) == (facts.agents, facts.propositions)
    assert game.horizon == facts.horizon


@every_game
def test_sizes_and_types(name):
    game, (length, actions, sizes) = compiled(name)[0], SIZES[name]
    state, layout = nth(sample(name, "reset"), 0), game.layout
    features = jax.eval_shape(lambda state: game.observe(state, 1), state)
    assert (len(layout.source), set(game.num_actions)) == (length, {actions})
    assert (layout.dense_size, layout.sparse_size, len(features.slot)) == sizes
    assert set(layout.source) - {-1} == set(range(sizes[0] + sizes[1]))
    assert [part.dtype for part in features[:3]] == [np.float32, np.int32, np.float32]
    assert (features.id is None) == (layout.distinct is None)
    chance = nth(sample(name, "draw"), 0)
    after = jax.eval_shape(game.step, state, np.zeros(len(game.agents), np.int32), chance).state
    for first, later in zip(jax.tree.leaves(state), jax.tree.leaves(after), strict=True):
        assert (first.shape, first.dtype) == (later.shape, later.dtype)


@every_game
@pytest.mark.filterwarnings("error")
def test_pettingzoo_api_and_seed_tests(name):
    parallel_api_test(parallel_env(name), num_cycles=GAMES[name].horizon)
    parallel_seed_test(lambda: parallel_env(name))


@every_game
def test_an_episode(name):
    env = parallel_env(name, render_mode="rgb_array")
    (_, infos), *steps = play(env, seed=1)
    assert all(info == {"labels": set()} for info in infos.values())
    for seen, rewards, _, _, infos in steps:
        assert all(env.observation_space(agent).contains(seen[agent]) for agent in seen)
        assert set(rewards.values()) == {0}
        assert infos["player_0"]["labels"] <= set(GAMES[name].propositions)
    _, _, terminated, truncated, _ = steps[-1]
    assert set(truncated.values()) == {len(steps) == GAMES[name].horizon}
    assert not any(terminated.values()) or GAMES[name].stops_early
    last = env.render()
    env.reset(seed=1)
    assert (last.dtype, last.shape[2], last.shape) == (np.uint8, 3, env.render().shape)
    assert (last != env.render()).any()


def test_seeds_decide_episodes():
    def episodes(seed):
        env = parallel_env("classic_2")
        return [b"".join(s[0]["player_0"].tobytes() for s in play(env, k)) for k in (seed, None)]

    assert episodes(1) == episodes(1)
    assert len({*episodes(1), *episodes(2)}) == 4


def test_a_game_object():
    env = pickle.loads(pickle.dumps(parallel_env(Corridor())))
    _, infos = env.reset()
    assert infos["b"]["action_mask"].tolist() == [1, 0, 0]
    assert "action_mask" not in infos["a"]
    env.step({"a": 1, "b": 0})
    seen, _, terminated, truncated, infos = env.step({"a": jnp.int32(1), "b": np.int8(0)})
    assert (seen["a"].tolist(), seen["b"].tolist()) == ([-2], [-2, -2])
    assert (terminated["a"], truncated["a"], infos["a"]["labels"]) == (True, False, {"out"})
    assert env.agents == []


def test_a_games_rewards_and_truncation_are_passed_on():
    class Paid(Corridor):
        def step(self, state, actions, chance):
            step = super().step(state, actions, chance)
            return step._replace(rewards=jnp.array([0.5, -2]), truncated=step.state == 1)

    env = parallel_env(Paid())
    env.reset()
    assert env.step({"a": 0, "b": 0})[3] == {"a": False, "b": False}
    _, rewards, terminated, truncated, _ = env.step({"a": 1, "b": 0})
    assert rewards == {"a": 0.5, "b": -2}
    assert (terminated["b"], truncated["b"], env.agents) == (False, True, [])


@pytest.mark.parametrize("action", [-1, 2, 0.5, "stag", None, [1]])
def test_a_bad_action_is_refused(action):
    env = parallel_env("stag_hunt")
    env.reset()
    with pytest.raises(ValueError, match=r"of player_1 is not in Discrete\(2\)"):
        env.step({"player_0": 0, "player_1": action})


def test_misuse_is_named():
    with pytest.raises(InputError, match=r"no built-in game 'coin'.*coins"):
        parallel_env("coin")
    with pytest.raises(TypeError, match="Game object"):
        parallel_env(Corridor)
    with pytest.raises(ValueError, match="rgb_array"):
        parallel_env("coins", render_mode="human")
    env = parallel_env("stag_hunt", render_mode="rgb_array")
    for call in (env.render, lambda: env.step({})):
        with pytest.raises(RuntimeError, match=r"Call reset\(\)"):
            call()
    env.reset()
    with pytest.raises(ValueError, match="no action for player_1"):
        env.step({"player_0": 0})


def test_importing_the_package_loads_no_jax():
    check = "import sys, studyctl.runtime.envs; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
