"""A change that is shown not to matter costs no result and no claim."""

import json

import pytest
from studyctl.spec.records import read_folder
from support.cmr_studies import prompt, write_rows, write_study
from support.control import PILOT_SEED, full, own_task, with_graphs

pytestmark = pytest.mark.slow

STUDY = {
    "tasks": {"hunt": own_task()},
    "variants": {"plain": {}, "cer": {"cer": {"enabled": True}}},
    "control": "plain",
    "pilot": {"seed": PILOT_SEED},
}


@pytest.fixture
def edited(project):
    """Seeds 1 and 2 have finished and 3 has not started. Then the code was rewritten."""
    project.file("game.py", "def odds(): return 2")
    project.write(**STUDY, seeds=[1, 2, 3])
    project.cli("run", "--only", "seed=1,2")
    project.file("game.py", "import half\ndef odds(): return 2 * half.P")
    project.file("half.py", "P = 1")
    assert "studyctl reproduce" in project.cli("run", status=2)
    return project


def is_exploratory(project):
    folder = read_folder(project.out)
    return folder.is_exploratory(folder.study.contrasts[0])


def test_one_profile_of_each_arm_runs_again_and_the_study_goes_on(edited):
    before = len(edited.starts())
    result = (edited.out / full(1) / "result.json").read_bytes()
    assert "Reproduced." in edited.cli("reproduce")
    assert sorted(edited.starts()[before:]) == [full(1, "cer"), full(1)]
    edited.cli("run")
    assert sorted(edited.starts()[before + 2 :]) == [full(3, "cer"), full(3)]
    assert set(edited.statuses()) == {"completed"} and not is_exploratory(edited)
    assert (edited.out / full(1) / "result.json").read_bytes() == result
    assert "2 profiles ran again, after a change of module game" in edited.cli("status")

    edited.file("half.py", "P = 3")  # which the old results never loaded, but now stand for
    assert "holds 6 profiles made with" in edited.cli("run", status=2)


def test_another_outcome_is_recorded_and_vouches_for_nothing(edited):
    edited.file("half.py", "P = 3")
    assert f"{full(1)}: differs in played" in edited.cli("reproduce", status=1)
    assert f"The outcome differed for {full(1)}" in edited.cli("status")
    assert not is_exploratory(edited)  # the edit explains it, and may be undone
    edited.cli("run", status=2)
    edited.file("half.py", "P = 1")
    edited.cli("reproduce")
    assert [bool(each.covers) for each in read_folder(edited.out).history.reproductions] == [0, 1]


def test_a_rerun_that_fails_records_nothing_and_is_taken_up_again(edited):
    edited.file("half.py", "P = None")
    assert "TypeError" in edited.cli("reproduce", status=1)
    assert not read_folder(edited.out).history.reproductions
    edited.file("half.py", "P = 1")
    edited.cli("reproduce")


def test_cancel_stops_a_reproduction(edited):
    edited.fault(1, "hold")
    reproducing = edited.start("reproduce", "--jobs", "1")
    edited.wait_for_hold()
    edited.cli("cancel")
    assert "The same command resumes" in edited.finish(reproducing, 130)


def test_a_seed_that_alone_read_an_edited_file_is_run_too(project):
    game = """
        import sys
        def odds():
            return open(f"level{sys._getframe(2).f_locals['profile'].seed}").read()
    """
    for name, text in {"game.py": game, "level1": "a", "level2": "b"}.items():
        project.file(name, text)
    project.write(tasks={"hunt": own_task()})
    project.cli("run", "--jobs", "1")
    project.file("level2", "changed")
    assert f"{full(2)}: differs in played" in project.cli("reproduce", status=1)


def test_an_unfinished_profile_keeps_its_checkpoint(project):
    project.file("game.py", "def odds(): return 2")
    project.write(tasks={"hunt": own_task()})
    project.fault(2, "raise")
    project.cli("run", status=1)
    project.fault(2, None)
    project.file("game.py", "def odds(): return 1 + 1")
    project.cli("reproduce")
    project.cli("run", "--retry-failed")
    assert project.steps(full(2)) == [0, 1, 2, 3]


def test_shared_stages_are_covered_with_their_profiles(project):
    package = project.own_package()
    project.write(**with_graphs())
    project.cli("run")
    kind = package / "runtime/kinds/toy_kind.py"
    kind.write_text(kind.read_text() + "UNUSED = 1\n")
    assert "6 profiles and 2 shared stages" in project.cli("run", status=2)
    project.cli("reproduce")
    assert "8 completed, 0 failed, 0 to run" in project.cli("run")


def test_an_edited_input_that_gives_the_same_outcome_keeps_its_pin(project):
    write_study(project.root, {"variants": {"plain": {}}})
    project.cli("run", "--only", "seed=1")
    write_rows(project.root / "prompts.jsonl", [prompt(n) | {"note": ""} for n in range(4)])
    assert "studyctl reproduce" in project.cli("run", status=2)
    project.cli("reproduce")
    assert "2 of 2 completed" in project.cli("run")
    assert json.loads(project.cli("status", "--json"))["amendments"] == []


def test_with_no_result_there_is_nothing_to_reproduce(project):
    project.write(seeds=[1])
    project.fault(1, "raise")
    project.cli("run", status=1)
    assert "nothing to reproduce" in project.cli("reproduce", status=2)


def test_a_change_to_the_evaluation_alone_reuses_the_checkpoints(project):
    project.cli("run")
    project.write(evaluation={"episodes": 500})
    assert "evaluate the same checkpoints again" in project.cli("run", status=2)
    project.cli("run", "--supersede")
    assert len(project.starts()) == 4
    project.assert_each_step_ran_once()
    assert (project.out / "archive/1" / full(1) / "result.json").exists()
