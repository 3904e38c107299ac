"""Studies on a real Slurm."""

import json
import os
import shutil
import signal
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from support.cluster import jobs_of, use_slurm
from support.cmr_studies import DISTIL, manifest_text, write_files
from support.control import PILOT_SEED, Project, full, unavailable, wait_until, with_graphs

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("overrunning")]


@pytest.fixture(scope="module")
def overrunning(tmp_path_factory, toy_site, cluster):
    """Slurm looks at time limits every 30 s, so these jobs overrun while the other tests run."""
    with closing(Project(tmp_path_factory.mktemp("overrun"), toy_site)) as project:
        use_slurm(project, cluster, changes={"seeds": [1, 2, 3, 4]}, profiles_per_job=2)
        for seed in (1, 4):
            project.fault(seed, "hold")
        project.cli("run", "--once")
        project.wait_for_hold(2)
        for job in jobs_of(project):
            cluster.call("scontrol", "update", f"JobId={job}", "EndTime=now+2")
        yield project


def calls(project, client):
    return (project.toy / "calls").read_text().split().count(client)


def test_a_study_runs_through_uv_from_an_awkward_folder(tmp_path, toy_site, cluster):
    if not shutil.which("uv") and not Path(sys.executable).with_name("uv").exists():
        unavailable("needs uv")
    project = Project(tmp_path, toy_site, name="""it's a "$HOME" `id` 100%j""")
    changes = {"seeds": [1, 2, 3], "pilot": {"seed": PILOT_SEED}}
    options = ["--comment=a b|$(c) %j"]
    use_slurm(project, cluster, changes=changes, launcher="uv", profiles_per_job=2, options=options)
    stray = {"SBATCH_ARRAY_INX": "1-3", "SQUEUE_STATES": "F", "SQUEUE_PARTITION": "other"}
    project.env |= stray | {"JAX_PLATFORMS": "cuda", "UV_CACHE_DIR": str(tmp_path / "uv")}
    index = (project.root / ".git/index").read_bytes()
    project.cli("run")

    project.assert_each_step_ran_once()
    assert [len(event["items"]) for event in project.ledger("intent")] == [1, 2, 1]
    assert (project.root / ".git/index").read_bytes() == index
    assert project.git("status", "--porcelain") == ""
    assert len(list(project.out.glob("jobs/*/job.log"))) == 3
    for start in project.diary("start"):
        assert (start["JAX_PLATFORMS"], start["OMP_NUM_THREADS"]) == ("cpu", "1") and start["UV"]
    metadata = json.loads((project.out / full(3) / "metadata.json").read_text())
    assert metadata["commit"] == project.git("rev-parse", "HEAD")
    job = cluster.call("scontrol", "show", "job", jobs_of(project)[0])
    for fact in ("TimeLimit=2-00:00:00", "mem=8000M", "Requeue=0", "CPUs/Task=1", options[0][10:]):
        assert fact in job


def test_profiles_are_submitted_only_after_their_shared_stage(project, cluster):
    use_slurm(project, cluster, changes=with_graphs(seeds=[1]), profiles_per_job=4)
    project.cli("run")
    first, second = (event["items"] for event in project.ledger("intent"))
    assert [item.split("/")[0] for item in first] == ["shared", "full"]
    assert second == ["full/push/ippo/a/seed_1", "full/push/ippo/b/seed_1"]
    assert len(project.diary("prepare")) == 1
    project.assert_complete()


def test_students_are_submitted_only_after_their_teacher_and_it_after_the_start(project, cluster):
    write_files(project.root)
    changes = yaml.safe_load(manifest_text(DISTIL | {"seeds": [1]}))
    use_slurm(project, cluster, changes=changes, profiles_per_job=4)
    project.cli("run", "--only", "learner=opd")
    start, teacher, students = (event["items"] for event in project.ledger("intent"))
    assert start[0].startswith("shared/calls/start/") and len(start) == 1
    assert teacher == ["full/calls/grpo/plain/seed_1"]
    pasts = [(project.out / item / "weights/past").read_text() for item in students]
    assert pasts == ["start, grpo 1 at 0.0, opd 1 at 0.0"] * 2


