"""What Slurm prints. The texts follow its source, from release 22.05 to 26.05."""

import subprocess
from types import SimpleNamespace

import pytest
from studyctl.runtime.control.executors import slurm
from studyctl.runtime.control.executors.slurm_replies import read_rows, refusal, state_in_log
from studyctl.runtime.control.executors.slurm_script import job_prefix
from studyctl.spec.execution import Slurm
from studyctl.spec.records.ledger import ItemBatch
from studyctl.spec.records.paths import StudyPaths

FAILED = "sbatch: error: Batch job submission failed: "
POLICY = FAILED + (
    "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
)


def row(state="RUNNING", reason="None", code="0", used="0:00", partition="main"):
    (found,) = read_rows(f"CLUSTER: other\n7|{state}|{reason}|{code}|{used}|{partition}|a|b\n")
    assert found.name == "a|b"
    return found


@pytest.mark.parametrize(
    ("code", "status"), [("18944", 74), ("74:0", 74), ("9", 0), ("0:9", 0), ("", None)]
)
def test_both_forms_of_the_exit_code(code, status):
    assert row(code=code).exit_status == status


@pytest.mark.parametrize(
    ("used", "seconds"), [("1:02", 62), ("1:00:02", 3602), ("2-01:00:02", 176402), ("INVALID", 0)]
)
def test_the_time_used(used, seconds):
    assert row(used=used).running_seconds == seconds


def test_only_a_reason_that_no_wait_mends_has_a_fix():
    for reason in ("PartitionTimeLimit", "QOSMaxWallDurationPerJobLimit"):
        assert "walltime" in row("PENDING", reason).fix
    assert "memory_mib" in row("PENDING", "AssocMaxMemPerJob").fix
    assert "cores" in row("PENDING", "QOSMaxCpuPerJobLimit").fix
    passing = "Priority Resources PartitionDown QOSMaxCpuPerUserLimit QOSMaxJobsPerUserLimit"
    passing += " AssocGrpCPURunMinutesLimit MaxCpuRunMinsPerUser ReqNodeNotAvail PartitionNodeLimit"
    assert not any(row("PENDING", reason).fix for reason in passing.split())
    assert not row("PENDING", "PartitionTimeLimit", partition="short,long").fix


@pytest.mark.parametrize(
    ("complaint", "kind"),
    [
        (FAILED + "Required partition not available (inactive or drain)", "for now"),
        (f"sbatch: error: AssocGrpSubmitJobsLimit\n{POLICY}", "for now"),
        (f"sbatch: error: QOSGrpSubmitJobsLimit\n{POLICY}", "for now"),
        (f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}", "for now"),
        (FAILED + "MaxJobCount limit reached", "for now"),
        (FAILED + "Resource temporarily unavailable", "for now"),
        (f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{POLICY}", "for good"),
        (FAILED + "Invalid partition name specified", "for good"),
        (f"Slurm job queue full, sleeping and retrying\n{FAILED}Socket timed out", "unknown"),
        (f"invalid partition specified: standby\n{FAILED}Invalid partition name", "for good"),
        (f"Add --account and try again\n{FAILED}Invalid account", "for good"),
        (FAILED + "Rate limit exceeded, please retry later", "for now"),
        ("", "unknown"),
    ],
)
def test_refusals(complaint, kind):
    assert refusal(1, complaint) == kind


@pytest.mark.parametrize(
    ("words", "state"),
    [
        ("*** JOB 7 ON n1 CANCELLED AT 2027-01-05T09:00:00 DUE TO PREEMPTION ***", "PREEMPTED"),
        ("*** JOB 7 ON n1 CANCELLED AT 2027-01-05T09:00:00 DUE TO TIME LIMIT ***", "TIMEOUT"),
        ("*** JOB 7 ON n1 CANCELLED AT 09:00 DUE TO NODE FAILURE, SEE SLURMCTLD LOG", "NODE_FAIL"),
        ("*** JOB 7 ON n1 CANCELLED AT 2027-01-05T09:00:00 ***", "CANCELLED"),
        ("*** JOB 7 ON n1 CANCELLED AT 09:00 DUE to SIGNAL Terminated ***", "CANCELLED"),
        ("Detected 1 oom-kill event(s) in StepId=7.batch.", "OUT_OF_MEMORY"),
        ("Detected 2 oom_kill events in StepId=7.batch.", "OUT_OF_MEMORY"),
        ("something else", None),
    ],
)
def test_a_forgotten_jobs_state_is_in_its_log(words, state):
    assert state_in_log(f"earlier\nslurmstepd: error: {words}\nlater") == state


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A Slurm that prints `site.queue`, under a clock that the test moves."""
    site = SimpleNamespace(paths=StudyPaths(tmp_path), now=0.0, queue="", commands=[])

    def call(command):
        site.commands.append(command)
        return subprocess.CompletedProcess(command, 0, site.queue, "")

    monkeypatch.setattr(slurm, "_call", call)
    monkeypatch.setattr(slurm.shutil, "which", str)
    monkeypatch.setattr(slurm, "time", SimpleNamespace(monotonic=lambda: site.now, time=lambda: 0))
    return site


def test_polls_slow_down_while_nothing_changes(site):
    executor, pauses = slurm.SlurmExecutor(site.paths, Slurm(), print), []
    for state in ["PENDING"] * 20 + ["RUNNING"]:
        site.queue = f"7|{state}|None|0:0|0:00|main|{job_prefix(site.paths)}t"
        executor.poll([])
        pauses.append(executor.poll_seconds)
        site.now += executor.poll_seconds
    assert pauses[:7] == [30, 30, 30, 30, 30, 37.5, 46.875]
    assert pauses[-3:] == [300, 300, 30] and len(site.commands) == 21


def test_jobs_are_watched_and_cancelled_on_their_own_cluster(site):
    executor = slurm.SlurmExecutor(site.paths, Slurm(options=["--clusters=far"]), print)
    site.queue = f"7|RUNNING|None|0:0|0:00|main|{job_prefix(site.paths)}t"
    executor.cancel([])
    executor.dismiss(ItemBatch("t", "slurm", ()))
    assert [command[0] for command in site.commands] == ["squeue", "scancel", "scancel"]
    assert all("--clusters=far" in command for command in site.commands)


@pytest.mark.parametrize(
    ("log", "status", "lost"),
    [
        ("", None, True),
        ("*** JOB 7 ON n1 CANCELLED AT 09:00 DUE TO PREEMPTION ***", "143", True),
        ("Segmentation fault", "139", False),
        ("*** JOB 7 ON n1 CANCELLED AT 09:00 DUE TO TIME LIMIT ***", None, False),
        ("*** JOB 7 ON n1 CANCELLED AT 09:00 ***", None, False),
    ],
)
def test_a_forgotten_job_was_lost_only_if_nothing_else_ended_it(site, log, status, lost):
    files = site.paths.job("t")
    files.root.mkdir(parents=True)
    files.log.write_text(log)
    if status:
        files.exit_status.write_text(f"{status}\n")
    batch = ItemBatch("t", "slurm", ("item",), job="7")
    job = slurm.SlurmExecutor(site.paths, Slurm(), print).poll([batch])["t"]
    assert (job.lost, job.blameless) == (lost, lost) and log in job.ending
