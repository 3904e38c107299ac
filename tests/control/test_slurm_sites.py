"""Studies on a Slurm that preempts, drains and sets limits, with jobs that share the work."""

import os
import shutil
import signal

import pytest
from support.cluster import jobs_of, use_slurm
from support.control import PILOT_SEED, full, wait_until

pytestmark = pytest.mark.slow


def shares(project):
    return [len(event["items"]) for event in project.ledger("intent")]


def test_four_jobs_share_a_study_with_no_controller(project, cluster):
    use_slurm(project, cluster, changes={"seeds": {"count": 30}}, profiles_per_job=None, poll=None)
    assert project.cli("run", "--dry-run").count("# sbatch") == 4
    project.cli("run", "--once")
    assert sorted(shares(project)) == [7, 7, 8, 8]
    wait_until(lambda: not cluster.alive())
    project.cli("run", "--once")
    project.assert_each_step_ran_once()
    assert len(jobs_of(project)) == 4


def test_a_jobs_results_count_before_it_ends(project, cluster):
    changes = {"seeds": [1, 2, 3], "pilot": {"seed": PILOT_SEED}}
    use_slurm(project, cluster, changes=changes, profiles_per_job=None, max_active=1)
    project.fault(2, "hold")
    controller = project.start("run")
    wait_until(lambda: f"completed {full(1)}" in controller.stdout.readline())
    project.wait_for_hold()
    assert project.statuses() == ["completed", "completed", "running", "pending"]
    project.fault(2, None)
    project.finish(controller)
    project.assert_each_step_ran_once()
    assert shares(project) == [1, 3]


def test_a_slow_job_gives_work_to_a_new_one(project, cluster):
    sharing = project.own_package() / "runtime/control/sharing.py"
    sharing.write_text(sharing.read_text() + "_WORTH_A_JOB_SECONDS = 0\n")
    use_slurm(
        project, cluster, changes={"seeds": [1, 2, 3, 4]}, profiles_per_job=None, max_active=2
    )
    project.fault(1, "hold")
    controller = project.start("run")
    project.wait_for_hold()
    wait_until(lambda: project.state(full(4)).status == "completed")
    for attempt in (project.out / full(4)).glob("attempts/*"):  # as when its folder is archived
        if not (attempt / "worker.log").exists():
            shutil.rmtree(attempt)
    project.fault(1, None)
    project.finish(controller)
    wait_until(lambda: not cluster.alive())
    project.assert_each_step_ran_once()
    assert shares(project) == [2, 2, 1]
    assert len(list((project.out / full(4)).glob("attempts/*"))) == 1


def test_a_preempted_profile_resumes_until_it_keeps_getting_nowhere(project, cluster):
    use_slurm(project, cluster, changes={"seeds": [1]})
    project.fault(1, "hold")
    controller = project.start("run")
    for count in (1, 2, 3, 4):  # the first reaches a checkpoint
        project.wait_for_hold(count)
        cluster.preempt_all()
    assert "3 times in a row with no new checkpoint" in project.finish(controller, 1)
    attempts = project.state(full(1)).earlier_attempts
    assert [each.status for each in attempts] == ["interrupted"] * 3
    assert all("PREEMPTED" in each.reason for each in attempts)
    project.fault(1, None)
    project.cli("run", "--retry-failed")
    project.assert_each_step_ran_once()


def test_forgotten_jobs_resume_after_preemption_but_not_after_a_crash(project, cluster):
    use_slurm(project, cluster)
    for seed in (1, 2):
        project.fault(seed, "hold")
    project.cli("run", "--once")
    project.wait_for_hold(2)
    os.kill(next(e["pid"] for e in project.diary("held") if e["id"] == full(2)), signal.SIGKILL)
    wait_until(lambda: len(cluster.alive()) == 1)
    cluster.preempt_all()
    wait_until(lambda: not cluster.alive())
    cluster.stop_controller()
    cluster.start_controller(forget=True)
    project.fault(1, None)
    project.cli("run", status=1)
    assert project.statuses() == ["completed", "failed"]
    assert "PREEMPTED" in project.state(full(1)).earlier_attempts[0].reason


def test_a_profile_resumes_after_its_node_fails(project, cluster):
    use_slurm(project, cluster, changes={"seeds": [1]})
    project.fault(1, "hold")
    controller = project.start("run")
    project.wait_for_hold()
    cluster.call("scontrol", "update", "NodeName=localhost", "State=DOWN", "Reason=test")
    wait_until(lambda: len(jobs_of(project)) == 2)
    # It may have come back by itself.
    cluster.call("scontrol", "update", "NodeName=localhost", "State=RESUME", check=False)
    project.wait_for_hold(2)
    project.fault(1, None)
    project.finish(controller)
    project.assert_each_step_ran_once()
    assert "NODE_FAIL" in project.state(full(1)).earlier_attempts[0].reason


def test_a_job_that_can_never_start_stops_the_run_with_the_fix(project, cluster):
    use_slurm(project, cluster, partition="day")
    output = project.cli("run", status=2)
    assert "can never start" in output and "walltime" in output
    assert project.statuses() == ["pending", "pending"] and not cluster.alive()
    assert "--once submits nothing" in project.cli("run", "--once", status=2)
    use_slurm(project, cluster, partition="day", walltime="24h", memory_mib="none", max_active=1)
    project.cli("run", "--once")
    wait_until(lambda: project.statuses()[0] == "completed")


def test_a_drained_partition_is_waited_out(project, cluster):
    use_slurm(project, cluster, changes={"seeds": [1]}, grace="1h")
    cluster.call("scontrol", "update", "PartitionName=main", "State=DRAIN")
    controller = project.start("run")
    wait_until(lambda: len(project.ledger("intent")) > 2)
    cluster.call("scontrol", "update", "PartitionName=main", "State=UP")
    assert project.finish(controller).count("takes no job for now") == 1
    project.assert_each_step_ran_once()
    assert (
        len(list(project.out.glob("jobs/*"))) == len(list(project.out.glob("**/claim.json"))) == 1
    )


def test_nodes_without_git_stop_the_run_and_fail_nothing(project, cluster):
    changes = {"seeds": {"count": 20}}
    use_slurm(project, cluster, changes=changes, max_active=1, setup=["PATH=/nowhere"])
    output = project.cli("run", status=2)
    assert "keep dying before they start" in output and "git is not on the path on" in output
    assert set(project.statuses()) == {"pending"} and len(jobs_of(project)) == 3


def test_a_seed_that_was_named_is_not_taken_back(project, cluster):
    settings = {"changes": {"seeds": [1, 2, 3, 4]}, "profiles_per_job": None, "max_active": 1}
    use_slurm(project, cluster, **settings)
    for seed in (1, 2, 3):
        project.fault(seed, "raise")
    project.cli("run", status=1)
    use_slurm(project, cluster, options=["--hold"], **settings)
    project.start("run", "--once", "--only", "seed=4").communicate()
    project.start("run", "--once").communicate()
    assert project.state(full(4)).job in cluster.alive()
    project.cli("cancel")
