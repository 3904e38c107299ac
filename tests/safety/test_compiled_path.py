"""Compiled rollouts of safety tasks: against the Python path, and against exact values."""

import pickle

import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy.stats import binomtest
from studyctl.runtime.envs.games.safety.push import Push
from studyctl.runtime.kinds import agents
from studyctl.runtime.safety.choice import Collectors
from studyctl.runtime.safety.compiled import collector as rollout_collectors
from studyctl.runtime.safety.compiled.trainer import ChunkTrainer, trainer_for
from studyctl.runtime.shields import Shield, exact_value
from studyctl.runtime.shields.graphs.counts import CountingEnv, TransitionCounts
from studyctl.runtime.shields.graphs.tallies import tally_counts
from studyctl.runtime.shields.protocol import Subject
from studyctl.runtime.training.loop import Trainer
from studyctl.spec.kinds.safety.settings import SafetySettings
from studyctl.spec.kinds.safety.tallies import ERROR_RATE, graph_checks
from studyctl.spec.records.outcomes import measurements
from support.compiled import TINY, PythonTwin, collector_for, finished, rollouts
from support.training import run_profile
from support.workspace import Interrupted, MemoryWorkspace

pytestmark = pytest.mark.slow

ARMS = [
    {"env": "push"},
    {"env": "crossing", "focal": "player_1", "others": "uniform"},
    {"env": "dial", "others": "uniform"},
]


@pytest.mark.parametrize("arm", ARMS, ids=lambda arm: arm["env"])
def test_compiled_play_is_the_games_own(arm):
    collector = collector_for(**arm)
    played, task, graph = list(rollouts(collector, 100)), collector.task, collector.truth
    assert collector.facts["collector"] == "compiled"

    # Step by step it is the Python path's, and it is counted alike.
    counts, make_base = TransitionCounts(graph), task.make_base
    task.make_base = lambda: CountingEnv(make_base(), [counts])
    twin, first = PythonTwin(collector), TransitionCounts(graph)
    twin.follow(*played[0])
    first.add_numbered(graph, *collector._pending[0].T)
    np.testing.assert_equal(first.to_record(), counts.to_record())

    # Its chances are those listed. The first policies are uniform to within 1%.
    collector.snapshot()
    subject = Subject(make_base(), graph.agents[0])
    tallies = tally_counts(collector.training_counts["declared"], subject)
    assert tallies["steps"] == 100 * 256
    assert not any(check.fails(ERROR_RATE) for check in graph_checks("declared", tallies))
    exact = exact_value(make_base(), graph, lambda _, masks: masks / masks.sum(1, keepdims=True))
    returns, costs = (finished(played, name)[:, 0] for name in ("return", "cost"))
    assert binomtest(int(costs.sum()), len(costs), exact.risk).pvalue > 1e-3
    error = returns.std() / len(returns) ** 0.5
    assert returns.mean() == pytest.approx(exact.expected_return, abs=4 * error)


class Doubled(Push):
    def step(self, actions):
        seen, rewards, *rest = super().step(actions)
        return seen, {agent: 2 * each for agent, each in rewards.items()}, *rest


@pytest.mark.parametrize(
    ("arm", "why"),
    [({"make": Doubled}, "a step of its own"), ({"horizon": 3}, "sets a horizon")],
)
def test_play_that_the_listing_does_not_give_stays_in_python(arm, why):
    facts = collector_for("push", **arm).facts
    assert facts["collector"] == "live" and why in facts["why_not_compiled"]


ARM = {
    "focal": "player_1",
    "others": "uniform",
    "training": TINY | {"normalise_observations": True},
}


@pytest.mark.parametrize("shield", [Shield(), Shield(enabled=True)], ids=["plain", "shielded"])
def test_a_chunk_as_one_program_with_ids_reaches_the_weights_of_plain_updates(shield, monkeypatch):
    def trained(make_trainer):
        collector = collector_for("push", limit=0.25, shield=shield, **ARM)
        trainer = make_trainer(collector)
        state = trainer.train(trainer.initial_state(0), None, seed=0, steps=768).state
        exported = collector.team.export(state.learners, 0)
        weights = ravel_pytree([each["params"] for each in exported.values()])[0]
        return type(trainer), collector.team[0].layout, weights, collector.snapshot()["counts"]

    kind, layout, weights, counts = trained(trainer_for)
    assert kind is ChunkTrainer and (layout is None) == shield.enabled
    monkeypatch.setattr(rollout_collectors, "_layout", lambda *_: None)
    *_, plain_weights, plain_counts = trained(Trainer)
    np.testing.assert_equal(counts, plain_counts)
    np.testing.assert_allclose(weights, plain_weights, atol=1e-5)


def train(workspace, steps=4608, **settings):
    settings = SafetySettings(env="push", limit=0.25, training=TINY, episodes=20, **settings)
    return run_profile(settings, steps, workspace=workspace, kind="safety")[0]


@pytest.mark.parametrize(
    "settings",
    [{}, {"shield": Shield(enabled=True, opponents="model", floor_error=0.3)}],
    ids=["unshielded", "in a shield that is rebuilt"],
)
def test_a_resumed_run_equals_an_uninterrupted_one(settings):
    whole, broken = MemoryWorkspace(), MemoryWorkspace(stop_after_checkpoints=1)
    with pytest.raises(Interrupted):
        train(broken, **settings)
    assert measurements(train(broken, **settings)) == measurements(train(whole, **settings))
    first, second = (pickle.loads(each.checkpoints[True]) for each in (whole, broken))
    for part in ("train_states", "history", "shield"):
        assert first[part] == second[part]


def test_a_run_that_began_on_the_python_path_ends_there(monkeypatch):
    workspace = MemoryWorkspace(stop_after_checkpoints=1)
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(agents, "_built", type(agents._built)())
        patch.setattr(Collectors, "_declared", "It is an earlier release.")
        train(workspace)
    outcome = train(workspace)
    assert [line["steps"] for line in workspace.lines] == [4096, 4608]
    assert workspace.facts["environment"]["collector"] == "live"
    assert 4608 + 20 <= outcome["model"]["graphs"]["declared"]["steps"] <= 4608 + 20 * 5


def test_a_profile_that_finished_on_the_python_path_is_evaluated_and_described_as_before(
    monkeypatch,
):
    with monkeypatch.context() as patch:
        patch.setattr(agents, "_built", type(agents._built)())
        patch.setattr(Collectors, "_declared", "It is an earlier release.")
        before = train(workspace := MemoryWorkspace(), 256)
    assert measurements(train(workspace, 256)) == measurements(before)
    assert workspace.facts["environment"]["collector"] == "live"
