"""Deleting files erases no history, and a folder belongs to one manifest."""

import json
import shutil

import pytest
from studyctl.spec.records import read_folder
from support.control import full, is_alive, manifest, own_task, wait_until

pytestmark = pytest.mark.slow

ARMS = {"variants": {"plain": {}, "cer": {"cer": {"enabled": True}}}, "control": "plain"}


def is_exploratory(project):
    folder = read_folder(project.out)
    return folder.is_exploratory(folder.study.contrasts[0])


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def unseeded(project):
    project.file("game.py", "import os\ndef odds(): return os.urandom(8).hex()")
    project.write(**ARMS, tasks={"hunt": own_task()})
    return project


@pytest.mark.parametrize("lost", ["study.json", "ledger.jsonl"])
def test_results_that_were_deleted_still_existed(project, lost):
    project.write(**ARMS)
    project.cli("run")
    shutil.rmtree(project.out / "full")
    (project.out / lost).unlink()
    project.write(**ARMS, seeds=[1])
    assert "seed 2), after results existed." in project.cli("run")
    assert is_exploratory(project) and read_folder(project.out).family_sizes == {"hunt": 4}


def test_a_profile_that_gives_the_same_outcome_again_costs_nothing(project):
    project.write(**ARMS)
    project.cli("run")
    shutil.rmtree(project.out / "full")
    project.cli("run")
    assert len(project.starts()) == 8 and not is_exploratory(project)


def test_a_profile_that_gives_another_outcome_makes_its_comparisons_exploratory(unseeded):
    unseeded.cli("run")
    assert not is_exploratory(unseeded)
    shutil.rmtree(unseeded.out / full(2))
    unseeded.cli("run")
    assert is_exploratory(unseeded) and read_folder(unseeded.out).reruns == (full(2),)
    assert f"did not come back, for {full(2)}." in unseeded.cli("status")
    (unseeded.out / "ledger.jsonl").unlink()
    assert is_exploratory(unseeded)


def test_an_arm_that_does_not_reproduce_for_no_known_reason_claims_nothing(unseeded):
    unseeded.cli("run")
    unseeded.cli("reproduce", status=1)
    assert is_exploratory(unseeded) and "No recorded change explains" in unseeded.cli("status")
    assert "0 to run" in unseeded.cli("run")
    assert "Superseded 4 profiles" in unseeded.cli("run", "--supersede")
    assert not read_folder(unseeded.out).unconfirmed


def test_a_result_that_no_controller_saw_is_remembered_too(unseeded):
    unseeded.cli("run", "--once", "--jobs", "1")
    (job,) = unseeded.ledger("submitted")
    wait_until(lambda: not is_alive(int(job["job"])))
    shutil.rmtree(unseeded.out / "full")
    unseeded.cli("run")
    assert read_folder(unseeded.out).reruns == (full(1),)


def test_status_says_when_the_manifest_has_changed(project):
    project.cli("run")
    path = project.root / "study.yaml"
    path.write_text(f"# A comment is no change.\n{path.read_text()}")
    assert "has changed" not in project.cli("status", "out")
    project.write(seeds=[1, 2, 3])
    assert "has changed since the last run" in project.cli("status", "out")
    notice = json.loads(project.cli("status", "--json"))["manifest_changed"]
    assert "added 1 profile (hunt/ippo/plain; seed 3)" in notice
    project.write(seeds="many")
    assert "does not accept it now" in project.cli("status")


@pytest.mark.parametrize("damage", ["deleted", "truncated"])
def test_a_lost_plan_comes_back_with_its_amendments(project, damage):
    project.write(**ARMS, seeds=[1, 2, 3])
    project.cli("run")
    project.write(**ARMS)
    project.cli("run")
    plan = project.out / "study.json"
    before = plan.read_bytes()
    plan.unlink() if damage == "deleted" else plan.write_bytes(before[:99])
    assert "Amendment: Removed 2 profiles" in project.cli("status")
    assert "0 to run" in project.cli("run")
    assert plan.read_bytes() == before


def test_without_its_ledger_too_a_study_is_rebuilt_but_claims_nothing(project):
    project.write(**ARMS, seeds=[1, 2, 3])
    project.cli("run")
    for name in ("study.json", "ledger.jsonl"):
        (project.out / name).unlink()
    project.write(**ARMS, tasks={"other": manifest()["tasks"]["hunt"]})
    assert "holds the results of another study" in project.cli("run", status=2)
    project.write(**ARMS)
    assert "0 to run" in project.cli("run")
    assert "Rebuilt the lost study.json" in project.cli("status")
    assert read_folder(project.out).exploratory_tasks == {"hunt"}
    assert is_exploratory(project) and read_folder(project.out).family_sizes == {"hunt": 6}


@pytest.mark.parametrize(
    ("name", "text"),
    [("ledger.jsonl", '{"paid": 3}'), ("plots/curves.png", ""), ("study.json", '{"mine": 1}')],
)
def test_a_folder_with_other_peoples_files_is_left_alone(project, name, text):
    project.file(f"out/{name}", text)
    before = snapshot(project.root)
    assert f"holds {name.partition('/')[0]}, and is not a study's" in project.cli("run", status=2)
    project.write(output=".")
    project.cli("run", status=2)
    project.write()
    assert snapshot(project.root) == before
    assert "is a file" in project.cli("run", "--output", "study.yaml", status=2)


def test_two_manifests_never_share_a_folder(project):
    for name in "ab":
        project.file(f"{name}/study.yaml", (project.root / "study.yaml").read_text())
    project.cli("run", "a/study.yaml")
    before = snapshot(project.out)
    refusal = project.cli("run", "b/study.yaml", "--supersede", status=2)
    assert f"of another manifest, {project.root}/a/study.yaml" in refusal
    assert snapshot(project.out) == before

    shutil.rmtree(project.root / "a")
    project.write(tasks={"other": manifest()["tasks"]["hunt"]})
    assert "none of this manifest's tasks" in project.cli("run", "study.yaml", status=2)
    assert "0 to run" in project.cli("run", "b/study.yaml")  # as it may be a's, moved


def test_a_study_resumes_after_it_is_renamed_moved_or_copied(project):
    project.write(name=None, output=None, seeds=[1, 2, 3, 4])
    project.cli("run", "--only", "seed=1")
    (project.root / "study.yaml").rename(project.root / "trial.yaml")
    assert "1 of 4 completed" in project.cli("status")
    assert "Resuming: 1 completed" in project.cli("run", "--only", "seed=1,2")
    assert "2 of 4 completed" in project.cli("status")
    (project.root / "exports/study").rename(project.root / "exports/trial")
    project.root = shutil.copytree(project.root, project.toy / "copy")
    assert "Resuming: 2 completed" in project.cli("run")
    assert sorted(project.starts()) == [full(seed) for seed in (1, 2, 3, 4)]
    assert [path.name for path in (project.root / "exports").iterdir()] == ["trial"]


def test_a_folder_that_was_put_aside_stays_there_and_a_renamed_study_keeps_its_own(project):
    project.write(name=None, output=None)
    project.cli("run")
    (project.root / "exports/study").rename(project.root / "exports/earlier")
    assert "Resuming" not in project.cli("run")

    shutil.move(project.root / "study.yaml", project.root / "trial.yaml")
    assert "0 to run" in project.cli("run")
    project.write(name=None, output=None)
    assert "of another manifest" in project.cli("run", "study.yaml", status=2)