def test_limits_hold_with_one_query_a_pass_and_cancel_spares_other_jobs(project, cluster):
    other = cluster.submit_other_job()
    seeds = {"seeds": {"count": 1000}}
    use_slurm(project, cluster, changes=seeds, options=["--hold"], max_user_jobs=1)
    assert "max_user_jobs" in project.cli("run", "--once")
    assert jobs_of(project) == []

    use_slurm(project, cluster, changes=seeds, options=["--hold"])
    project.cli("run", "--once")
    assert (len(jobs_of(project)), calls(project, "squeue")) == (4, 2)
    controller = project.start("run")
    wait_until(lambda: calls(project, "squeue") >= 5)
    assert f"Submitted: {full(0)} (job {jobs_of(project)[0]})" in project.cli("status")
    controller.send_signal(signal.SIGINT)
    assert "is pending: JobHeldUser" in project.finish(controller, 130)
    assert {other, *jobs_of(project)} <= set(cluster.alive()) and calls(project, "sbatch") == 4
    assert "slurm jobs in flight" in project.cli("run", "--executor", "local", status=2)

    project.cli("cancel")
    assert {cluster.job_state(job) for job in jobs_of(project)} == {"CANCELLED"}
    assert cluster.job_state(other) == "PENDING"
    assert set(project.statuses()) == {"pending"}


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_controller_killed_around_sbatch_runs_each_profile_once(project, cluster, moment):
    use_slurm(project, cluster)
    (project.toy / f"{moment}_sbatch").write_text("kill -9 $PPID; exit")
    project.cli("run", status=-9)
    assert len(project.ledger("intent")) == 1 and jobs_of(project) == []
    project.cli("run")
    project.assert_each_step_ran_once()
    assert len(project.starts()) == len(jobs_of(project)) == 2
    assert len(project.ledger("intent")) == (3 if moment == "before" else 2)


def test_a_job_that_turns_up_late_or_twice_does_nothing(project, cluster):
    use_slurm(project, cluster, changes={"seeds": [1]}, options=["--hold"])
    (project.toy / "before_sbatch").write_text("kill -9 $PPID; exit")
    project.cli("run", status=-9)
    project.cli("run", "--once")
    revoked, current = sorted(project.out.glob("jobs/*/job.sh"))
    exported = f"--export=ALL,PYTHONPATH={project.site},TOY_DIR={project.toy}"

    def submit_by_hand(script):
        job = cluster.call("sbatch", "--parsable", exported, script)
        wait_until(lambda: cluster.job_state(job) == "COMPLETED")

    submit_by_hand(revoked)
    assert project.starts() == []
    project.fault(1, "raise")
    cluster.call("scontrol", "release", jobs_of(project)[0])
    project.cli("run", status=1)
    submit_by_hand(current)
    assert project.starts() == [full(1)]


def test_a_job_cancelled_by_hand_fails_until_it_is_retried(project, cluster):
    use_slurm(project, cluster, changes={"seeds": [1]})
    project.fault(1, "hold")
    controller = project.start("run")
    project.wait_for_hold()
    assert project.statuses() == ["running"]
    cluster.call("scancel", jobs_of(project)[0])
    assert "ended as CANCELLED" in project.finish(controller, 1)
    project.fault(1, None)
    project.cli("run", "--retry-failed")
    project.assert_each_step_ran_once()
    assert "CANCELLED" in project.state(full(1)).earlier_attempts[0].reason


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("commit", "the commit changed from"),
        ("edit", "tracked files were edited"),
        ("package", "studyctl.runtime.kinds.toy_kind changed"),
    ],
)
def test_a_pending_job_refuses_other_code(project, cluster, change, reason):
    package = project.own_package()
    use_slurm(project, cluster, options=["--hold"], max_active=1)
    controller = project.start("run")
    (job,) = wait_until(lambda: jobs_of(project))
    if change == "commit":
        project.commit()
    else:
        edited = (
            package / "runtime/kinds/toy_kind.py"
            if change == "package"
            else project.root / "study.yaml"
        )
        edited.write_text(edited.read_text() + "EXTRA: 1\n")
    cluster.call("scontrol", "release", job)
    assert reason in project.finish(controller, 2)
    assert project.starts() == [] and jobs_of(project) == [job]
    assert project.statuses() == ["pending", "pending"]


def test_a_full_disk_that_takes_no_log_is_known_by_the_exit_status(project, cluster):
    package = project.own_package()
    (package / "runtime/control/workers/worker.py").write_text(f"raise SystemExit({os.EX_IOERR})")
    use_slurm(project, cluster, max_active=1)
    assert "the disk is full" in project.cli("run", status=1)
    assert project.statuses() == ["pending", "pending"] and len(jobs_of(project)) == 1


def test_a_rejected_job_stops_the_run_and_fails_nothing(project, cluster):
    use_slurm(project, cluster, partition="nowhere")
    assert "Invalid partition" in project.cli("run", status=2)
    assert project.statuses() == ["pending", "pending"] and calls(project, "sbatch") == 1


def test_a_time_limit_fails_only_a_profile_that_had_all_of_the_time(overrunning, cluster):
    project = overrunning
    wait_until(lambda: {cluster.job_state(job) for job in jobs_of(project)} == {"TIMEOUT"})
    project.fault(4, None)
    assert "ended as TIMEOUT" in project.cli("run", status=1)
    assert project.statuses() == ["failed", "completed", "completed", "completed"]
    project.fault(1, None)
    project.cli("run", "--retry-failed")
    project.assert_each_step_ran_once()
