"""The shipped examples of users' code and of other libraries' environments, as users run them."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from studyctl.runtime import load_policy
from studyctl.spec import load_study
from studyctl.spec.kinds.rl.settings import RlSettings
from support.manual import blocks
from support.training import ROOT, run_profile

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples/own_code"


def studyctl(folder, *arguments, status=0):
    command = [sys.executable, "-B", "-m", "studyctl.cli", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_manual_shows_the_shipped_code():
    shown = "\n".join(blocks("extending.md") + blocks("architecture.md"))
    for file in EXAMPLE.glob("my_*.py"):
        text = file.read_text()
        assert text[text.index("\nclass ") :].strip() in shown
        assert len(text.splitlines()) < 60


def test_a_users_learner_is_compared_loaded_and_fingerprinted(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "project")
    manifest, output = folder / "study.yaml", folder / "exports/own-code"
    for old, new in [("count: 10", "count: 2"), ("30000", "256"), ("episodes: 50", "episodes: 3")]:
        edit(manifest, old, new)
    assert "valid, 8 profiles" in studyctl(folder, "validate", "--deep")
    edit(manifest, "[plain, normed, bonus]}", "[plain]}")
    manifest.write_text(re.sub(r"(?m)^(  normed|  bonus|varies):.*\n", "", manifest.read_text()))
    studyctl(folder, "run", "--only", "learner=ippo")
    edit(manifest, "beta:", "betta:")
    assert "has no setting 'betta'" in studyctl(folder, "run", status=2)
    edit(manifest, "betta:", "beta:")
    assert "4 of 4 completed" in studyctl(folder, "run")
    [comparison] = json.loads((output / "summary.json").read_text())["comparisons"]
    assert comparison["arm"]["learner"] == "a2c"

    profile = output / "full/cartpole/a2c/plain/seed_0"
    policy = load_policy(profile)
    seen, _ = policy.env.reset(seed=0)
    assert policy.agents["player_0"].probabilities(seen["player_0"], {}).sum() == pytest.approx(1)
    assert "returns" in studyctl(folder, "replay", profile)

    baselines = {file: file.read_bytes() for file in output.glob("full/*/ippo/**/result.json")}
    edit(folder / "my_learners.py", "0.5 * error", "0.25 * error")
    refusal = studyctl(folder, "run", status=2)
    assert "my_learners" in refusal and "2 profiles" in refusal
    assert "4 of 4 completed" in studyctl(folder, "run", "--supersede")
    assert {file: file.read_bytes() for file in baselines} == baselines and len(baselines) == 2


def test_a_variant_that_a_users_learner_ignores_is_refused(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "project")
    text = (folder / "study.yaml").read_text().partition("  ippo: {}")[0]
    text += """  a2c: {class: my_learners:A2C}
variants: {plain: {}, tight: {training: {clip: 0.1}}}
varies: [training.clip]
control: plain
"""
    (folder / "study.yaml").write_text(text)
    printed = studyctl(folder, "validate", "--deep", status=2)
    assert "differ only in training.clip, which your code never reads" in printed


@pytest.mark.parametrize(("name", "agents"), [("cartpole", 1), ("foraging", 2), ("tictactoe", 2)])
def test_a_librarys_environment_trains_from_a_short_manifest(name, agents):
    file = ROOT / f"examples/libraries/{name}.yaml"
    assert len(file.read_text().splitlines()) < 15
    settings = load_study(file).profiles[0].settings.model_copy(update={"episodes": 10})
    outcome, _ = run_profile(settings, 512, kind="rl")
    assert len(outcome["agents"]) == agents and sum(outcome["curve"]["episodes"]) > 0
    low, high = {"cartpole": (8, 500), "foraging": (0, 1), "tictactoe": (0, 0)}[name]
    assert low <= outcome["return_mean"] <= high


@pytest.mark.parametrize(
    ("env", "name", "length"),
    [("jaxmarl:make", "MPE_simple_spread_v3", 26), ("gymnax:make", "Catch-bsuite", 9)],
)
def test_a_jax_librarys_environment_trains_compiled(env, name, length):
    settings = RlSettings(env=env, env_args={"env_id": name}, episodes=10)
    outcome, workspace = run_profile(settings, 512, kind="rl")
    assert workspace.facts["environment"]["collector"] == "compiled"
    assert outcome["mean_length"] == length


def test_the_documented_subclass_of_ppo_holds_the_policy_back(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "anchored.py").write_text(blocks("architecture.md")[-1])

    def divergence(weight):
        learner = {"class": "anchored:Anchored", "settings": {"weight": weight}}
        settings = RlSettings(env="support.own_code:Cue", learner=learner, episodes=1)
        return run_profile(settings, 1024, kind="rl")[0]["diagnostics"]["a"]["kl"]

    assert 0 < divergence(100) < 0.2 * divergence(0)
