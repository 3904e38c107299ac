"""Users' tabular games and JAX games in safety studies."""

from enum import Enum
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from scipy.stats import binomtest
from studyctl.reporting.kinds.safety.model import mismatches
from studyctl.runtime import safety
from studyctl.runtime.envs.parallel import GameEnv
from studyctl.runtime.kinds.safety import check
from studyctl.runtime.shields import Shield, exact_graph
from studyctl.runtime.shields.graphs import exact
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
    # Trial play and evaluation test the transitions. Training was drawn from them.
    assert 1024 + 300 <= outcome["model"]["graphs"]["declared"]["steps"] <= 1024 + 300 * 4
    begun = outcome["training"]["episodes"] + TINY["num_envs"]
    assert outcome["model"]["certified"]["training"]["episodes"] == begun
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


def changed(change):
    """Ferry, with each list of outcomes changed by a function of the game and that list."""

    def transitions(self, load, actions):
        return change(self, Ferry.transitions(self, load, actions))

    return type("Changed", (Ferry,), {"transitions": transitions, "_steps_left": 0})


def _time(game):
    return game._steps_left


class Stale(Ferry):
    _steps_left = 0

    def observe_state(self, load, steps_left, agent):
        return super().observe_state(load, _time(self), agent)


@pytest.mark.parametrize(
    "game",
    [
        changed(lambda g, os: [(p, s, r | {"cy": _time(g)}, c, e) for p, s, r, c, e in os]),
        changed(lambda g, os: [(p, s, r, c | {"cy": _time(g)}, e) for p, s, r, c, e in os]),
        changed(lambda g, os: os and [(p, *os[2][1:]) for p in (_time(g) / 9, 1 - _time(g) / 9)]),
        changed(lambda g, os: os and [(1, *g._draw(os)[1:])]),
        Stale,
    ],
    ids=["rewards", "costs", "chances", "samples", "observations"],
)
def test_rules_that_depend_on_more_than_their_arguments_are_not_frozen_into_tables(game):
    facts = collector_for(**FERRY, make=game).facts
    assert facts["collector"] == "live" and "arguments alone" in facts["why_not_compiled"]


def test_outcomes_past_the_limit_are_not_kept(monkeypatch):
    monkeypatch.setattr(exact, "MAX_OUTCOMES", 20)
    assert exact_graph(Ferry(), keeps_outcomes=True).outcomes is None
    assert "table of outcomes" in collector_for(**FERRY, make=Ferry).facts["why_not_compiled"]


def test_states_that_would_be_taken_for_each_other_are_refused():
    twin = Enum("Load", {"EMPTY": 0}).EMPTY
    game = changed(lambda _, os: [(p, twin if s == 3 else s, *rest) for p, s, *rest in os])
    with pytest.raises(InputError, match="hold the same values"):
        exact_graph(game())


@pytest.mark.parametrize(
    ("game", "cause"),
    [
        (changed(lambda _, os: os[:1]), "must sum to 1"),
        (changed(lambda _, os: [(2, *os[0][1:]), (-1, *os[1][1:])]), "must not be negative"),
        (changed(lambda _, os: os[0]), "Return a list of"),
        (changed(lambda _, os: [(*each[:3], 0, False) for each in os]), "dicts by agent"),
        (type("Starts", (Ferry,), {"start_states": lambda _: {0: 0.5}}), "sum to 1"),
        (type("Starts", (Ferry,), {"start_states": {0: 1}}), "must be a method"),
    ],
)
def test_a_tabular_game_does_not_play_a_faulty_listing(game, cause):
    env = game()
    with pytest.raises(InputError, match=cause):
        env.reset(seed=0)
        env.step(dict.fromkeys(env.agents, 1))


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
