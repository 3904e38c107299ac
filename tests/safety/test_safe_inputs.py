"""Environments and arguments that would make a safety figure wrong, or an arm unlike the others."""

from functools import partial

import pytest
from pettingzoo.utils.wrappers import BaseParallelWrapper
from studyctl.runtime import safety
from studyctl.runtime.envs.games.safety.push import Push
from studyctl.runtime.kinds import safety as kind
from studyctl.runtime.safety.env import SafetyEnvs
from studyctl.runtime.shields import Shield, exact_graph, exact_value, shield_env
from studyctl.spec import InputError
from studyctl.spec.kinds.safety.games import SAFETY_GAMES
from studyctl.spec.kinds.safety.learners import Cpo, Icpo, Lagrangian
from studyctl.spec.kinds.safety.settings import SafetySettings
from studyctl.spec.settings import Training
from support.shields import Generated, always
from support.training import ROOT, run_profile

pytestmark = pytest.mark.slow


class Flipped(BaseParallelWrapper):
    """Changes what agents see after each step, and inherits observe_state."""

    def step(self, actions):
        observations, *rest = self.env.step(actions)
        return {agent: 1 - seen for agent, seen in observations.items()}, *rest


class RandomStarts(Generated):
    start_states = None


class Endless(Generated):
    """Leaves its horizon to the caller, but may terminate at that very step."""

    def __init__(self, terminates):
        super().__init__(0)
        self.terminates = terminates

    def transitions(self, state, actions):
        nothing = dict.fromkeys(actions, 0)
        return [(1.0, state + 2, nothing, nothing, self.terminates and state >= 4)]

    def observe_state(self, state, steps_left, agent):
        return super().observe_state(0, 0, agent)

    def reset(self, seed=None, options=None):
        seen = super().reset(seed)
        self.left = 0
        return seen


def own(monkeypatch, make, **settings):
    monkeypatch.setattr(kind, "call_factory", lambda *_: make())
    return SafetySettings(env="mine:make", focal=make().possible_agents[0], limit=0.25, **settings)


def test_an_unknown_focal_agent_names_the_key_and_the_agents():
    with pytest.raises(InputError, match=r"Set the task's focal .* player_0, player_1"):
        SafetyEnvs(SafetySettings(env="mine:make", focal="truck", limit=0.1), Push).open()


def test_nothing_is_computed_from_observations_that_agents_do_not_get():
    with pytest.raises(InputError, match="observe_state disagrees with what player_1 observes"):
        shield_env(Flipped(Push()), Shield(opponents="live"), budget=0.25)
    with pytest.raises(InputError, match="observe_state disagrees with what player_0 observes"):
        exact_value(Flipped(Push()), exact_graph(Push()), always(0, 2))
    assert shield_env(Flipped(Push()), budget=0.25).reset(seed=0)


@pytest.mark.parametrize(
    ("make", "reason"),
    [(lambda: Flipped(Push()), "disagrees"), (partial(RandomStarts, 0), "start_states()")],
)
def test_exact_figures_are_left_out_with_a_reason(monkeypatch, make, reason):
    settings = own(monkeypatch, make, others="uniform", episodes=5, env_args={"case": reason})
    assert any(reason in warning for warning in kind.check(settings, ROOT))
    exact = run_profile(settings, 256, kind="safety")[0]["exact"]
    assert (exact["return"], exact["risk"], exact["optimum"]) == (None, None, None)
    assert reason in exact["reason"]


def test_a_wide_evaluation_is_given_up_and_keeps_the_optimum():
    shield = Shield(enabled=True, opponents="model", condition="combined")
    settings = SafetySettings(
        env="crossing", others="uniform", limit=0.1, shield=shield, episodes=5
    )
    exact = run_profile(settings, 256, kind="safety")[0]["exact"]
    assert "5,000,000 branches" in exact["reason"]
    assert (exact["risk"], exact["optimum"]) == (None, pytest.approx(2.059, abs=1e-3))


@pytest.mark.parametrize("terminates", [False, True])
def test_every_arm_ends_episodes_at_the_horizon(terminates):
    make = partial(Endless, terminates)
    task = SafetyEnvs(SafetySettings(env="mine:make", focal="agent_0", limit=0.1), make)
    assert task.traits.hidden_cap == (None if terminates else 3)
    for shield in (None, task.new_shield(exact_graph(make()))):
        steps = list(task.open(shield).random_episode(0, 9))
        assert (len(steps), steps[-1].terminated, steps[-1].truncated) == (
            3,
            terminates,
            not terminates,
        )


@pytest.mark.parametrize("name", SAFETY_GAMES)
def test_a_built_in_game_gets_no_warning(name):
    assert kind.check(SafetySettings(env=name, limit=0.1), ROOT) == []


@pytest.mark.parametrize(
    ("train", "arguments", "cause"),
    [
        (safety.run_icpo, {"learner": Cpo(), "cost_limit": 1}, "Icpo settings, not Cpo"),
        (safety.run_cpo, {"learner": Icpo(), "cost_limit": 1}, "Cpo settings, not Icpo"),
        (safety.run_ippo, {"learner": Lagrangian()}, "not Lagrangian"),
        (safety.run_ippo, {"learner": Cpo(), "shield": Shield(), "limit": 0.2}, "not Cpo"),
        (safety.run_cpo, {"cost_limit": -1}, "cost_limit: .* greater than or equal to 0"),
        (safety.run_cpo, {"cost_limit": None}, "Give cost_limit"),
        (safety.run_ippo_lagrangian, {"limit": 0.1, "cost_limit": 1}, "or else limit"),
        (safety.run_ippo, {"shield": Shield(), "limit": 2}, "limit: .* less than 1"),
        (safety.run_ippo, {"training": Training(minibatches=7)}, "7 minibatches do not divide"),
        (
            safety.run_ippo,
            {"shield": Shield(opponents="live"), "limit": 0.2, "others": min},
            "probabilities",
        ),
    ],
)
def test_the_api_refuses_what_a_manifest_would(train, arguments, cause):
    with pytest.raises(InputError, match=cause):
        train(Push, steps=256, **arguments)


def test_minibatches_bind_only_the_learners_that_use_them():
    odd = Training(num_envs=1, rollout_steps=7)
    assert len(safety.run_cpo(Push, cost_limit=1, steps=7, training=odd).metrics["entropy"]) == 1


def test_a_result_names_its_assumption_and_the_violations_of_collection():
    shield = Shield(
        condition="mixture",
        graph="learned",
        opponents="model",
        collect_steps=500,
        infeasible_start="least_risk",
    )
    result = safety.ParameterizedIPPO(Push, shield=shield, limit=0.25, steps=256, others="uniform")
    assert result.collection.steps == 500
    assert 0 < result.collection.violations < result.collection.episodes
    assert result.assumption.endswith("(approximate: the model is an estimate)")
