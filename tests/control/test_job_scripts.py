"""Job scripts in a real shell, and the checks made before any is written."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from studyctl.runtime.control.checks.pin import pin_worktree
from studyctl.runtime.control.executors.executor import WORKER_ARGUMENTS, JobSpec
from studyctl.runtime.control.executors.slurm_script import JobTemplate, job_template
from studyctl.spec import InputError
from studyctl.spec.execution import Slurm, seconds
from studyctl.spec.records.paths import StudyPaths

PIECES = [*" '\"$`%\\\n\r\t;&|*?#!~(){}<>=-é", "$(touch pwned)", "$HOME", "%j", "ORDER", "a"]
awkward = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join)
ECHO = '#!/bin/sh\nprintf "%s\\0" "$PWD" "$0" "$@"; cat\n'


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    (root / ".git/info").mkdir(parents=True)
    identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in (["init", "-q"], [*identity, "commit", "-q", "--allow-empty", "-m", "Start"]):
        subprocess.run(["git", *command], cwd=root, check=True)
    (root / ".git/info/exclude").write_text("*\n")
    return root


@settings(max_examples=80, deadline=None, derandomize=True)
@given(folder=awkward, output=awkward, item=awkward)
@example(folder="a\n#SBATCH --array=1-3", output="a", item="a")
@example(folder="'$(touch pwned)\\", output="\"%j' $x", item="\nORDER\n$(touch pwned)")
def test_paths_stay_text_or_are_refused(repository, folder, output, item):
    base = repository / f"in{folder}"
    base.mkdir(exist_ok=True)
    python = base / "python"
    python.write_text(ECHO)
    python.chmod(0o755)
    paths = StudyPaths(repository / f"out{output}")
    slurm = Slurm(python="python", launcher="python")
    if not (folder + output).isprintable() or "\\" in output:
        with pytest.raises(InputError, match=r"control character|backslash"):
            job_template(paths, slurm, base)
        return

    template = job_template(paths, slurm, base)
    script = template.script(JobSpec(str(paths.root), "t", {item: {}}, 1))
    done = subprocess.run(["sh", "-c", script], capture_output=True, check=True, cwd=repository)
    *arguments, order = done.stdout.decode().split("\0")
    assert arguments == [str(base), str(python), *WORKER_ARGUMENTS]
    assert (json.loads(order)["folder"], json.loads(order)["items"]) == (
        str(paths.root),
        {item: {}},
    )
    assert not (base / "pwned").exists() and not (repository / "pwned").exists()
    (log,) = (word[9:] for word in template.command("t") if word.startswith("--output="))
    assert log % () == str(paths.job("t").log)  # Slurm reads %% as Python does


@settings(max_examples=60, deadline=None, derandomize=True)
@given(value=awkward)
def test_values_are_single_arguments_or_are_refused(repository, value):
    values = {"partition": value, "account": value, "qos": value, "options": [f"--comment={value}"]}
    if not value.isprintable():
        with pytest.raises(ValidationError, match="one line"):
            Slurm(**values)
        return
    paths = StudyPaths(repository / "out")
    template = JobTemplate(
        paths, Slurm(**values), pin_worktree(repository, paths.root), ("python",)
    )
    expected = [f"--{name}={value}" for name in ("partition", "account", "qos", "comment")]
    assert template.command("t")[-5:-1] == expected


def test_a_job_gets_one_cpu_thread_unless_it_asks_for_more(repository):
    paths = StudyPaths(repository / "out")
    slurm = Slurm(launcher="python", cores=4, gpus=1, walltime="1h30s")
    template = job_template(paths, slurm, repository)
    assert {"--cpus-per-task=4", "--gpus=1", "--time=61"} <= set(template.command("t"))
    script = template.script(JobSpec("", "t", {}, 1))
    assert "export OMP_NUM_THREADS=4\n" in script and "export JAX_PLATFORMS=''\n" in script


def test_the_defaults_and_the_time_that_polling_takes():
    slurm = Slurm()
    assert (slurm.cores, slurm.memory_mib, slurm.max_active, slurm.max_user_jobs) == (
        1,
        8000,
        4,
        185,
    )
    assert (seconds(slurm.walltime), seconds(slurm.poll), seconds("1d1.5m")) == (172800, 900, 86490)
    assert slurm.polling_seconds(pilots=10, profiles=155) == (3 + 39) * 900


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"walltime": "48:00"}, "with units"),
        ({"walltime": "0h"}, "longer than zero"),
        ({"memory_mib": 0}, "greater than or equal to 1"),
        ({"options": ["-J x"]}, "long form"),
        ({"options": ["--nice --requeue"]}, "long form"),
        ({"options": ["--job=x"]}, "relies on sbatch's --job-name"),
        ({"options": ["--array=1-3"]}, "relies on"),
        ({"options": ["--time=5"]}, "use `walltime`"),
    ],
)
def test_settings_that_slurm_would_misread_are_refused(values, message):
    with pytest.raises(ValidationError, match=message):
        Slurm(**values)


def test_a_worktree_must_be_clean_but_for_the_output(project):
    paths, slurm = StudyPaths(project.out), Slurm(launcher="python")
    project.git("init", "-q")
    with pytest.raises(InputError, match="git repository that has one"):
        job_template(paths, slurm, project.root)
    project.commit()
    for name in ("out/study.json", "__pycache__/game.pyc"):
        (project.root / name).parent.mkdir()
        (project.root / name).touch()
    assert job_template(paths, slurm, project.root).launch == (sys.executable,)
    with pytest.raises(InputError, match="no interpreter"):
        job_template(paths, Slurm(python="missing"), project.root)
    with pytest.raises(InputError, match="holds the manifest"):
        job_template(StudyPaths(project.root), slurm, project.root)
    (project.root / "game.py").touch()
    with pytest.raises(InputError, match=r"differ from the commit: game\.py\."):
        job_template(paths, slurm, project.root)


def test_a_login_node_is_asked_for_an_executor_and_a_dry_run_submits_nothing(project):
    slurm = {"launcher": "python", "profiles_per_job": 2}
    project.write(seeds=[1, 2, 3], execution={"slurm": slurm})
    project.commit()
    sbatch = Path(project.toy / "sbatch")
    sbatch.write_text(f"#!/bin/sh\ntouch {project.toy}/called\n")
    sbatch.chmod(0o755)
    project.env["PATH"] = f"{project.toy}:{os.environ['PATH']}"
    assert "Choose --executor slurm or --executor local" in project.cli("run", status=2)
    scripts = project.cli("run", "--executor", "slurm", "--dry-run")
    assert scripts.count("#!/bin/sh") == scripts.count("# sbatch --parsable") == 2
    assert project.git("rev-parse", "HEAD") in scripts
    assert not project.out.exists() and not (project.toy / "called").exists()
