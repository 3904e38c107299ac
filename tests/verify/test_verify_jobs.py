"""`verify` with real workers: locally, beside a run, and on Slurm."""

import json
import os
import signal
from contextlib import closing

import pytest
from studyctl.runtime.control.lock import controller_lock
from studyctl.spec.records import read_folder, read_ledger
from studyctl.spec.records.results import Results
from studyctl.spec.records.verification import read_findings, read_verification
from support.cluster import Cluster
from support.control import REPOSITORY, Project, is_alive, wait_until
from support.deviations import planted_bundle, planted_study, save_bundle

pytestmark = pytest.mark.slow

HANG = """
import os, pathlib, subprocess, time
child = subprocess.Popen(["sleep", "600"])
pathlib.Path(os.environ["TOY_DIR"], "pids").write_text(f"{os.getpid()} {child.pid}\\n")
time.sleep(600)
"""
FIRST = ("--only", "variant=plain", "--only", "seed=0")


@pytest.fixture
def project(tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "studyctl").symlink_to(REPOSITORY)
    with closing(Project(tmp_path, site)) as project:
        yield project


def plant(project, seeds=(0,), **execution):
    changes = {"seeds": list(seeds), "execution": execution}
    return planted_study(project.root, changes, {"player_1": [0, 30]})


def make_hang(project, paths, profile):
    project.file("hang.py", HANG)
    bundle = planted_bundle(profile.settings, {})
    bundle["config"]["env"] = "hang:Game"
    save_bundle(paths, profile, bundle)


def test_ctrl_c_beside_a_run_leaves_no_process_and_no_failure(project):
    study, paths = plant(project)
    make_hang(project, paths, study.profiles[0])
    pids = project.toy / "pids"
    with controller_lock(paths):  # as a run holds it
        verify = project.start("verify", "out", *FIRST)
        wait_until(lambda: pids.exists() and pids.read_text().endswith("\n"))
        assert "Another controller" in project.cli("verify", "out", status=2)
        os.killpg(verify.pid, signal.SIGINT)
        assert "The same command resumes" in project.finish(verify, 130)
    wait_until(lambda: not any(map(is_alive, pids.read_text().split())))
    assert not read_verification(paths.root, study).profiles
    assert not read_ledger(paths.verification).live
    assert not paths.ledger.exists() and not paths.pinned.exists()


def test_a_stall_is_the_failure_of_the_verification_and_not_of_the_profile(project):
    study, paths = plant(project, stall_timeout="1s")
    make_hang(project, paths, study.profiles[0])
    before = read_folder(paths.root).states
    project.cli("verify", "out", *FIRST, status=1)
    failure = read_findings(paths, study.profiles[0].id).failure
    assert failure.reason.startswith("It made no progress for 0:00:01")
    assert "Timeout (0:00:01)" in failure.traceback
    assert read_folder(paths.root).states == before


def test_seeds_that_fail_alike_hold_back_no_other(project):
    study, paths = plant(project, seeds=range(4), executor="slurm")  # which --jobs overrides
    for profile in study.profiles:
        paths.item(profile.id).checkpoint(final=True).write_bytes(b"cut")
    printed = project.cli("verify", "out", "--only", "variant=plain", "--jobs", "1", status=1)
    assert "4 profiles could not be verified" in printed


def test_the_plan_is_indexed_once(project):
    _, paths = plant(project)
    folder = read_folder(paths.root)
    first, second = (Results(paths, folder.study, folder.history) for _ in range(2))
    assert first.planned is second.planned


def test_slurm_jobs_are_cancelled_and_then_verify(project):
    slurm = {"poll": "0.2s", "grace": "0s", "launcher": "python", "profiles_per_job": 4}
    study, paths = plant(project, seeds=(0, 1), executor="slurm", slurm=slurm)
    (project.root / ".gitignore").write_text("")  # so git sees the folder, which must not count
    with closing(Cluster()) as cluster:
        cluster.start()
        project.env["PATH"] = f"{cluster.bin}:{os.environ['PATH']}"
        project.git("init", "-q")
        project.git("add", "study.yaml", ".gitignore")
        project.git("commit", "-q", "-m", "Plan")

        cluster.call("scontrol", "update", "PartitionName=main", "State=DOWN")  # jobs wait
        assert "That was one pass" in project.cli("verify", "out", "--once")
        assert len(cluster.alive()) == 1
        assert "other options" in project.cli("verify", "out", "--learned", status=2)
        project.cli("cancel", "out")
        assert not cluster.alive()

        cluster.call("scontrol", "update", "PartitionName=main", "State=UP")
        project.cli("verify", "out")
    for profile in study.profiles:
        waverer, _ = read_findings(paths, profile.id).exact
        # The last two steps must both be stag, and the first agent tosses a coin for each.
        assert waverer.satisfaction["player_0"] == pytest.approx(0.25)
        assert {team.sibling for team in read_findings(paths, profile.id).mixed} == {
            1 - profile.seed
        }
    events = map(json.loads, paths.verification.ledger.read_text().splitlines())
    assert [event["executor"] for event in events if event["event"] == "intent"] == ["slurm"] * 2
