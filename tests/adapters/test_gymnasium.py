"""Gymnasium environments, against Gymnasium's own stepping."""

from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from minigrid.core.mission import MissionSpace
from pettingzoo.test import parallel_api_test
from studyctl.runtime.environment import call_factory
from studyctl.runtime.envs.adapters import adapt
from studyctl.runtime.envs.python.env import PythonEnv
from studyctl.runtime.envs.python.repeats import try_seeds
from studyctl.runtime.envs.python.spaces import AgentSpaces
from studyctl.runtime.envs.python.traits import cap_traits
from studyctl.spec.errors import InputError

FORAGING, WAREHOUSE = "lbforaging:Foraging-5x5-2p-1f-v3", "rware:rware-tiny-2ag-v2"
# The agents' observation sizes, and the steps of the TimeLimit.
STOCK = {
    "CartPole-v1": ([4], 500),
    "MountainCar-v0": ([2], 200),
    "Blackjack-v1": ([32 + 11 + 2], None),
    "Taxi-v4": ([500], 200),
    FORAGING: ([9, 9], None),
    WAREHOUSE: ([71, 71], None),
    "MiniGrid-LavaGapS5-v0": ([4 + 147], None),
    "MiniGrid-Fetch-5x5-N2-v0": ([4 + 147 + 5 + 6 + 2], None),
    "BabyAI-PutNextLocal-v0": ([4 + 147 + 72 * 34], None),
}


def made(name, **arguments):
    return call_factory("gymnasium:make", {"id": name, **arguments}, Path(__file__).parent)


def opened(name, labeller=None, **arguments):
    return PythonEnv(made(name, **arguments), labeller, 10_000, None)


class Scripted(gymnasium.Env):
    """Two entries in each space, and a step that returns what it is told to."""

    observation_space = action_space = spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)])

    def __init__(self, reward=(1, 2), terminated=False, info=None):
        self.result = (0, 1), reward, terminated, False, info or {}

    def reset(self, seed=None, options=None):
        return (0, 0), {}

    def step(self, action):
        return self.result


def first_step(env):
    env = adapt(env)
    env.reset()
    return env.step(dict.fromkeys(env.agents, 0))


@pytest.mark.parametrize("name", STOCK)
def test_episodes_are_those_of_gymnasium(name):
    ours, theirs, count = made(name), gymnasium.make(name, disable_env_checker=True), 0
    agents = [f"player_{i}" for i in range(len(STOCK[name][0]))]
    theirs.action_space.seed(0)

    def by_agent(value):
        return dict(zip(agents, value if len(agents) > 1 else [value], strict=True))

    def assert_same(seen, own):
        if isinstance(own, dict):  # missions have their own test
            seen, own = {"player_0": seen["player_0"] | {"mission": 0}}, own | {"mission": 0}
        assert data_equivalence(seen, by_agent(own), exact=True)

    for seed in (3, 4):
        assert_same(ours.reset(seed)[0], theirs.reset(seed=seed)[0])
        while ours.agents:
            action, count = theirs.action_space.sample(), count + 1
            seen, rewards, terminations, truncations, infos = ours.step(by_agent(action))
            own, reward, terminated, truncated, info = theirs.step(action)
            assert_same(seen, own)
            assert rewards == by_agent(reward)
            assert terminations == dict.fromkeys(agents, terminated)
            assert truncations == dict.fromkeys(agents, truncated)
            assert data_equivalence(infos, dict.fromkeys(agents, info), exact=True)
        assert terminated or truncated
    assert count >= 2


@pytest.mark.parametrize("name", STOCK)
@pytest.mark.filterwarnings("error::UserWarning")
def test_trial_play_finds_no_fault(name):
    sizes, limit = STOCK[name]
    parallel_api_test(made(name), num_cycles=50)
    assert [space.size for space in opened(name).spaces] == sizes
    traits = cap_traits(partial(opened, name), None)
    assert (traits.horizon, traits.hidden_cap, traits.warnings(name)) == (limit, None, [])
    # lbforaging places each player apart from where the others ended the episode before.
    assert try_seeds(partial(opened, name)) == (name != FORAGING, False, False, False)


