import json
import subprocess
import sys
from pathlib import Path

import pytest
from studyctl.cli import main
from studyctl.cli.common import find_folder, find_manifest
from studyctl.spec import InputError
from studyctl.spec.records.paths import STUDY_FILE
from support.spec import ROOT, write


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def studyctl(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as end:
            main(list(arguments))
        return (end.value.code, *capsys.readouterr())

    return call


def test_init_writes_a_valid_study_whose_schema_is_beside_it(studyctl):
    assert studyctl("init", "temporal")[0] == 0
    hint, *lines = Path("study.yaml").read_text().splitlines()
    assert len(lines) <= 15
    assert Path(hint.partition("$schema=")[2]).read_text() == studyctl("schema")[1]
    assert studyctl("validate") == (0, "study.yaml: valid, 12 profiles\n", "")


def test_init_overwrites_nothing(studyctl):
    Path("study.yaml").write_text("mine")
    code, _, error = studyctl("init", "temporal")
    assert (code, "exists" in error, Path("study.yaml").read_text()) == (2, True, "mine")
    assert studyctl("init", "temporal", "study.yaml/a.yaml")[0] == 2
    assert studyctl("init", "temporl") == (
        2,
        "",
        "Unknown kind 'temporl'. Did you mean 'temporal'?\n",
    )


def test_init_copies_a_starters_files_beside_it_and_keeps_the_users(studyctl):
    code, output, _ = studyctl("init", "cmr", "mine/first.yaml")
    assert (code, "mine/tool-calls/" in output) == (0, True)
    assert studyctl("validate", "mine/first.yaml")[::2] == (0, "")
    assert Path("mine/first.yaml").read_text().count("$schema=") == 1
    template = Path("mine/tool-calls/template.jinja")
    template.write_text("mine")
    code, _, error = studyctl("init", "cmr", "mine/second.yaml")
    assert (code, template.read_text()) == (0, "mine")
    assert error == f"Kept {template}, which differs from the starter's.\n"


def test_validate_goes_on_after_a_bad_manifest(studyctl):
    write(Path(), {"seeds": [1, 1]}).rename("bad.yaml")
    write(Path(), {"variants.again": {}})
    code, output, error = studyctl("validate", "bad.yaml", "absent.yaml", "study.yaml")
    assert (code, output) == (2, "study.yaml: valid, 9 profiles\n")
    first, second, third = error.splitlines()
    assert first == "bad.yaml:3:3: seeds[1]: repeated seed 1. List each once."
    assert second.startswith("Cannot read the manifest absent.yaml")
    assert third.startswith("study.yaml: warning: variants.again")


def test_only_deep_validation_runs_the_users_code(studyctl):
    Path("raising_game.py").write_text("raise RuntimeError('imported after all')")
    write(Path(), {"task.env": "raising_game:make"})
    assert studyctl("validate")[0] == 0
    code, _, error = studyctl("validate", "--deep")
    assert code == 2
    assert error.startswith("study.yaml: tasks.stag_hunt: ")
    assert "imported after all" in error


def test_plan(studyctl):
    write(Path(), {"pilot": {}})
    plan = json.loads(studyctl("plan", "--json")[1])
    assert (len(plan["profiles"]), plan["families"]) == (6, {"stag_hunt": 6})
    assert plan["profiles"][3] == {
        "task": "stag_hunt",
        "learner": "ippo",
        "variant": "cer",
        "seed": 0,
        "block": "main",
        "steps": 1024,
    }
    rows = [line.split() for line in studyctl("plan", "study.yaml")[1].splitlines()]
    assert ["main", "stag_hunt", "ippo", "plain,", "cer", "0-2", "1,024"] in rows
    assert ["stag_hunt", "player_0", ">=", "0.5", "536", "546"] in rows


@pytest.mark.parametrize(
    ("manifest", "commands"), [("quickstart", ["validate", "plan"]), ("starter-cmr", ["validate"])]
)
def test_validate_and_plan_import_nothing_heavy(manifest, commands):
    script = """
import sys
from studyctl.cli import app
for command in sys.argv[2:]:
    app([command, sys.argv[1]], standalone_mode=False)
heavy = {"jax", "numpy", "scipy", "matplotlib", "torch", "rich", "huggingface_hub"}
sys.exit(", ".join(heavy & sys.modules.keys()) or 0)
"""
    command = [sys.executable, "-c", script, ROOT / "manifests" / f"{manifest}.yaml", *commands]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_finding_the_one_manifest():
    Path("compose.yaml").write_text("services: {}")
    with pytest.raises(InputError, match="no study in the working directory"):
        find_manifest(None)
    write(Path(), {}).rename("first.yml")
    assert find_manifest(None) == Path("first.yml")
    write(Path(), {})
    with pytest.raises(InputError, match=r"several studies.*\n  first.yml\n  study.yaml"):
        find_manifest(None)


def test_a_manifest_stands_for_its_folder_even_while_it_has_errors():
    path = write(Path(), {"output": "results/one", "seeds": "?"})
    assert find_folder(path) == find_folder(None) == Path("results/one")
    assert find_folder(write(Path(), {"name": "two"})) == Path("exports/two")
    with pytest.raises(InputError, match="no study folder or manifest"):
        find_folder(Path("absent"))


def test_finding_a_folder_without_its_manifest(monkeypatch):
    folder = Path("exports/one")
    folder.mkdir(parents=True)
    (folder / STUDY_FILE).touch()
    assert find_folder(None) == find_folder(folder) == find_folder(folder / STUDY_FILE) == folder
    monkeypatch.chdir(folder)
    assert find_folder(None) == Path()
