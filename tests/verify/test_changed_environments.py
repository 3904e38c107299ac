"""A trained profile plays the environment that it ran in, or says what has changed."""

import pickle
import shutil
import subprocess
import sys

import pytest
from support.manual import blocks

pytestmark = pytest.mark.slow

MANIFEST = """
seeds: [0]
tasks:
  walk:
    env: slippery_corridor:Corridor
    budget: 256
    training: {hidden: [4]}
    objectives: {walker: {formula: F at_end}}
evaluation: {episodes: 50}
"""
PROFILE = "exports/study/full/walk/ippo/default/seed_0"
LOAD = f"from studyctl.runtime import load_policy; load_policy({PROFILE!r}"
VERIFY = ("-m", "studyctl.cli", "verify", "exports/study", "--budget", "256")


def python(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    """One whose game was edited after it ran, and a copy from before that."""
    original = tmp_path_factory.mktemp("original")
    game = blocks("environments.md")[-1]
    (original / "slippery_corridor.py").write_text(game)
    (original / "study.yaml").write_text(MANIFEST)
    status, printed = python(original, "-m", "studyctl.cli", "run")
    assert status == 0, printed
    copy = shutil.copytree(original, tmp_path_factory.mktemp("elsewhere") / "copy")
    assert "0.9" in game
    (original / "slippery_corridor.py").write_text(game.replace("0.9", "0.01"))
    return original, copy


@pytest.mark.parametrize(
    "command", [VERIFY, ("-m", "studyctl.cli", "replay", PROFILE), ("-c", f"{LOAD})")]
)
def test_the_edited_game_is_refused_and_the_copy_plays_its_own(projects, command):
    original, copy = projects
    status, printed = python(original, *command)
    assert status and "Changed: module slippery_corridor (slippery_corridor.py)" in printed
    status, printed = python(copy, *command)
    assert status == 0, printed


def test_a_policy_can_be_loaded_into_an_edited_game_on_request(projects):
    assert python(projects[0], "-c", f"{LOAD}, allow_changes=True)") == (0, "")


def test_a_checkpoint_other_than_the_evaluated_one_is_refused(projects, tmp_path):
    project = shutil.copytree(projects[1], tmp_path / "project")
    path = project / PROFILE / "checkpoint.pkl"
    path.write_bytes(pickle.dumps(pickle.loads(path.read_bytes()) | {"train_seconds": 0.0}))
    status, printed = python(project, "-m", "studyctl.cli", "replay", PROFILE)
    assert status == 2 and "not the checkpoint that this profile's result is from" in printed
