"""Job scripts in a real shell, and the checks made before any is written."""

import json
import os
import shutil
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
from support.control import unavailable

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
    done = subprocess.run(["bash", "-c", script], capture_output=True, check=True, cwd=repository)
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


def test_the_time_that_polling_takes():
    assert seconds("1d1.5m") == 86490
    assert Slurm().polling_seconds(pilots=10, profiles=155) == 2 * 30
    assert Slurm(profiles_per_job=1, poll="15m").polling_seconds(10, 155) == (3 + 39) * 900


@pytest.mark.parametrize(
    ("values", "requests"),
    [
        ({}, ["--mem=8000M"]),
        ({"memory_mib": "900", "gpus": "0"}, ["--mem=900M"]),
        (
            {"gpus": 1, "options": ["--gres=gpu-mem:9"]},
            ["--mem=8000M", "--gpus=1", "--gres=gpu-mem:9"],
        ),
        ({"memory_mib": "none", "gpus": "a100:1"}, ["--gpus=a100:1"]),
        ({"options": ["--mem-per-cpu=2G"]}, ["--mem-per-cpu=2G"]),
        ({"gpus": 1, "options": ["--gres=gpu:v100:1"]}, ["--mem=8000M", "--gres=gpu:v100:1"]),
        ({"gpus": 1, "options": ["--gres=tmp:9G"]}, ["--mem=8000M", "--gpus=1", "--gres=tmp:9G"]),
    ],
)
def test_memory_and_gpus_are_asked_for_once_in_the_sites_own_way(repository, values, requests):
    template = job_template(
        StudyPaths(repository / "out"), Slurm(launcher="python", **values), repository
    )
    asked = [
        word for word in template.command("t") if word.startswith(("--mem", "--gpu", "--gres"))
    ]
    assert asked == requests


def run_script(repository, tmp_path, variables=None, **settings):
    """Run a job whose interpreter prints its variable LOADED."""
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\necho "$LOADED"\n')
    python.chmod(0o755)
    slurm = Slurm(**{"python": str(python), "launcher": "python"} | settings)
    script = job_template(StudyPaths(tmp_path), slurm, repository).script(JobSpec("", "t", {}, 1))
    env = os.environ | (variables or {})
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, env=env)


def test_setup_may_use_the_shells_functions_unset_variables_and_other_folders(repository, tmp_path):
    module = {"BASH_FUNC_module%%": '() { export LOADED="$2$UNSET"; cd /; }'}
    done = run_script(repository, tmp_path, module, setup=["module load 'git 2' # a comment"])
    assert (done.returncode, done.stdout) == (0, "git 2\n")


def test_a_line_of_setup_that_fails_is_named(repository, tmp_path):
    done = run_script(repository, tmp_path, setup=["true", "false '$(date)'"])
    assert done.returncode == os.EX_CONFIG
    assert "setup failed" in done.stderr and done.stderr.endswith(": false '$(date)'\n")


def test_an_unusable_uv_cache_is_named(repository, tmp_path):
    if not shutil.which("uv") and not Path(sys.executable).with_name("uv").exists():
        unavailable("needs uv")
    (tmp_path / "file").touch()
    cache = {"UV_CACHE_DIR": str(tmp_path / "file/cache")}
    done = run_script(repository, tmp_path, cache, launcher="uv", python=None)
    (line,) = done.stderr.splitlines()
    assert done.returncode == os.EX_CONFIG
    assert cache["UV_CACHE_DIR"] in line and "set UV_CACHE_DIR" in line


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"walltime": "48:00"}, "with units"),
        ({"walltime": "0h"}, "longer than zero"),
        ({"memory_mib": 0}, "greater than or equal to 1"),
        ({"gpus": "a100"}, "a100:1"),
        ({"options": ["--clusters=a,b"]}, "one cluster"),
        ({"options": ["--cluster=all"]}, "one cluster"),
        ({"options": ["--mem=2G"]}, "use `memory_mib`"),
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
    assert scripts.count("#!/usr/bin/env bash") == scripts.count("# sbatch --parsable") == 2
    assert project.git("rev-parse", "HEAD") in scripts
    assert not project.out.exists() and not (project.toy / "called").exists()
