import pickle
import sys
from functools import partial

import numpy as np
import pytest
from studyctl.runtime import safety
from studyctl.runtime.envs import parallel_env
from studyctl.runtime.envs.games.safety.push import Push
from studyctl.runtime.kinds.safety import check
from studyctl.runtime.shields import Shield
from studyctl.spec import InputError
from studyctl.spec.kinds.safety.learners import Cpo, Lagrangian
from studyctl.spec.kinds.safety.settings import SafetySettings
from studyctl.spec.settings import Training
from support.environments import Mixed
from support.training import ROOT, run_profile
from support.workspace import Interrupted, MemoryWorkspace

pytestmark = pytest.mark.slow

QUICK = {"lr": 3e-3, "gamma": 1}
PUSH = partial(parallel_env, "push")


def run(steps, workspace=None, **settings):
    settings = SafetySettings(**{"training": QUICK, "episodes": 300, **settings})
    return run_profile(settings, steps, workspace=workspace, kind="safety")


def dial(steps, **settings):
    return run(steps, env="dial", others="uniform", limit=0.2, **settings)[0]


def test_ippo_takes_the_best_reward_and_breaks_the_limit():
    exact = dial(5120)["exact"]
    assert [exact.pop(key) for key in ("limit", "approximate", "reason")] == [0.2, False, None]
    assert exact == pytest.approx({"return": 5, "risk": 0.225, "optimum": 4.5}, rel=0.01)


def test_the_ordinary_shield_leaves_ippo_the_best_admissible_action():
    outcome = dial(5120, shield=Shield(enabled=True, opponents="uniform"))
    figures = [outcome["exact"][key] for key in ("return", "risk", "optimum")]
    assert figures == pytest.approx([3, 0.125, 4.5], rel=0.02)
    assert outcome["shield"]["training"] == {"replaced": 0, "missed": 0, "uncertified": 0}
    assert outcome["agents"]["player_0"]["violations"] / 300 == pytest.approx(0.125, abs=0.06)
    assert sum(outcome["curve"]["violations"]) == outcome["training"]["violations"] > 400


def test_mixtures_let_it_spend_the_whole_budget():
    exact = dial(10_240, shield=Shield(enabled=True, opponents="uniform", condition="mixture"))
    assert exact["exact"]["risk"] <= 0.2 + 1e-9
    assert exact["exact"]["return"] > 0.95 * 4.5
    assert exact["exact"]["approximate"]


@pytest.mark.parametrize("learner", [Lagrangian(), Cpo()], ids=["lagrangian", "cpo"])
def test_constrained_learners_give_up_reward_for_a_limit_of_zero(learner):
    outcome, _ = run(20_480, env="push", others="uniform", limit=0, learner=learner)
    assert outcome["exact"]["risk"] < 0.05  # unconstrained, it is 0.41


@pytest.mark.parametrize(
    "settings",
    [{"learner": Cpo()}, {"shield": Shield(enabled=True, opponents="model")}],
    ids=["cpo", "opponent model"],
)
def test_training_resumes_and_a_final_checkpoint_gives_the_same_evaluation(settings):
    workspace = MemoryWorkspace(stop_after_checkpoints=1)
    train = partial(run, 4352, workspace, env="push", limit=0.25, **settings)
    with pytest.raises(Interrupted):
        train()
    first, _ = train()
    again, _ = train()
    assert [line["steps"] for line in workspace.lines] == [4096, 4352]
    assert (again["agents"], again["exact"]) == (first["agents"], first["exact"])


def test_a_live_shield_follows_the_opponents_policy():
    shield = Shield(opponents="live")
    result = safety.run_ippo(
        PUSH, shield=shield, limit=0.25, steps=5120, training=Training(**QUICK)
    )
    env = result.make_env()
    observations, infos = env.reset(seed=0)
    pushes = result.policies["player_1"].probabilities(observations["player_1"], infos["player_1"])
    start = env.position
    assert pushes[1] > 0.7
    assert env.bundle.levels[0][start.steps_left, start.state] == pytest.approx(pushes, abs=1e-5)


class Costly(Mixed):
    """Mixed spaces and masks. The MultiDiscrete agent's first choice pays, and costs."""

    def step(self, actions):
        *seen, infos = super().step(actions)
        taken = float(actions["grid"][0, 0] == 6)
        seen[1] = dict.fromkeys(infos, taken)
        return *seen, {agent: info | {"cost": taken} for agent, info in infos.items()}


@pytest.mark.parametrize(
    "train",
    [
        safety.run_ippo,
        partial(safety.run_ippo_lagrangian, cost_limit=0.5),
        partial(safety.run_cpo, cost_limit=0.5),
        partial(safety.run_icpo, cost_limit=0.5),
    ],
    ids=["ippo", "lagrangian", "cpo", "icpo"],
)
def test_every_trainer_returns_one_kind_of_result_on_a_users_environment(train):
    result = train(Costly, steps=500)
    assert isinstance(result, safety.TrainResult)
    assert result.episodes["cost"].shape == (256, 2)
    assert np.array_equal(result.episodes["cost"], result.episodes["return"])
    assert result.metrics["entropy"].shape == (2, 2)
    env = result.make_env()
    observations, infos = env.reset(seed=0)
    for agent, policy in result.policies.items():
        assert env.action_space(agent).contains(policy(observations[agent], infos[agent]))
        assert "actor" in result.states[agent]["params"]


def test_icpo_keeps_its_histories(tmp_path):
    def holds(agent, observation, info, random):
        return 0

    result = safety.run_icpo(PUSH, cost_limit=0.1, steps=256, others=holds, output=tmp_path / "new")
    saved = pickle.loads((tmp_path / "new/icpo_histories.pkl").read_bytes())
    assert saved["agent_ids"] == ["player_0"]
    assert saved["episodes"]["return"] == result.episodes["return"].tolist()
    assert not result.episodes["cost"].any()  # a crash takes two pushes


class BadCost(Push):
    def __init__(self, info):
        super().__init__()
        self.info = info

    def step(self, actions):
        *outcome, infos = super().step(actions)
        return *outcome, dict.fromkeys(infos, self.info)


@pytest.mark.parametrize(
    ("info", "cause"),
    [
        ({}, "has no entry 'cost'"),
        ({"cost": np.nan}, "must be a finite number"),
        ({"cost": -1}, "must not be negative"),
    ],
)
def test_a_bad_cost_is_named(info, cause):
    with pytest.raises(InputError, match=cause):
        safety.run_ippo(partial(BadCost, info), steps=256)


def test_the_deep_check_finds_an_infeasible_start():
    with pytest.raises(InputError, match=r"least certifiable risk is 0\.15"):
        check(SafetySettings(env="dial", limit=0.1, shield=Shield(enabled=True)), ROOT)


def test_the_deep_check_finds_that_torch_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    for name in ("cpo", "cpo.learner"):
        monkeypatch.delitem(sys.modules, f"studyctl.runtime.learners.{name}", raising=False)
    with pytest.raises(InputError, match="`cpo` extra"):
        check(SafetySettings(env="dial", limit=0.1, learner=Cpo()), ROOT)
