"""PettingZoo's turn-based games, against its own loop over `agent_iter`."""

from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test
from pettingzoo.utils import BaseWrapper
from studyctl.runtime.environment import call_factory
from studyctl.runtime.envs.adapters import adapt
from studyctl.runtime.envs.python.env import PythonEnv
from studyctl.runtime.envs.python.repeats import try_seeds
from studyctl.runtime.envs.python.traits import Traits, cap_traits
from studyctl.spec.errors import InputError

TIC_TAC_TOE = "pettingzoo.classic.tictactoe_v3:env"
GAMES = [
    TIC_TAC_TOE,
    "pettingzoo.classic.connect_four_v3:env",
    "pettingzoo.classic.rps_v2:env",  # no masks, and a max_cycles that does not count turns
    "mpe2.simple_speaker_listener_v4:env",  # unequal agents, and rewards after each round
]


def opened(name, **arguments):
    return PythonEnv(call_factory(name, arguments, Path(__file__).parent), None, 10_000, None)


@pytest.mark.parametrize("name", GAMES)
@pytest.mark.parametrize("seed", range(3))
def test_episodes_are_those_of_pettingzoo(name, seed):
    ours, theirs, random = opened(name).env, resolve_name(name)(), np.random.default_rng(seed)
    theirs.reset(seed=seed)
    seen, infos = ours.reset(seed)
    accrued = dict.fromkeys(ours.agents, 0.0)
    terminations = truncations = dict.fromkeys(ours.agents, False)
    for agent in theirs.agent_iter():
        own, reward, terminated, truncated, _ = theirs.last()
        board = own["observation"] if isinstance(own, dict) else own
        np.testing.assert_array_equal(seen[agent]["observation"], board)
        assert (terminations[agent], truncations[agent]) == (terminated, truncated)
        assert accrued[agent] == pytest.approx(reward)
        accrued[agent] = 0.0
        if terminated or truncated:
            assert ours.agents == ours.env.agents == []
            theirs.step(None)
            continue
        legal = own["action_mask"] if isinstance(own, dict) else [1] * theirs.action_space(agent).n
        assert infos[agent]["action_mask"].tolist() == list(legal)
        assert {a: seen[a]["turn"] for a in seen} == {a: a == agent for a in theirs.agents}
        assert all(infos[a]["action_mask"].sum() == 1 for a in seen if a != agent)
        actions = {a: random.choice(np.flatnonzero(infos[a]["action_mask"])) for a in seen}
        theirs.step(actions[agent])
        seen, rewards, terminations, truncations, infos = ours.step(actions)
        accrued = {a: accrued[a] + rewards[a] for a in accrued}
    assert set(accrued.values()) == {0}


@pytest.mark.parametrize("name", GAMES)
def test_trial_play_finds_no_fault(name):
    parallel_api_test(opened(name).env, num_cycles=60)
    assert cap_traits(partial(opened, name), None) == Traits()
    assert try_seeds(partial(opened, name)) == (True, False, False, False)


def test_the_loser_is_told_in_the_winners_turn():
    env = opened(TIC_TAC_TOE, render_mode="rgb_array", screen_height=90)
    first, second = env.reset(0)
    assert (first.vector[-2:].tolist(), second.vector[-2:].tolist()) == ([0, 1], [1, 0])
    for choices in ([0, 0], [0, 3], [1, 0], [0, 4]):
        assert not env.play(np.array(choices)).terminated
    seen, rewards, terminations, _, _ = env.env.step({"player_1": 2, "player_2": 0})
    assert (rewards, set(terminations.values())) == ({"player_1": 1, "player_2": -1}, {True})
    assert seen["player_2"]["observation"].sum(axis=(0, 1)).tolist() == [2, 3]
    assert env.render().shape == (90, 90, 3)


def test_agents_must_finish_together():
    class Resigning(BaseWrapper):
        def step(self, action):
            super().step(action)
            if action is not None:
                self.unwrapped.terminations["player_2"] = True

    env = PythonEnv(adapt(Resigning(resolve_name(TIC_TAC_TOE)())), None, 100, None)
    with pytest.raises(InputError, match="player_2 finished at step 1 while"):
        list(env.random_episode(0))
