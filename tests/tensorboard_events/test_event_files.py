"""Event files, as TensorBoard's own readers see them."""

import json
import sys
from contextlib import closing

import pytest
from studyctl.cli.validate import validate
from studyctl.runtime.control.commands import Run, RunOptions
from studyctl.runtime.control.tensorboard.follower import Follower, check_interpreter
from studyctl.runtime.control.tensorboard.mirror import Mirror
from studyctl.spec import InputError, execution, load_study
from studyctl.spec.files import append_line, read_json, write_json
from studyctl.spec.records import read_folder
from studyctl.spec.records.paths import ItemPaths
from support.cluster import Cluster, use_slurm
from support.control import Project, install, wait_until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from typer import Exit

pytestmark = pytest.mark.slow

TRAIN = """
    import os, sys, time

    def main(seed, run):
        first = int(run.checkpoint.read_text()) + 1 if run.checkpoint.exists() else 1
        for step in range(first, 6):
            run.log(step, loss=step * float(os.environ.get("SCALE", 1)))
            if step == 2:
                run.checkpoint.write_text("2")
            while step == 4 and os.access(os.environ["TOY_DIR"] + "/seed_1", os.F_OK):
                time.sleep(0.02)
            if step == 4 and os.environ.get("DIE"):
                os._exit(1)
        return {"score": sum(name.startswith(("tensorboard", "google.")) for name in sys.modules)}
    """
TASKS = {"t": {"function": "train:main", "metrics": {"score": {"better": "higher"}}}}
CUSTOM = {"kind": "custom", "tasks": TASKS, "seeds": [1]}
WHOLE = {"loss": [(step, step) for step in range(1, 6)]}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return install(tmp_path_factory.mktemp("site"), toy=False)


@pytest.fixture
def project(tmp_path, site):
    with closing(Project(tmp_path, site)) as project:
        project.file("train.py", TRAIN)
        switch(project, True)
        yield project


def switch(project, on):
    project.write(**CUSTOM, execution={"tensorboard": on})


def runs(root):
    """Every point in the files, by folder and tag. This reader hides no repeated step."""
    found = {}
    for path in sorted(root.rglob("*tfevents*")):
        own = found.setdefault(path.parent.relative_to(root).as_posix(), {})
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                own.setdefault(value.tag, []).append((event.step, value.simple_value))
    return found


def log(files, steps, attempt="a", **facts):
    line = {"attempt": attempt, "seconds": 1.0, "steps": steps, **facts}
    append_line(files.progress, line, durable=False)


def test_agents_have_means_per_episode_and_their_own_metrics(tmp_path):
    files = ItemPaths(tmp_path)
    write_json(files.metadata, {"agent_ids": ["x", "y"]})
    totals = {"return": [8, 2], "success": [1, 4], "replaced": 6}
    log(files, 10, episodes=4, totals=totals, metrics={"y": {"td_loss": 0.5, "cosine": None}})
    evaluation = {"x": {"return": 3, "satisfaction": 0.5}, "y": {"return": None}}
    log(files, 20, episodes=0, totals={"return": [0, 0]}, metrics={}, evaluation=evaluation)
    Mirror(files).finish()
    assert runs(tmp_path)["."] == {
        "train/return/x": [(10, 2)],
        "train/return/y": [(10, 0.5)],
        "train/summed_return": [(10, 2.5)],
        "train/satisfaction/x": [(10, 0.25)],
        "train/satisfaction/y": [(10, 1)],
        "train/replaced": [(10, 1.5)],
        "learner/td_loss/y": [(10, 0.5)],
        "evaluation/return/x": [(20, 3)],
        "evaluation/satisfaction/x": [(20, 0.5)],
    }


def test_flat_figures_odd_values_and_torn_lines(tmp_path):
    files = ItemPaths(tmp_path)
    log(files, 1, **{"loss": 2, "cmr/component/shop": 0.5})
    log(files, 1.75, values={"größe": 1, "steps": 10**12 * 2.0**100, "\ud800": 3})
    log(files, 10**30, values={"late": 1})
    with files.progress.open("a") as file:
        file.write('\nnot JSON\n{"attempt": "a", "seconds": 2, "steps": 2, ')
    (mirror := Mirror(files)).update()
    with files.progress.open("a") as file:
        file.write('"loss": 1}\n')
    mirror.update()
    assert runs(tmp_path)["."] == {
        "train/loss": [(1, 2), (2, 1)],
        "train/cmr/component/shop": [(1, 0.5)],
        "größe": [(2, 1)],
        "steps": [(2, float("inf"))],
        "?": [(2, 3)],
    }


