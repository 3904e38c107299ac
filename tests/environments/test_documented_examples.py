from types import SimpleNamespace

import numpy as np
import pytest
from studyctl.runtime.shields import Shield
from support.compiled import collector_for
from support.manual import blocks
from support.training import run_profile, settings_for
from support.workspace import MemoryWorkspace

pytestmark = pytest.mark.slow


def test_the_documented_jax_game_trains(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # so that the path is restored afterwards
    (tmp_path / "corridor.py").write_text(blocks("environments.md")[-1])
    workspace = MemoryWorkspace()
    workspace.base = tmp_path
    settings = settings_for("corridor:Corridor", {"walker": "F at_end"})
    outcome, _ = run_profile(settings, 12_800, workspace=workspace)
    # Always stepping forward arrives with probability 0.996, and uniform play with 0.11.
    assert outcome["agents"]["walker"]["successes"] >= 180


def test_the_documented_shielded_run_keeps_its_budget():
    names = {}
    exec(blocks("safety.md")[0], names)
    violated = names["result"].episodes["cost"][:, 0] > 0
    assert len(violated) > 400
    assert 0 < np.mean(violated) <= 0.25


def test_the_documented_tabular_game_is_compiled_in_a_shield():
    names = {}
    exec(blocks("safety.md")[1], names)
    arm = {"focal": "ann", "limit": 0.15, "shield": Shield(enabled=True)}
    assert collector_for("docs:Ladder", names["Ladder"], **arm).facts["collector"] == "compiled"


def test_the_examples_of_the_games_hold():
    names = {}
    exec("\n".join(blocks("games.md")), names)  # they hold assertions of their own
    assert names["picture"].shape[2] == 3


def test_the_documented_labeller_and_reward():
    names = {}
    exec(blocks("environments.md")[0] + blocks("cmr.md")[0], names)
    assert names["labels"](SimpleNamespace(rewards={"agent_0": 1})) == {"scored"}
    assert [names["brevity"]("four", {"limit": limit}) for limit in (3, 4)] == [0, 1]
