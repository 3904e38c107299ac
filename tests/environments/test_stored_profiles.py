"""`replay` shows the stored episode or none, and stored profiles keep the cap of their training."""

import json
import pickle
import random
from unittest.mock import patch

import pytest
from studyctl.runtime import load_policy
from studyctl.runtime.kinds import temporal
from studyctl.runtime.saved import SavedProfile
from studyctl.runtime.training.python import PythonCollector
from studyctl.spec import InputError
from studyctl.spec.files import FORMAT_VERSION, write_json
from support.habits import Walk, walk
from support.training import LOCK, LOCK_FORMULAS, ROOT, run_profile, settings_for

pytestmark = pytest.mark.slow


def store(folder, settings, *, first_release=False, **facts):
    with patch.object(PythonCollector, "has_rewards", not first_release):  # it kept no returns
        workspace = run_profile(settings, 64)[1]
    evaluation, environment = workspace.files["evaluation.json"], workspace.facts["environment"]
    if first_release:
        del evaluation["digests"]
        environment = {"collector": "live", "hidden_cap": None}
    metadata = {"kind": "temporal", "base": str(ROOT), "environment": environment | facts}
    digests = {"training": "trained"}
    write_json(folder / "metadata.json", metadata | {"fingerprint": {"digests": digests}})
    write_json(folder / "evaluation.json", evaluation)
    bundle = workspace.load_checkpoint(final=True) | {"format_version": FORMAT_VERSION}
    (folder / "checkpoint.pkl").write_bytes(pickle.dumps(bundle | {"fingerprint": digests}))
    return SavedProfile(folder)


def replay(saved, episode):
    return temporal.replay(saved, episode, render=False)[1]


@pytest.mark.parametrize("first_release", [False, True])
@pytest.mark.parametrize("luck", ["seed", "carried"])
def test_replay_shows_the_steps_that_were_evaluated(tmp_path, monkeypatch, luck, first_release):
    episodes, step = [], Walk.step

    def recorded(env, actions):
        episodes.extend([[]] if env.clock == 0 else [])
        episodes[-1].append(["hit"] if actions["walker"] == env.die % 2 else [])
        return step(env, actions)

    monkeypatch.setattr(Walk, "step", recorded)
    saved = store(tmp_path, walk(luck=luck, length=12), first_release=first_release)
    evaluated = episodes[-40:]
    for number in (0, 7, 39):
        labels = [frame.labels for frame in replay(saved, number)[1:]]
        assert len(labels) == 12
        assert labels[: len(evaluated[number])] == evaluated[number]


@pytest.mark.parametrize(("luck", "first_release"), [("entropy", False), ("python", True)])
def test_a_matching_outcome_is_not_enough(tmp_path, luck, first_release):
    settings = walk(luck=luck, length=20, formula="G !absent")
    saved = store(tmp_path, settings, first_release=first_release)
    assert set(json.loads((tmp_path / "evaluation.json").read_text())["success"]["walker"]) == {"1"}
    with pytest.raises(InputError, match="does not play again as it did"):
        replay(saved, 3)


def test_a_compiled_game_is_held_to_its_stored_outcome(tmp_path):
    saved = store(tmp_path, settings_for(LOCK, LOCK_FORMULAS))
    assert len(replay(saved, 0)) == 3
    with pytest.raises(InputError, match="the evaluation has 200 episodes"):
        replay(saved, 200)
    stored = json.loads((tmp_path / "evaluation.json").read_text())
    stored["success"]["a"] = stored["success"]["a"].translate(str.maketrans("01", "10"))
    write_json(tmp_path / "evaluation.json", stored)
    with pytest.raises(InputError, match="does not play again"):
        replay(saved, 0)


def test_a_loaded_policy_has_its_stored_cap_and_meets_no_new_refusal(tmp_path, monkeypatch):
    store(tmp_path, walk(length=9), first_release=True, hidden_cap=2)
    monkeypatch.setattr(Walk, "roll", lambda env: {"walker": [1000 + env.dice.random()]})
    before = random.getstate()
    policy = load_policy(tmp_path)
    observations, infos = policy.env.reset(seed=0)
    while policy.env.agents:
        observations, *_, infos = policy.env.step(policy.act(observations, infos))
    assert policy.env.unwrapped.clock == 2
    assert random.getstate() == before
