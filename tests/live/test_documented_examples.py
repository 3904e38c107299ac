import re

import numpy as np
from support.training import ROOT, run_profile, settings_for
from support.workspace import MemoryWorkspace


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_documented_jax_game_trains(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # so that the path is restored afterwards
    (tmp_path / "corridor.py").write_text(python_blocks("environments.md")[-1])
    workspace = MemoryWorkspace()
    workspace.base = tmp_path
    settings = settings_for("corridor:Corridor", {"walker": "F at_end"})
    outcome, _ = run_profile(settings, 12_800, workspace=workspace)
    # Always stepping forward arrives with probability 0.996, and uniform play with 0.11.
    assert outcome["agents"]["walker"]["successes"] >= 180


def test_the_documented_shielded_run_keeps_its_budget():
    names = {}
    exec(python_blocks("safety.md")[0], names)
    violated = names["result"].episodes["cost"][:, 0] > 0
    assert len(violated) > 400
    assert 0 < np.mean(violated) <= 0.25
