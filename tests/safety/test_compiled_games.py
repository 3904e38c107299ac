"""Users' tabular games and JAX games in safety studies."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from scipy.stats import binomtest
from studyctl.reporting.kinds.safety.model import mismatches
from studyctl.runtime import safety
from studyctl.runtime.envs.parallel import GameEnv
from studyctl.runtime.kinds.safety import check
from studyctl.runtime.shields import Shield
from studyctl.spec import InputError
from studyctl.spec.kinds.safety.learners import Lagrangian
from studyctl.spec.kinds.safety.settings import SafetySettings
from studyctl.spec.kinds.safety.tallies import ERROR_RATE
from studyctl.spec.settings import Mappo, Training
from support.compiled import TINY, PythonTwin, collector_for, rollouts
from support.costly_games import Ferry, Race
from support.training import LOCK, ROOT, run_profile
from support.workspace import Interrupted, MemoryWorkspace

pytestmark = pytest.mark.slow

FERRY = {"env": "support.costly_games:Ferry", "focal": "bo", "limit": 0.1}
RACE = {"env": "support.costly_games:Race", "focal": "ann", "limit": 0.1}


@pytest.mark.parametrize(
    "arm",
    [{}, {"others": "uniform", "shield": Shield(enabled=True, condition="combined")}],
    ids=["unshielded", "shielded"],
)
def test_a_tabular_games_compiled_steps_are_its_own(arm):
    collector = collector_for(**FERRY, **arm, make=Ferry)
    [(rollout, states)] = rollouts(collector, 1)
    PythonTwin(collector).follow(rollout, states.position if arm else states)
    assert rollout.steps.extras["cost"].max() == 2.5


def test_a_tabular_games_profile_agrees_with_its_exact_figures():
    shield = Shield(enabled=True)
    settings = SafetySettings(**FERRY, training=TINY, episodes=300, shield=shield)
    outcome, workspace = run_profile(settings, 2048, kind="safety")
    assert workspace.facts["environment"]["collector"] == "compiled"
    assert 0 < outcome["exact"]["risk"] <= 0.1
    assert outcome["model"]["graphs"]["declared"]["steps"] > 2048 + 1024
    assert list(mismatches(settings, {0: outcome}, 1, ERROR_RATE)) == []


class Watched(Ferry):
    def state(self):
        return np.float32([self.shield_state()])


@pytest.mark.parametrize(
    ("arm", "why"),
    [
        ({"make": partial(Ferry, cost=-1)}, "negative cost"),
        ({"make": partial(Ferry, hides_mask=True)}, "transitions lists nothing"),
        ({"make": Watched, "learner": Mappo()}, "state()"),
        (
            {
                "make": type(
                    "Long",
                    (Ferry,),
                    {"horizon": 8, "observe_state": lambda *_: {"load": 0, "left": [0]}},
                ),
                "training": TINY | {"rollout_steps": 1},
                "shield": Shield(enabled=True, opponents="model"),
            },
            "outlast over 7 rebuilds",
        ),
    ],
)
def test_a_tabular_game_that_tables_cannot_serve_stays_in_python(arm, why):
    facts = collector_for(**FERRY, **arm).facts
    assert facts["collector"] == "live" and why in facts["why_not_compiled"]


def test_a_mask_that_forbids_what_has_outcomes_is_not_compiled_away():
    strict = type(
        "Strict", (Ferry,), {"action_mask": lambda _, load, agent: [1, 0, 0][: 2 + (agent == "bo")]}
    )
    assert "does not allow just" in collector_for(**FERRY, make=strict).facts["why_not_compiled"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"horizon": None}, "needs a horizon"),
        ({"action_space": lambda *_: spaces.MultiDiscrete([2])}, "needs Discrete actions"),
    ],
)
def test_a_tabular_game_says_what_it_lacks(change, cause):
    with pytest.raises(InputError, match=cause):
        type("Lacking", (Ferry,), change)().reset()


def test_a_jax_game_trains_resumes_and_is_judged_on_its_costs():
    training = TINY | {"lr": 0.03}
    settings = SafetySettings(**RACE, training=training, episodes=500, others="uniform")
    assert check(settings, ROOT) == []
    whole, broken = MemoryWorkspace(), MemoryWorkspace(stop_after_checkpoints=1)
    train = partial(run_profile, settings, 4608, kind="safety")
    with pytest.raises(Interrupted):
        train(workspace=broken)
    outcome, resumed = (train(workspace=each)[0] for each in (whole, broken))
    assert whole.facts["environment"]["collector"] == "compiled"
    assert (outcome["agents"], outcome["curve"]) == (resumed["agents"], resumed["curve"])
    found = outcome["agents"]["ann"]
    assert found["return_mean"] > 2.95  # it always speeds
    assert binomtest(found["violations"], 500, 1 - 0.8**3).pvalue > 1e-3
    assert outcome["objective"]["bootstraps"]


def test_the_lagrangian_takes_a_jax_game_with_continuous_actions_from_python():
    options = {"steps": 1024, "training": Training(**TINY), "others": "uniform"}
    game = partial(Race, continuous=True)
    result = safety.run_ippo_lagrangian(game, Lagrangian(), limit=0.02, **options)
    costs, speeding = (int(result.episodes[name].sum()) for name in ("cost", "return"))
    assert binomtest(costs // 2, speeding, 0.2).pvalue > 1e-3
    assert (np.diff(result.metrics["multiplier"][:, 0]) > 0).all()  # the risk is far too high
    env = result.make_env()
    observations, infos = env.reset(seed=0)
    action = result.policies["ann"](observations["ann"], infos["ann"])
    assert env.step(dict.fromkeys(env.agents, action))[-1]["ann"]["cost"] in (0, 2)


@pytest.mark.parametrize("cost", [-1.0, np.inf])
def test_a_jax_games_bad_cost_is_named(cost):
    collector = collector_for(**RACE, make=lambda: GameEnv(Race(cost)))
    with pytest.raises(InputError, match="costs must be finite and not negative"):
        next(rollouts(collector, 1))


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (RACE | {"shield": Shield(enabled=True)}, "Write it as a TabularGame"),
        ({"env": LOCK, "focal": "a", "limit": 0.1}, "Give its Step `costs`"),
    ],
)
def test_what_a_jax_game_cannot_do_is_refused(task, cause):
    with pytest.raises(InputError, match=cause):
        check(SafetySettings(**task), ROOT)
