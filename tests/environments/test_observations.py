"""What an environment returns is held to its spaces, and to PettingZoo's API."""

import numpy as np
import pytest
from gymnasium import spaces
from studyctl.runtime.envs.python.env import PythonEnv
from studyctl.runtime.envs.python.spaces import AgentSpaces
from studyctl.runtime.kinds.temporal import check
from studyctl.spec import InputError
from support.habits import Walk, walk
from support.training import ROOT, run_profile

BYTES, UNIT = spaces.Box(0, 255, (2,), np.uint8), spaces.Box(0, 1, (2,))


def flat(space, observation):
    return AgentSpaces("ann", space, spaces.Discrete(2)).observe(observation, {}).vector.tolist()


def test_the_layout_is_gymnasiums():
    counts = spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[1, -1], [0, 5]])
    inner = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary((2, 2)), BYTES])
    wide = spaces.Box(-np.inf, np.inf, (2, 3), np.float64)
    space = spaces.Dict([("z", counts), ("a", inner), ("m", wide), ("t", spaces.Text(3))], seed=0)
    for sample in (space.sample() for _ in range(20)):
        assert flat(space, sample) == spaces.flatten(space, sample).astype(np.float32).tolist()


@pytest.mark.parametrize(
    ("space", "observation", "cause"),
    [
        (BYTES, np.array([0, 0.75]), "entry 1 is 0.75, which .* would turn into 0. Declare"),
        (BYTES, np.array([256, 1]), "entry 0 is 256, which .* would turn into 0"),
        (BYTES, [3, -1], "entry 1 is -1"),
        (BYTES, [np.nan, 1], "entry 0 is nan"),
        (spaces.MultiBinary(2), [0.5, 1], "entry 0 is 0.5"),
        (spaces.Dict(a=UNIT, b=BYTES), {"a": [0, 0], "b": [1, 0.5]}, r"entry 1 is 0.5 in \['b'\]"),
        (UNIT, [0, 1100], r"entry 1 is 1100.0, far outside the bounds \[0, 1\]. Scale"),
        (spaces.Box(0, np.inf, (2,)), [1e9, -50], "entry 1 is -50.0, far outside"),
        (spaces.Discrete(3), 1.5, "1.5. Make observation_space"),
        (spaces.Discrete(3), 4, "4. Make observation_space"),
        (UNIT, [1], "Make observation_space"),
    ],
)
def test_an_observation_that_would_lose_its_meaning_is_refused(space, observation, cause):
    with pytest.raises(InputError, match=f"ann's observation does not fit its space.*{cause}"):
        flat(space, observation)


@pytest.mark.parametrize(
    ("space", "observation", "cause"),
    [
        (spaces.Box(0, 2**40, (1,), np.int64), [1_700_000_001], "would turn into 1700000000"),
        (spaces.Box(0, np.inf, (1,)), [2**24 + 1], "would turn into 16777216"),
        (spaces.Box(0, 1e4, (1,), np.float16), [5000.5], "would turn into 5000"),
        (spaces.Box(100, 101, (1,), np.float16), [100.03], "would turn into 100"),
    ],
)
def test_a_number_that_its_float_cannot_hold_is_refused(space, observation, cause):
    with pytest.raises(InputError, match=cause):
        flat(space, np.array(observation))


def test_harmless_departures_pass():
    assert flat(spaces.Box(0, 2**40, (2,), np.int64), [2**24 - 1, 2**30]) == [2**24 - 1, 2**30]
    assert flat(spaces.Box(0, 255, (2,), np.float16), [0.1, 200.3]) == [np.float16(0.1), 200.25]
    assert flat(spaces.Box(0, np.inf, (1,), np.float64), [1e9 + 0.5]) == [1e9]
    assert flat(UNIT, np.array([0.1, 1.5])) == [np.float32(0.1), 1.5]
    assert flat(BYTES, [3.0, 255.0]) == [3, 255]
    assert flat(spaces.MultiDiscrete([2, 2]), (2, 0)) == [0, 0, 1, 0]


@pytest.mark.parametrize(
    "space",
    [spaces.Sequence(UNIT), spaces.Space(), spaces.Dict(a=spaces.Graph(UNIT, None)), (3,)],
    ids=["sequence", "custom", "nested", "no space"],
)
def test_a_space_that_cannot_be_flattened_is_named(space):
    with pytest.raises(InputError, match="ann's observation space cannot be flattened"):
        flat(space, None)


class Tutorial(Walk):
    """Has spaces only after a reset, and a mask that they do not declare. It allows hits alone."""

    def observation_space(self, agent):
        return self.seen

    def reset(self, seed=None, options=None):
        self.seen = spaces.Box(0, 5, (1,))
        return super().reset(seed)

    def roll(self):
        seen = super().roll()["walker"]
        return {"walker": {"observation": seen, "action_mask": np.arange(2) == self.die % 2}}


@pytest.mark.slow
def test_late_spaces_and_an_undeclared_mask_are_used():
    settings = walk(env=f"{__name__}:Tutorial", formula="G hit")
    assert check(settings, ROOT) == []
    outcome, workspace = run_profile(settings, 64)
    assert outcome["agents"]["walker"]["successes"] == 40
    assert workspace.files["history.npz"]["episode_success"].all()


class Cornered(Walk):
    def roll(self):
        return {"walker": {"observation": [0], "action_mask": [0, self.clock == 0]}}


def test_the_check_says_that_a_cornered_agent_plays_a_forbidden_action():
    (warning,) = check(walk(env=f"{__name__}:Cornered"), ROOT)
    assert "plays its first action, though that is forbidden" in warning


def test_an_undeclared_mask_may_corner_an_agent_but_not_from_the_start():
    agent = AgentSpaces("ann", spaces.Dict(x=UNIT), spaces.Discrete(3))
    cornered = {"x": [0, 1], "action_mask": [0, 0, 0]}
    assert agent.observe(cornered, {}).mask.tolist() == [True, False, False]
    with pytest.raises(InputError, match="allows no action"):
        agent.observe(cornered, {}, first=True)


@pytest.mark.parametrize("cap", [None, 2])
@pytest.mark.parametrize(
    ("method", "old", "cause"),
    [
        ("reset", lambda env: Walk.reset(env), "old-style reset: .*'seed'"),
        ("reset", lambda env, seed: Walk.reset(env)[0], "old-style reset that returns the obs"),
        ("reset", lambda env, seed: None, "a reset that returns NoneType"),
        ("step", lambda env, actions: Walk.step(env, actions)[:4], "old-style step that returns 4"),
    ],
)
def test_an_old_style_call_is_named(method, old, cause, cap):
    env = type("Old", (Walk,), {method: old})()
    with pytest.raises(InputError, match=cause):
        list(PythonEnv(env, None, 10, cap).random_episode(0))
