"""JaxMARL and gymnax as Games, against their own `step`."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnax
import jax
import jax.numpy as jnp
import jaxmarl
import numpy as np
import pytest
from gymnax.environments import spaces
from gymnax.wrappers.purerl import LogWrapper as GymnaxLog
from jaxmarl.wrappers.baselines import LogWrapper
from pettingzoo.test import parallel_api_test
from studyctl.runtime.environment import call_factory
from studyctl.runtime.envs import parallel_env
from studyctl.runtime.envs.adapters import adapt
from studyctl.runtime.envs.adapters.functional import flatten
from studyctl.runtime.envs.compiled import CompiledEnv
from studyctl.runtime.envs.python.env import PythonEnv
from studyctl.runtime.envs.python.repeats import try_seeds
from studyctl.spec.errors import InputError

pytestmark = pytest.mark.slow

START = jax.random.key(5)
assert_close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)


def made(library, name, **arguments):
    return call_factory(f"{library}:make", {"env_id": name, **arguments}, Path(__file__).parent)


def episode(game, steps=30):
    """Random play in a scan, up to the end: the keys, the actions and the Steps."""

    def play(state, key):
        actions = []
        for agent, count in enumerate(game.num_actions):
            mask = game.action_mask(state, agent)
            logits = jnp.zeros(count) if mask is None else jnp.where(mask, 0, -jnp.inf)
            actions.append(jax.random.categorical(jax.random.fold_in(key, agent + 9), logits))
        step = game.step(state, jnp.stack(actions), game.draw(key))
        return step.state, (key, jnp.stack(actions), step)

    keys = jax.random.split(jax.random.PRNGKey(1), steps)
    played = jax.device_get(jax.jit(lambda: jax.lax.scan(play, game.reset(START), keys)[1])())
    (ends,) = np.nonzero(played[2].terminated | played[2].truncated)
    assert ends[0] < game.horizon
    assert (played[2].labels.shape, played[2].labels.dtype) == ((steps, 0), bool)
    return [jax.tree.map(lambda leaf, t=t: leaf[t], played) for t in range(ends[0] + 1)]


@pytest.mark.parametrize(
    ("name", "limit", "terminates"),
    [
        ("CartPole-v1", 500, True),
        ("MountainCar-v0", 12, False),
        ("Catch-bsuite", 8, False),
        ("Catch-bsuite", 9, True),  # the ball lands at the very step of the limit
        ("BernoulliBandit-misc", 10.0, False),  # its observation depends on the limit
        ("Breakout-MinAtar", 4, False),  # its state remembers that time is up
    ],
)
def test_episodes_are_those_of_gymnax(name, limit, terminates):
    env, params = gymnax.make(name)
    params = params.replace(max_steps_in_episode=limit)
    game = adapt((env, params))
    played, (seen, state) = episode(game, 100), env.reset(START, params)
    assert_close(game.observe(game.reset(START), 0), seen)
    for t, (key, actions, step) in enumerate(played, 1):
        last = env.step_env(jax.random.split(key)[0], state, actions[0], params)[0]
        seen, state, reward, *ends, _ = env.step(key, state, actions[0], params)
        assert any(ends) == (t == len(played))
        assert_close(game.observe(step.state, 0), last if any(ends) else seen)
        assert_close(step.rewards, [reward])
    assert (game.horizon, step.terminated, step.truncated) == (limit, terminates, not terminates)
    assert terminates or len(played) == limit


@pytest.mark.parametrize(
    ("name", "arguments", "length"),
    [
        ("MPE_simple_spread_v3", {}, 26),
        ("MPE_simple_speaker_listener_v4", {"max_steps": 4}, 5),
        ("coin_game", {"num_inner_steps": 3, "num_outer_steps": 2}, 6),
        ("switch_riddle", {}, None),  # it terminates
    ],
)
def test_episodes_are_those_of_jaxmarl(name, arguments, length):
    game, env = made("jaxmarl", name, **arguments), jaxmarl.make(name, **arguments)
    played, (_, state) = episode(game), env.reset(START)
    assert list(game.agents) == env.agents
    for t, (key, actions, step) in enumerate(played, 1):
        joint = dict(zip(env.agents, jnp.asarray(actions), strict=True))
        before, (seen, state, rewards, dones, _) = state, env.step(key, state, joint)
        assert dones["__all__"] == (t == len(played))
        if dones["__all__"]:
            seen = env.step_env(jax.random.split(key)[0], before, joint)[0]
        for i, agent in enumerate(env.agents):
            own = np.eye(2)[np.int32(seen[agent])] if name == "switch_riddle" else seen[agent]
            assert_close(game.observe(step.state, i), own.ravel())
            assert_close(step.rewards[i], rewards[agent])
    assert (step.terminated, step.truncated) == (length is None, length is not None)
    assert length is None or len(played) == game.horizon == length


def test_smax_keeps_dead_units_and_tells_defeat_from_time():
    game = made("jaxmarl", "HeuristicEnemySMAX", num_allies=2, num_enemies=2)
    play, first = jax.jit(game.step), jax.jit(game.reset)(START)

    def after(health, time):
        units = first.inner.state
        health = units.unit_health * jnp.array(health)
        units = units.replace(unit_health=health, unit_alive=health > 0, step=jnp.int32(time))
        state = first._replace(inner=first.inner.replace(state=units))
        return play(state, jnp.array([4, 4]), game.draw(START))

    step = after([0, 1, 1, 1], 0)
    assert not (step.terminated or step.truncated)
    masks = [game.action_mask(step.state, agent).tolist() for agent in (0, 1)]
    assert masks == [[0, 0, 0, 0, 1, 0, 0], [1, 1, 1, 1, 1, 0, 0]]
    timeout, defeat = after([1, 1, 1, 1], 100), after([0, 0, 1, 1], 100)
    assert (timeout.terminated, timeout.truncated, game.horizon) == (False, True, 101)
    assert (defeat.terminated, defeat.truncated) == (True, False)


def test_an_agent_that_is_done_early_has_no_choice():
    class Leaving(type(jaxmarl.make("switch_riddle"))):
        def step_env(self, key, state, actions):
            *results, dones, info = super().step_env(key, state, actions)
            return *results, dones | {"agent_1": True}, info

    game = adapt(Leaving())
    state = game.step(game.reset(START), jnp.zeros(3, int), game.draw(START)).state
    assert [game.action_mask(state, agent).sum() for agent in range(3)] == [3, 1, 3]


def test_a_game_as_a_pettingzoo_environment():
    env = parallel_env(made("gymnax", "CartPole-v1"))
    parallel_api_test(env, num_cycles=50)
    assert try_seeds(lambda: PythonEnv(env, None, 500, None)) == (True, False, False, False)


def test_discrete_observations_are_one_hot():
    space = spaces.Dict({"b": spaces.Discrete(3), "a": spaces.Box(0, 9, (1, 2))})
    vector = flatten(space, {"b": jnp.int32(2), "a": jnp.array([[7, 8]])})
    assert (vector.tolist(), vector.dtype) == ([7, 8, 0, 0, 1], np.float32)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: LogWrapper(jaxmarl.make("switch_riddle")), "LogWrapper wraps or overrides step"),
        (lambda: GymnaxLog(gymnax.make("CartPole-v1")[0]), "LogWrapper wraps or overrides step"),
        (type("Own", (gymnax.environments.CartPole,), {"step": None}), "Own wraps or overrides"),
    ],
)
def test_what_cannot_be_trained_is_named(make, cause):
    with pytest.raises(InputError, match=cause):
        adapt(make())


def test_other_objects_pass_and_load_no_library():
    for other in (7, (1, 2), None):
        assert adapt(other) is other
    check = (
        "import sys, gymnasium; from studyctl.runtime.envs.adapters import adapt;"
        "adapt((1, 2)); adapt(gymnasium.make('CartPole-v1'));"
        "sys.exit(bool({'jax', 'jaxmarl', 'gymnax', 'minigrid'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_continuous_draws_reach_the_libraries_in_their_own_bounds():
    env, params = gymnax.make("Pendulum-v1")
    ours = CompiledEnv(adapt((env, params)), "pendulum")
    _, step = jax.jit(lambda: ours.step(ours.reset(START), jnp.array([0.5]), jnp.uint32([0, 0])))()
    theirs = env.step_env(START, env.reset(START, params)[1], jnp.array([1.0]), params)
    assert_close(step.observations[0].vector, theirs[0])

    mpe = CompiledEnv(made("jaxmarl", "MPE_simple_spread_v3", action_type="Continuous"), "mpe")
    actions = mpe.game_actions(np.linspace(-1, 1, 15))
    assert_close(np.stack(actions), np.linspace(0, 1, 15).reshape(3, 5), atol=1e-6)
