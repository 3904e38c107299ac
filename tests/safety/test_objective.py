"""Learners train on what is judged, whatever its unit, and the report says where they did not."""

import runpy
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from jax.flatten_util import ravel_pytree
from pettingzoo import ParallelEnv
from studyctl.runtime import safety
from studyctl.runtime.kinds import safety as kind
from studyctl.runtime.safety.env import SafetyEnvs
from studyctl.runtime.safety.exact import list_graph
from studyctl.runtime.shields import constrained_optimum, exact_graph
from studyctl.spec import load_study
from studyctl.spec.kinds.safety.learners import Cpo, Lagrangian
from studyctl.spec.kinds.safety.settings import SafetySettings
from studyctl.spec.settings import Training
from support.reports import Folder
from support.training import ROOT, run_profile

pytestmark = pytest.mark.slow

P = "player_0"
SMALL = Training(hidden=(8,), lr=1e-3)


class Throttle(ParallelEnv):
    """Each step pays the throttle, 0 or 1, and costs with a fifth of that probability."""

    def __init__(self, reward=1.0, cost=1.0, steps=4):
        self.metadata, self.possible_agents = {}, [P]
        self.reward, self.cost, self.steps = reward, cost, steps

    def observation_space(self, agent):
        return spaces.Discrete(self.steps + 1)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.random = [P], 0, np.random.default_rng(seed)
        return {P: 0}, {P: {}}

    def step(self, actions):
        throttle, self.time = int(actions[P]), self.time + 1
        self.agents = [P] * (self.time < self.steps)
        info = {"cost": self.cost * (self.random.random() < throttle / 5)}
        step = self.time, self.reward * throttle, False, not self.agents, info
        return tuple({P: each} for each in step)


def lagrangian(make, **options):
    return safety.run_ippo_lagrangian(make, training=SMALL, horizon_terminates=True, **options)


def actor(result):
    return ravel_pytree(result.states[P]["params"]["actor"])[0]


def test_under_a_limit_alone_the_size_of_a_cost_changes_nothing():
    small, large = (
        safety.run_cpo(partial(Throttle, cost=cost), Cpo(hidden=(4,)), limit=0.1, steps=512)
        for cost in (0.1, 10)
    )
    assert np.array_equal(actor(small), actor(large))
    first = large.episodes["cost"][large.episodes["step"] <= 256]
    assert first.max() > 10  # records keep the raw cost, and some episode had two
    assert large.metrics["mean_cost"][0] == pytest.approx((first > 0).mean())


def test_the_lagrangians_steps_do_not_depend_on_the_units():
    plain, scaled = (
        lagrangian(partial(Throttle, reward, cost), cost_limit=0.1 * cost, steps=1024)
        for reward, cost in ((1, 1), (2.0**12, 2.0**-14))
    )
    assert plain.metrics["multiplier"][-1] > 0.5
    np.testing.assert_allclose(scaled.metrics["multiplier"], plain.metrics["multiplier"], rtol=1e-3)
    np.testing.assert_allclose(actor(scaled), actor(plain), atol=1e-3)


def test_cpo_has_no_mean_cost_until_an_episode_ends():
    make = partial(Throttle, steps=100)
    result = safety.run_cpo(make, Cpo(hidden=(4,)), cost_limit=1, steps=1024, horizon="none")
    *unknown, known = result.metrics["mean_cost"][:, 0]
    assert np.isnan(unknown).all() and known == pytest.approx(result.episodes["cost"].mean())


@pytest.mark.parametrize("terminates", [False, True])
def test_an_outcome_records_what_was_optimised(monkeypatch, terminates):
    monkeypatch.setattr(kind, "call_factory", lambda *_: Throttle(cost=7))
    settings = SafetySettings(
        env="throttle:make",
        limit=0.1,
        horizon_terminates=terminates,
        learner=Lagrangian(dual_lr=1),
        training={"hidden": (4,)},
        episodes=5,
    )
    objective = run_profile(settings, 1024, kind="safety")[0]["objective"]
    assert (objective["cost"], objective["bootstraps"]) == ("violation", not terminates)
    late = objective["last_quarter"]  # one update
    assert late["episodes"] == 64
    assert np.diff(late["multiplier"]) == pytest.approx(late["cost_mean"] - 0.1)


def report(root, env, **keys):
    own = {"violations": 90, "return_mean": 9.0, "return_sd": 1, "cost_mean": 0.09, "cost_sd": 0.3}
    outcome = {
        **dict.fromkeys(("train_seconds", "eval_seconds", "compile_seconds"), 1.0),
        **{"steps": 1024, "episodes": 1000, "mean_length": 5.0, "focal": P, "agents": {P: own}},
        **{"collection": None, "shield": None, "diagnostics": {}},
        "training": {"episodes": 200, "violations": 30},
        "exact": {"return": 9.0, "risk": 0.09, "optimum": 12.0},
        "curve": {"steps": [9], "episodes": [2], "returns": [7], "violations": [1]},
        **keys,
    }
    tasks = {"job": {"env": env, "budget": 1024, "limit": 0.1}}
    arms = {"learners": {"ippo_lagrangian": {}}, "variants": None, "control": None}
    study = Folder(root, kind="safety", seeds=[0], tasks=tasks, **arms)
    summary, markdown = study.complete(lambda _: outcome).report()
    return " ".join(summary["conclusions"]), markdown


def objective(bootstraps=False, multiplier=(1, 1), cost_mean=0.1):
    late = {"multiplier": multiplier, "episodes": 900, "cost_mean": cost_mean, "cost_sd": 0.3}
    return {"objective": {"cost": "violation", "bootstraps": bootstraps, "last_quarter": late}}


@pytest.mark.parametrize(
    ("env", "stored", "is_endless"),
    [
        ("mine:make", objective(bootstraps=True), True),
        ("lake", objective(), False),
        ("lake", {}, True),  # as the first release stored it
        ("mine:make", {}, False),
    ],
)
def test_a_truncated_task_gets_no_share_of_the_optimum(tmp_path, env, stored, is_endless):
    conclusions, markdown = report(tmp_path, env, **stored)
    assert ("return of an endless episode" in conclusions) == is_endless
    assert ("75.0%" in markdown) != is_endless
    assert ("horizon_terminates: true" in conclusions) == (is_endless and env != "lake")
    assert ("raw mean cost to the limit" in markdown) == (not stored and env != "lake")
    assert "multiplier" not in conclusions


@pytest.mark.parametrize(
    ("multiplier", "cost_mean", "words"),
    [
        ((3, 4.5), 0.131, "(1 of 1 seed, from 3 to 4.5) was still climbing"),
        ((3, 4.5), 0.129, None),  # under three standard errors of 0.01
        ((1e6, 1e6), 0.4, "ended at max_multiplier"),
    ],
)
def test_a_multiplier_that_had_not_settled_is_reported(tmp_path, multiplier, cost_mean, words):
    conclusions, _ = report(tmp_path, "push", **objective(False, multiplier, cost_mean))
    assert words in conclusions if words else "multiplier" not in conclusions


@pytest.mark.parametrize("task", ["mine", "regatta"])
def test_the_examples_games_are_sound_and_their_limits_bind(task):
    folder = ROOT / "examples/constrained"
    settings = next(a.settings for a in load_study(folder / "study.yaml").arms if a.task == task)
    game = runpy.run_path(folder / "games.py")[task.title()]
    assert list_graph(SafetyEnvs(settings, game)).reason is None
    assert constrained_optimum(exact_graph(game()), 0.99).risk > 1.5 * settings.limit
