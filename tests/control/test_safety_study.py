"""A real safety study, from the manifest to the report."""

import json
from contextlib import closing

import pytest
from studyctl.spec.records import read_folder
from support.control import Project, install

pytestmark = pytest.mark.slow


def test_a_shield_on_a_learned_graph_is_run_and_reported(tmp_path):
    shield = {"enabled": True, "graph": "learned", "collect_steps": 20_000}
    with closing(Project(tmp_path, install(tmp_path / "site", toy=False))) as project:
        project.write(
            kind="safety",
            seeds=[1],
            tasks={"push": {"budget": 512, "others": "uniform", "limit": 0.1}},
            variants={"plain": {}, "shielded": {"shield": shield}},
            control="plain",
            execution={},
        )
        assert "valid, 2 profiles" in project.cli("validate", "--deep")
        assert "shared stages: 1 of 1 completed" in project.cli("run", "--jobs", "1")

    summary = json.loads((project.out / "summary.json").read_text())
    plain, shielded = summary["profiles"]
    # Nearly uniform play crashes with probability 1 - 0.95^5 = 0.23.
    assert (plain["verdict"]["corrected"], plain["collection"]) == ("refuted", None)
    assert shielded["verdict"]["corrected"] == "certified" and shielded["exact"]["risk"] <= 0.1
    [stage] = summary["shared"]
    assert shielded["collection"] == read_folder(project.out).states[stage["id"]].outcome
    assert shielded["collection"]["steps"] == 20_000 and shielded["collection"]["violations"] > 0
    assert (project.out / "plots/risk-push.png").is_file()
