"""Starts, teachers, pinned inputs and the check before a run, through the command line."""

import json
import os
import shutil

import pytest
from studyctl.runtime.control.checks import inputs
from studyctl.spec import InputError
from support.cmr_studies import CONFIG, DISTIL, prompt, write_rows, write_study

pytestmark = pytest.mark.slow

ONE = {"seeds": [1], "variants": {"plain": {}}}


def past(project, arm, seed):
    return (project.out / f"full/calls/{arm}/seed_{seed}/weights/past").read_text()


def test_students_follow_their_teachers_and_are_superseded_with_them(project):
    write_study(project.root, DISTIL)
    output = project.cli("run", "--only", "learner=opd", "--only", "seed=2", "--jobs", "1")
    assert "Warning: tasks.calls: look twice" in output and "chatter" not in output
    assert project.starts() == [
        f"full/calls/{arm}/seed_2" for arm in ("grpo/plain", "opd/plain", "opd/cmr")
    ]
    assert past(project, "opd/cmr", 2) == "start, grpo 2 at 0.0, opd 2 at 0.0"
    assert {entry["pid"] for entry in project.diary("check")}.isdisjoint(
        entry["pid"] for entry in project.diary("start")
    )
    for entry in project.diary("start"):
        assert entry["cores"] == sorted(os.sched_getaffinity(0)) and not entry["jax"]
        assert (entry["OMP_NUM_THREADS"], entry["revision"]) == (str(len(entry["cores"])), None)

    write_study(project.root, DISTIL | {"varies": ["kl"], "variants.plain.training.kl": 1})
    refusal = project.cli("run", status=2)
    assert "holds 3 profiles made with" in refusal and "the teacher's training from" in refusal
    project.cli("run", "--supersede")
    assert past(project, "opd/cmr", 2) == "start, grpo 2 at 1.0, opd 2 at 0.0"
    assert len(project.diary("prepare")) == 1

    checks = len(project.diary("check"))
    assert "9 completed, 0 failed, 0 to run" in project.cli("run")
    assert len(project.diary("check")) == checks
    assert "cannot be replayed" in project.cli("replay", "out/full/calls/opd/cmr/seed_1", status=2)


def test_a_failed_teacher_holds_back_its_students_alone(project):
    write_study(project.root, DISTIL | {"variants": {"plain": {}}})
    project.fault(1, "raise")
    assert "learn from a failed profile wait" in project.cli("run", status=1)
    assert project.statuses() == ["completed", "failed", "completed", "pending", "completed"]


@pytest.mark.parametrize(
    ("verdict", "words"),
    [("no such token", "tasks.calls: no such token"), ("crash", "crashed (RuntimeError: a bug)")],
)
def test_a_refusal_by_the_kind_comes_before_anything_is_written(project, verdict, words):
    write_study(project.root, ONE)
    (project.root / "verdict").write_text(verdict)
    assert words in project.cli("run", status=2)
    assert not project.out.exists()


def test_a_file_edited_during_a_run_stops_it_and_fails_nothing(project):
    write_study(project.root, ONE | {"seeds": [1, 2]})
    project.fault(1, "hold")
    controller = project.start("run", "--jobs", "1")
    project.wait_for_hold()
    write_rows(project.root / "prompts.jsonl", [prompt(0)])
    project.fault(1, None)
    assert "the input prompts.jsonl changed after submission" in project.finish(controller, 2)
    assert project.statuses() == ["completed", "completed", "pending"]
    assert "Changed: prompts (contents) from" in project.cli("run", status=2)


def test_a_hub_model_stays_at_the_commit_of_the_first_run(project):
    """The Hub's own client reads a cache that stands in for the Hub."""
    cached = project.toy / "hub/models--owner--name"
    project.env |= {"HF_HUB_CACHE": str(cached.parent), "HF_HUB_OFFLINE": "1"}
    first, second = "a" * 40, "b" * 40

    def publish(commit):
        for name, text in (
            (f"snapshots/{commit}/config.json", json.dumps(CONFIG)),
            ("refs/main", commit),
        ):
            (cached / name).parent.mkdir(parents=True, exist_ok=True)
            (cached / name).write_text(text)

    hub = ONE | {"task.model": "owner/name"}
    write_study(project.root, hub)
    assert "owner/name is no folder, and the Hugging Face Hub" in project.cli("run", status=2)
    publish(first)
    project.cli("run")
    publish(second)
    write_study(project.root, hub | {"seeds": [1, 2]})
    project.cli("run")
    seen = [entry for event in ("check", "prepare", "start") for entry in project.diary(event)]
    assert [entry["revision"] for entry in seen] == [first] * 5

    write_study(project.root, hub | {"seeds": [1, 2], "task.revision": "main"})
    assert f'from "commit {first}" to "commit {second}"' in project.cli("run", status=2)
    shutil.rmtree(cached)
    write_study(project.root, hub | {"seeds": [1, 2]})
    assert "0 to run" in project.cli("run")


def test_each_worker_gets_a_gpu_of_its_own_and_none_is_refused(project):
    write_study(project.root, ONE | {"task.device": "cuda", "seeds": [1, 2, 3]})
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    assert "this machine has no GPU" in project.cli("run", status=2)
    project.env["CUDA_VISIBLE_DEVICES"] = "3,5"
    assert "2 workers, each with" in project.cli("run", "--jobs", "3")
    slots = {(entry["pid"], entry["CUDA_VISIBLE_DEVICES"]) for entry in project.diary("start")}
    assert sorted(gpu for _, gpu in slots) == ["3", "5"]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(inputs, "find_spec", lambda name: None if name == "torch" else name)
    inputs.require_extra("temporal")
    with pytest.raises(InputError, match=r"needs torch\. Install studyctl with its `cmr` extra"):
        inputs.require_extra("cmr")
