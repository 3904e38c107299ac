import pickle

import jax
import numpy as np
import pytest
from studyctl.runtime.environment import make_collector
from studyctl.runtime.keys import Purpose, derive, root_key
from studyctl.runtime.training.checkpoint import pack, unpack
from studyctl.runtime.training.evaluation import evaluate
from studyctl.runtime.training.loop import Schedule, Trainer
from studyctl.spec.settings import Ippo, Pr2Ippo
from support.training import (
    LOCK,
    LOCK_FORMULAS,
    ROOT,
    run_profile,
    settings_for,
    study_arm,
)
from support.workspace import Interrupted, MemoryWorkspace

pytestmark = pytest.mark.slow


def weights(workspace):
    return workspace.load_checkpoint(final=True)["train_states"]


@pytest.mark.parametrize("variant", ["no_cer", "rm_shaping", "cer", "critic_only", "corrected"])
@pytest.mark.parametrize("learner", [Ippo(), Pr2Ippo()], ids=["ippo", "pr2"])
def test_every_learner_and_variant_reaches_the_optimum_of_a_tiny_game(learner, variant):
    exploring = {"entropy_weight": 0.1}  # or PR2 may settle before its critic has seen every key
    settings = settings_for(LOCK, LOCK_FORMULAS, variant, exploring, learner=learner)
    outcome, _ = run_profile(settings, 6400)
    assert all(agent["successes"] >= 190 for agent in outcome["agents"].values())
    curve = outcome["curve"]
    assert curve["steps"][-1] == 6400
    assert sum(curve["episodes"]) == 3200
    assert curve["successes"]["a"][0] < 0.5 * curve["episodes"][0]
    assert outcome["unseen_propositions"] == ["b0"]  # masked, so never taken


def test_diagnostics_never_change_training():
    settings = settings_for(LOCK, LOCK_FORMULAS, "corrected")
    _, plain = run_profile(settings, 1280)
    _, probed = run_profile(settings.model_copy(update={"diagnostics_interval": 8}), 1280)
    assert weights(plain) == weights(probed)
    assert not plain.files["history.npz"]["probed"].any()
    assert np.flatnonzero(probed.files["history.npz"]["probed"][:, 0]).tolist() == [0, 8, 16]


def test_histories_hold_raw_outcomes_under_shaping():
    outcome, workspace = run_profile(settings_for(LOCK, LOCK_FORMULAS, "rm_shaping"), 128)
    history = workspace.files["history.npz"]
    assert history["episode_success"].shape == (64, 2)
    assert history["episode_step"].tolist() == np.repeat(np.arange(8, 129, 8), 4).tolist()
    assert set(history["episode_length"]) == {2}
    bits = workspace.files["evaluation.json"]["success"]
    assert {name: {"successes": b.count("1")} for name, b in bits.items()} == outcome["agents"]
    assert sum(outcome["patterns"].values()) == len(bits["a"]) == 200


def test_resuming_in_mid_training_equals_an_uninterrupted_run():
    settings = study_arm("stag_hunt", anneal_lr=True)
    whole, expected = run_profile(settings, 40_960)
    workspace = MemoryWorkspace(stop_after_checkpoints=1)
    with pytest.raises(Interrupted):
        run_profile(settings, 40_960, workspace=workspace)
    resumed, _ = run_profile(settings, 40_960, workspace=workspace)
    assert [line["steps"] for line in workspace.lines] == [16_384, 32_768, 40_960]
    assert weights(workspace) == weights(expected)
    assert (resumed["curve"], resumed["agents"]) == (whole["curve"], whole["agents"])

    again, _ = run_profile(settings, 40_960, workspace=workspace)
    assert len(workspace.lines) == 3  # the final checkpoint went straight to evaluation
    assert again["patterns"] == whole["patterns"]


def test_annealing_scales_the_step_by_the_share_of_updates_left():
    settings = study_arm("stag_hunt", anneal_lr=True, epochs=1, minibatches=1)
    trainer = Trainer(make_collector(settings, ROOT))

    def largest_step(updates):
        state = trainer.initial_state(0)
        before = np.array(state.learners[0].learner.networks.params.rest)
        state = state._replace(update=state.update + 3)
        state, _ = trainer.advance(state, Schedule(root_key(0), updates, 0), 1)
        return np.abs(state.learners[0].learner.networks.params.rest - before).max()

    # Adam's first step moves a weight by the rate itself.
    assert largest_step(4) == pytest.approx(3e-4 / 4, rel=0.01)
    assert largest_step(6) == pytest.approx(3e-4 / 2, rel=0.01)


def test_a_diverged_run_publishes_nothing():
    workspace = MemoryWorkspace()
    settings = settings_for(LOCK, LOCK_FORMULAS, training={"lr": 1e30})
    with pytest.raises(FloatingPointError, match="is not finite at update 0"):
        run_profile(settings, 640, workspace=workspace)
    assert not workspace.checkpoints
    assert not workspace.files


def test_a_non_finite_checkpoint_is_not_evaluated():
    settings = settings_for(LOCK, LOCK_FORMULAS)
    _, workspace = run_profile(settings, 64)
    bundle = workspace.load_checkpoint(final=True)
    broken = jax.tree.map(lambda x: x * np.nan, unpack(bundle["train_states"]["b"]))
    bundle["train_states"]["b"] = pack(broken)
    workspace.checkpoints[True], workspace.files = pickle.dumps(bundle), {}
    with pytest.raises(FloatingPointError, match="checkpoint's parameters"):
        run_profile(settings, 64, workspace=workspace)
    assert not workspace.files


def test_evaluation_gives_the_exact_rates_of_uniform_play_and_pairs_episodes():
    settings = study_arm("classic_2")
    collector = make_collector(settings, ROOT)
    actors = collector.team.policies(Trainer(collector).initial_state(0).learners)
    uniform = jax.tree.map(lambda leaf: leaf * 0, actors)
    success = evaluate(collector, uniform, 1, 8000).success
    assert success.mean(0) == pytest.approx([0.5330, 0.4355], abs=0.02)
    assert np.array_equal(evaluate(collector, uniform, 1, 70).success, success[:70])
    # Nearly the same policy meets the same randomness, episode by episode; another seed does not.
    assert (evaluate(collector, actors, 1, 500).success == success[:500]).mean() > 0.85
    assert (evaluate(collector, uniform, 2, 500).success == success[:500]).mean() < 0.6


def test_no_two_seeds_or_purposes_share_a_stream():
    keys = [derive(root_key(seed), purpose) for seed in (0, 1, 2**32) for purpose in Purpose]
    assert len({jax.random.key_data(key).tobytes() for key in keys}) == len(keys)


def test_a_frozen_agent_acts_but_does_not_change():
    settings = settings_for(LOCK, LOCK_FORMULAS)
    trainer = Trainer(make_collector(settings, ROOT), frozen=[0])
    before = jax.device_get(trainer.initial_state(0).learners)
    state, _ = trainer.advance(trainer.initial_state(0), Schedule(root_key(0), 2, 0), 2)
    same = [
        jax.tree.all(jax.tree.map(np.array_equal, a, b))
        for a, b in zip(before, state.learners, strict=True)
    ]
    assert same == [True, False]
