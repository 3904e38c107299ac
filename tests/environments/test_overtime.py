"""A cap that only trained agents reach is judged by letting them play past it."""

from functools import partial

import numpy as np
import pytest
from studyctl.runtime.envs.python.env import PythonEnv
from studyctl.runtime.safety import run_ippo
from studyctl.runtime.shields import Shield
from studyctl.runtime.training.python import PythonCollector
from studyctl.spec import InputError
from studyctl.spec.kinds.safety.settings import SafetySettings
from support.habits import Walk, walk
from support.training import run_profile

pytestmark = pytest.mark.slow

QUESTION = "trained agents' episodes went on and ended by themselves at step 9.*`horizon: 3`"


class Skilled(Walk):
    """Only trained agents outlive step `early`, where others' episodes end as `fails` says."""

    is_trained = False  # stands in for a skill that takes long to learn

    def step(self, actions):
        seen, rewards, *flags, infos = super().step(actions)
        if self.clock == self.early and not self.is_trained:
            self.agents = []
            flags = [{"walker": (self.fails == "truncated") == cut} for cut in (False, True)]
        return seen, rewards, *flags, infos


class Shielded(Skilled):
    max_successors = 1

    def shield_state(self):
        return 0


@pytest.fixture(autouse=True)
def trained_in_evaluation(monkeypatch):
    play = PythonCollector._episode

    def episode(collector, env: PythonEnv, *arguments):
        env.env.unwrapped.is_trained = True
        return play(collector, env, *arguments)

    monkeypatch.setattr(PythonCollector, "_episode", episode)


CLIFF = {"horizon": 3, "early": 2, "fails": "terminated", "length": 9}
SNAKE = {"max_steps": 3, "early": 3, "fails": "truncated", "length": 9}


def run_safety(env_args, env="Skilled", **settings):
    chosen = {"focal": "walker", "limit": 0.1, "episodes": 5, "max_episode_steps": 50}
    task = SafetySettings(env=f"{__name__}:{env}", env_args=env_args, **chosen, **settings)
    return run_profile(task, 256, kind="safety")


def run_temporal(env_args):
    task = walk(env=f"{__name__}:Skilled", formula="G !absent")
    return run_profile(task.model_copy(update={"env_args": env_args}), 64)


@pytest.mark.parametrize(
    ("run", "env_args"), [(run_safety, CLIFF), (run_safety, SNAKE), (run_temporal, CLIFF)]
)
def test_episodes_that_outlive_the_cap_and_end_raise_the_question(run, env_args):
    with pytest.raises(InputError, match=QUESTION):
        run(env_args)


@pytest.mark.parametrize("condition", ["ordinary", "combined"])
def test_a_shielded_agent_plays_on_too(condition):
    shield = Shield(graph="learned", collect_steps=300, infeasible_start="least_risk")
    shield = shield.model_copy(update={"condition": condition})
    with pytest.raises(InputError, match=QUESTION):
        run_ippo(partial(Shielded, **SNAKE), shield=shield, limit=0.1, steps=256)


def test_a_cap_stands_and_is_recorded_if_episodes_never_end():
    endless = {"ends": "never"}
    assert run_temporal(CLIFF | endless)[1].facts["environment"]["hidden_cap"] == 3
    assert run_safety(SNAKE | endless)[0]["inferred_cap"] == 3


def test_a_cap_that_the_environment_keeps_is_no_cut():
    outcome, workspace = run_safety(SNAKE | {"length": 3, "ends": "truncated"})
    assert "inferred_cap" not in outcome
    assert np.all(workspace.files["history.npz"]["episode_length"] == 3)
