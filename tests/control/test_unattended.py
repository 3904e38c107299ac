"""Jobs that end while no controller runs, on a Slurm made of shell scripts."""

import os

import pytest
from studyctl.runtime.control.executors.executor import STOP_MARK
from support.control import full

pytestmark = pytest.mark.slow


@pytest.fixture
def slurm(project):
    """Takes every job and forgets it at once. Returns a function that replaces a client."""

    def client(name, body):
        (project.toy / name).write_text(f"#!/bin/sh\n{body}\n")
        (project.toy / name).chmod(0o755)

    for name, body in {"sbatch": "echo 7", "squeue": "", "scancel": ""}.items():
        client(name, body)
    project.env["PATH"] = f"{project.toy}:{os.environ['PATH']}"
    configure(project)
    return client


def crash_in_first_profile(project, slurm):
    """Have each job claim its profile and then end, as after a segmentation fault."""
    attempt = f'{project.out / full(1)}/attempts/$(basename "$job")'
    slurm(
        "sbatch",
        f'for script; do :; done; job=$(dirname "$script"); mkdir -p {attempt}; '
        f'echo {{}} > {attempt}/claim.json; echo 139 > "$job/exit_status"; echo 7',
    )


def configure(project, seeds=(1,), **settings):
    slurm = {"launcher": "python", "poll": "0.1s", "grace": "1h", "max_active": 1} | settings
    project.write(seeds=list(seeds), execution={"executor": "slurm", "slurm": slurm})
    project.commit()


def test_a_retry_within_the_grace_is_remembered(project, slurm):
    crash_in_first_profile(project, slurm)
    project.cli("run", "--once")
    project.cli("run", "--once", "--retry-failed")
    assert len(project.ledger("intent")) == 1
    configure(project, grace="0s")
    project.cli("run", "--once")
    assert len(project.ledger("intent")) == 2
    assert [attempt.status for attempt in project.state(full(1)).earlier_attempts] == ["failed"]


def test_a_retry_waits_out_the_grace_and_tries_once(project, slurm):
    crash_in_first_profile(project, slurm)
    configure(project, grace="0.5s")
    project.cli("run", "--once")
    project.cli("run", "--retry-failed", status=1)
    assert len(project.ledger("intent")) == 2


def test_cancel_does_not_excuse_a_job_that_had_died(project, slurm):
    crash_in_first_profile(project, slurm)
    project.cli("run", "--once")
    project.cli("cancel")
    assert project.statuses() == ["failed"] and not project.ledger("cancelled")


def test_the_log_of_a_forgotten_job_can_stop_the_run(project, slurm):
    write = f'printf "{STOP_MARK}the disk is full\\nepilogue\\n" > "${{script%.sh}}.log"'
    slurm("sbatch", f"for script; do :; done; {write}; echo 7")
    assert "the disk is full" in project.cli("run", status=1)
    assert project.statuses() == ["pending"] and len(project.ledger("intent")) == 1


@pytest.mark.parametrize(
    ("python", "message"),
    [("/bin/false", "this version of studyctl"), ("~nobodyx/bin/python", "no interpreter")],
)
def test_an_unfit_interpreter_is_refused_before_any_job(project, slurm, python, message):
    configure(project, python=python)
    assert message in project.cli("run", status=2) and not project.out.exists()


def test_a_rejection_ends_the_run_and_no_summary_outlives_an_amendment(project, slurm):
    slurm("sbatch", "echo 'sbatch: error: Invalid --cores-per-socket' >&2; exit 1")
    assert "Slurm rejected" in project.cli("run", status=2)
    (project.out / "summary.json").write_text('{"format_version": 1, "plots": ["plots/a.png"]}')
    (project.out / "plots").mkdir()
    for name in ("a.png", "mine.png"):
        (project.out / "plots" / name).touch()
    configure(project, seeds=[1, 2])
    project.cli("run", status=2)
    assert (project.out / "summary.md").read_text() == "report;"
    assert not (project.out / "summary.json").exists()
    assert [path.name for path in (project.out / "plots").iterdir()] == ["mine.png"]
