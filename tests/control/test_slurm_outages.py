"""Studies on a Slurm whose controller stalls, stops, or forgets its jobs."""

import pytest
from support.cluster import jobs_of, use_slurm
from support.control import full, wait_until

pytestmark = pytest.mark.slow


def test_sbatch_timing_out_on_an_accepted_job_does_not_double_it(project, cluster):
    use_slurm(project, cluster, changes={"seeds": [1]}, grace="60s")
    pid = (cluster.home / "slurmctld.pid").read_text().strip()
    (project.toy / "before_sbatch").write_text(f"kill -STOP {pid}")
    (project.toy / "after_sbatch").write_text(f"kill -CONT {pid}")
    assert "Socket timed out" in project.cli("run")
    project.assert_each_step_ran_once()
    assert len(project.ledger("intent")) == len(jobs_of(project)) == 1


def test_nothing_is_lost_or_submitted_while_slurmctld_is_down(project, cluster):
    use_slurm(project, cluster, max_active=1)
    project.fault(1, "hold")
    controller = project.start("run")
    project.wait_for_hold()
    cluster.stop_controller()
    wait_until(lambda: "state of the jobs is unknown" in controller.stdout.readline())
    assert project.statuses() == ["running", "pending"] and len(project.ledger("intent")) == 1
    cluster.start_controller(forget=False)
    project.fault(1, None)
    project.finish(controller)
    project.assert_each_step_ran_once()
    assert len(project.ledger("intent")) == 2


def test_results_decide_the_fate_of_jobs_that_slurm_has_forgotten(project, cluster):
    use_slurm(project, cluster, options=["--hold"], grace="1h")
    project.cli("run", "--once")
    cluster.call("scontrol", "release", jobs_of(project)[0])
    wait_until(lambda: cluster.job_state(jobs_of(project)[0]) == "COMPLETED")
    cluster.stop_controller()
    cluster.start_controller(forget=True)
    # Ids start again, so this job now has one that the ledger holds.
    while (other := cluster.submit_other_job()) != jobs_of(project)[1]:
        assert int(other) < int(jobs_of(project)[1])

    project.cli("run", "--once")
    assert project.statuses() == ["completed", "pending"]  # its result may yet appear
    use_slurm(project, cluster, grace="0.1s")
    project.cli("run")
    assert not project.state(full(2)).earlier_attempts  # its job never started
    project.assert_each_step_ran_once()
    assert cluster.job_state(other) == "PENDING"
