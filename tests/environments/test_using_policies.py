"""The worked example and a built-in game, from the command line to a loaded policy."""

import json
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from flax.serialization import msgpack_restore
from PIL import Image
from studyctl.cli import main
from studyctl.runtime import load_policy
from support import dense_ppo
from support.manual import blocks
from support.training import ROOT

pytestmark = pytest.mark.slow

BUILT_IN = """
version: 1
kind: temporal
name: hunt
seeds: [4]
tasks:
  stag_hunt:
    budget: 2048
    objectives:
      player_0: &o {formula: "F (both_stag & X (both_stag & G !unmirrored))", threshold: 0.5}
      player_1: *o
evaluation: {episodes: 400}
"""


def train(folder, text):
    (folder / "study.yaml").write_text(text)
    command = [sys.executable, "-m", "studyctl.cli", "run", "--jobs", "1", "--output", "out"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return min((folder / "out/full").glob("*/*/*/seed_*"))


@pytest.fixture(scope="module")
def hunt(tmp_path_factory):
    return train(tmp_path_factory.mktemp("hunt"), BUILT_IN)


@pytest.fixture(scope="module")
def spread(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spread")
    shutil.copy(ROOT / "examples/simple_spread/spread.py", folder)
    text = (ROOT / "examples/simple_spread/study.yaml").read_text()
    for old, new in [("100000", "512"), ("[0, 1, 2]", "[0]"), ("400", "20")]:
        text = text.replace(old, new)
    return train(folder, text)


def replay(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["replay", *map(str, arguments)])
    return stop.value.code, "".join(capsys.readouterr())


@pytest.mark.parametrize(("profile", "steps"), [("hunt", 20), ("spread", 25)])
def test_replay_repeats_the_evaluations_episodes(profile, steps, request, capsys, tmp_path):
    folder = request.getfixturevalue(profile)
    agent, bits = next(
        iter(json.loads((folder / "evaluation.json").read_text())["success"].items())
    )
    for bit, verdict in [("1", "satisfied"), ("0", "not satisfied")]:
        gif = tmp_path / "episode.gif"
        code, text = replay(capsys, folder, "--episode", bits.index(bit), "--gif", gif)
        assert code == 0
        assert f"{agent}: {verdict}:" in text
        assert len(re.findall(r"^\d+ ", text, re.MULTILINE)) == steps + 1
        assert Image.open(gif).n_frames > 2


def test_replay_explains_a_folder_that_is_no_profile(tmp_path, capsys):
    code, text = replay(capsys, tmp_path)
    assert code == 2
    assert "holds no final checkpoint" in text


def play(policy, seed):
    observations, infos = policy.env.reset(seed=seed)
    policy.reset(seed)
    while policy.env.agents:
        observations, rewards, _, _, infos = policy.env.step(policy.act(observations, infos))
        policy.observe(observations, rewards, infos)
    return policy.satisfied


def test_a_loaded_policy_succeeds_as_often_as_in_the_evaluation(hunt):
    policy = load_policy(hunt)
    rate = np.mean([play(policy, seed)["player_0"] for seed in range(300)])
    outcome = json.loads((hunt / "result.json").read_text())["outcome"]
    assert rate == pytest.approx(outcome["agents"]["player_0"]["successes"] / 400, abs=0.12)


def test_a_loaded_policy_plays_a_third_party_environment(spread):
    policy = load_policy(spread)
    assert {play(policy, seed)["agent_0"] for seed in range(20)} == {True, False}


def test_the_checkpoint_holds_plain_flax_weights(hunt):
    bundle = pickle.loads((hunt / "checkpoint.pkl").read_bytes())
    assert (bundle["agent_ids"], bundle["run_seed"]) == (["player_0", "player_1"], 4)
    actor = msgpack_restore(bundle["train_states"]["player_1"])["params"]["actor"]
    policy = load_policy(hunt)
    policy.env.reset()
    seen, rewards, _, _, infos = policy.env.step({"player_0": 1, "player_1": 1})
    assert policy.observe(seen, rewards, infos) == {"both_stag"}
    odds = np.exp(dense_ppo.forward(actor, np.array([0, 1, 0, 1, 0, 0, 1, 0.0])))
    assert policy.agents["player_1"].probabilities(seen["player_1"], {}) == pytest.approx(
        odds / odds.sum(), abs=1e-6
    )


def test_the_documented_ways_to_read_a_study(hunt, capsys):
    code = "\n".join(blocks("output.md") + blocks("temporal.md"))
    code = re.sub(r"(DIR|exports/quickstart)/full/.*?seed_\d+", str(hunt), code)
    names = {}
    exec(code.replace("DIR", str(hunt.parents[4])), names)
    assert names["actor"].keys() == names["policy"].weights["player_0"]["actor"].keys()
    assert "seed_4 completed" in capsys.readouterr().out