def test_the_shortest_time_limit_counts_and_attributes_do_not():
    def open_env():
        env = gymnasium.make("CartPole-v1", max_episode_steps=40)
        env.unwrapped.horizon = 3
        return PythonEnv(adapt(gymnasium.wrappers.TimeLimit(env, 90)), None, 10_000, None)

    assert cap_traits(open_env, None)[:2] == (40, None)


def test_a_generator_that_ignores_the_seed_is_found_under_many_wrappers():
    class Stubborn(gymnasium.Env):
        observation_space = action_space = spaces.Discrete(9)

        def reset(self, seed=None, options=None):
            self.rng = np.random.default_rng(0)
            return 0, {}

        def step(self, action):
            return self.rng.integers(9), 0.0, False, False, {}

    def open_env():
        env = Stubborn()
        for _ in range(8):
            env = gymnasium.wrappers.TimeLimit(env, 5)
        return PythonEnv(adapt(env), None, 100, None)

    with pytest.raises(InputError, match=r"reset starts env\.unwrapped\.rng from the same state"):
        try_seeds(open_env)


def test_a_mask_reaches_the_agent_and_a_labeller_the_simulator():
    env = opened("Taxi-v4", lambda step: {f"in_{step.env.unwrapped.s}"})
    for step in env.random_episode(0, limit=20):
        ((vector, mask),) = step.observations
        assert set(step.labels) == {f"in_{vector.argmax()}"}
        assert mask.tolist() == env.env.unwrapped.action_mask(vector.argmax()).tolist()


@pytest.mark.parametrize("name", ["MiniGrid-Fetch-5x5-N2-v0", "BabyAI-MiniBossLevel-v0"])
def test_missions_and_their_numbers_are_one_to_one(name):
    env, pairs = made(name), set()
    for seed in range(60):
        numbers = env.reset(seed)[0]["player_0"]["mission"]
        pairs.add((env.unwrapped.mission, tuple(numbers)))
    missions, numbers = map(set, zip(*pairs, strict=True))
    assert len(missions) == len(numbers) == len(pairs) > 20


def test_a_mission_that_varies_unannounced_is_refused():
    env = gymnasium.make("MiniGrid-Fetch-5x5-N2-v0", disable_env_checker=True)
    env.observation_space["mission"] = MissionSpace(lambda: "fetch it")
    with pytest.raises(InputError, match="not one of those in the environment's MissionSpace"):
        adapt(env).reset(0)


def test_pictures():
    env = opened("CartPole-v1", render_mode="rgb_array")
    env.reset(0)
    assert env.render().shape == (400, 600, 3)

    class OldStyle(Scripted):
        render_mode = "rgb_array"

        def render(self, mode="human"):
            return mode

    assert adapt(OldStyle()).render() == "rgb_array"


def test_infos_with_an_entry_per_agent_are_dealt_out():
    info = {"action_mask": ([1, 0], [0, 1, 1]), "cost": np.array([0, 2]), "labels": ["p", "q"]}
    assert first_step(Scripted(info=info))[4] == {
        "player_0": {"action_mask": [1, 0], "cost": 0, "labels": ["p", "q"]},
        "player_1": {"action_mask": [0, 1, 1], "cost": 2, "labels": ["p", "q"]},
    }
    assert first_step(Scripted(info={"cost": 3}))[4]["player_1"] == {"cost": 3}


def test_one_reward_for_tuples_needs_n_agents():
    env = Scripted(reward=5)
    with pytest.raises(InputError, match="Is this one agent or 2"):
        first_step(env)
    env.n_agents = 2
    assert first_step(env)[1] == {"player_0": 5, "player_1": 5}


def test_what_cannot_be_trained_is_named():
    with pytest.raises(InputError, match=r"vector environment.*training\.num_envs"):
        adapt(gymnasium.make_vec("CartPole-v1", 2))
    with pytest.raises(InputError, match="a has the unsupported action space MultiBinary"):
        AgentSpaces("a", spaces.Discrete(2), spaces.MultiBinary(2))
    with pytest.raises(InputError, match="gives 3 values as its reward"):
        first_step(Scripted(reward=[1, 2, 3]))
    with pytest.raises(InputError, match="player_1 finished at step 1 while"):
        list(PythonEnv(adapt(Scripted(terminated=[False, True])), None, 9, None).random_episode(0))
    old = Scripted()
    old.result = old.result[:4]
    with pytest.raises(InputError, match=r"step must return \(observation, reward, terminated"):
        first_step(old)