def test_a_tensorboard_that_is_running_forgets_what_a_later_attempt_replaces(tmp_path):
    files, watching = ItemPaths(tmp_path), EventAccumulator(str(tmp_path))
    mirror = Mirror(files)

    def seen():
        mirror.update()
        points = [(each.step, each.value) for each in watching.Reload().Scalars("loss")]
        assert points == runs(tmp_path)["."]["loss"]
        return points

    for step in (1, 2, 3):
        log(files, step, values={"loss": 1})
    assert seen() == [(1, 1), (2, 1), (3, 1)]
    log(files, 2, "b", values={"loss": 2})
    assert seen() == [(1, 1), (2, 2)]
    files.progress.rename(tmp_path / "earlier")
    log(files, 5, "c", values={"loss": 3})
    assert seen() == [(5, 3)]


def test_events_appear_during_a_run_and_once_each_after_a_retry(project):
    project.fault(1, "hold")
    project.env["DIE"] = "1"
    controller = project.start("run")
    so_far = [{"loss": WHOLE["loss"][:4]}]
    wait_until(lambda: list(runs(project.out).values()) == so_far or controller.poll())
    project.fault(1, None)
    assert "tensorboard --logdir" in project.finish(controller, status=1)
    project.env |= {"DIE": "", "SCALE": "10"}
    project.cli("run", "--retry-failed")
    [profile] = read_folder(project.out).study.profiles
    assert runs(project.out) == {profile.id: {"loss": [(1, 1), (2, 2), (3, 30), (4, 40), (5, 50)]}}


def test_the_setting_changes_no_record_and_may_be_switched_later(project):
    def record(root):
        [path] = root.glob("full/**/metadata.json")
        outcome = read_json(path.with_name("result.json"))["outcome"]
        return read_json(path)["fingerprint"], outcome["metrics"], outcome["curves"]

    project.cli("run", "--output", "on")
    switch(project, False)
    project.cli("run")
    assert record(project.root / "on") == record(project.out)
    assert record(project.out)[1] == {"score": 0}
    assert runs(project.out) == {}

    switch(project, True)
    project.cli("run")
    assert len(project.ledger("intent")) == 1
    assert not read_folder(project.out).amendments
    assert list(runs(project.out).values()) == [WHOLE]

    project.file("train.py", TRAIN.replace("loss=step", "loss=2 * step"))
    project.cli("run", "--supersede")
    assert list(runs(project.out).values()) == [{"loss": [(n, 2 * n) for n in range(1, 6)]}]


def test_a_slurm_job_writes_events(project):
    with closing(Cluster()) as cluster:
        cluster.start()
        use_slurm(project, cluster)
        slurm = {"poll": "0.2s", "grace": "0s", "launcher": "python"}
        project.write(
            **CUSTOM, execution={"executor": "slurm", "slurm": slurm, "tensorboard": True}
        )
        project.commit()
        project.cli("run")
    assert list(runs(project.out).values()) == [WHOLE]


def test_a_writer_that_fails_only_warns(tmp_path, capsys):
    files, follower = ItemPaths(tmp_path), Follower()
    (tmp_path / ".events.partial").mkdir()
    with follower.following(files):
        log(files, 1, loss=1)
    assert "events are incomplete: Is a directory" in capsys.readouterr().out
    follower._process.kill()
    with follower.following(files):
        log(files, 2, loss=1)
    assert "their writer has stopped" in capsys.readouterr().out


def test_without_the_extra_nothing_starts(project, monkeypatch, capsys):
    monkeypatch.setattr(execution, "find_spec", lambda name: None)
    manifest = project.root / "study.yaml"
    with pytest.raises(Exit):
        validate([manifest])
    assert "pip install '.[tensorboard]'" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"pip install '\.\[tensorboard\]'"):
        Run(load_study(manifest), RunOptions())
    assert not project.out.exists()

    bare = project.file("python", f'#!/bin/sh\nexec {json.dumps(sys.executable)} -S "$@"\n')
    bare.chmod(0o755)
    with pytest.raises(InputError, match=r"execution\.slurm\.python: .*pip install"):
        check_interpreter(str(bare))
