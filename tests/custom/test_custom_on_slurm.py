"""Custom studies on a real Slurm, with tuning and early stopping."""

import json
import os
import random
import signal
import time
from contextlib import closing, suppress

import pytest
from support import adaptive
from support.cluster import Cluster, use_slurm
from support.control import wait_until

pytestmark = pytest.mark.slow

SLOWER = """
import time
quick = main

def main(seed, gain=0.0, rate=None):
    with open(os.path.join(os.environ["TOY_DIR"], "pids"), "a") as pids:
        print(os.getpid(), file=pids)
    time.sleep({})
    return quick(seed, gain, rate)
"""


@pytest.fixture(scope="module")
def cluster():
    with closing(Cluster()) as cluster:
        cluster.start()
        yield cluster


def stopping_early(gain=0.4):
    return {
        "task": adaptive.task(),
        "seeds": {"count": 500, "until": "decided"},
        "variants": {"base": {}, "good": {"params": {"gain": gain}}},
        "varies": ["gain"],
        "control": "base",
        "tuning": {"seeds": [900], "grid": {"params.rate": [1, 2]}},
    }


def settled_at(project):
    [comparison] = json.loads((project.out / "summary.json").read_text())["comparisons"]
    return comparison["settled_at"]


def test_a_command_runs_on_slurm(project, cluster):
    project.file(
        "train.py", "import sys\nopen(sys.argv[2], 'w').write('{\"score\": %s}' % sys.argv[1])\n"
    )
    changes = {"task": {"command": ["python", "train.py", "{seed}", "{result}"]}}
    use_slurm(project, cluster, changes=changes, profiles_per_job=2)
    project.cli("run")
    assert project.scores() == [1, 2]
    assert [event["executor"] for event in project.ledger("intent")] == ["slurm"]


@pytest.mark.parametrize("per_job", [None, 20])
def test_tuning_and_waves_run_one_pass_at_a_time(project, cluster, per_job):
    project.file("train.py", adaptive.SOURCE)
    use_slurm(project, cluster, changes=stopping_early(), profiles_per_job=per_job)
    output = ""
    for _ in range(3):  # the tuning, one wave, and the report
        output += project.cli("run", "--once")
        wait_until(lambda: not cluster.alive())
    assert "Tuning chose params.rate = 2 for t/default/good" in output
    assert settled_at(project) == adaptive.settling(0.4, rate=2)


def test_seeds_that_prove_needless_are_taken_back_from_their_jobs(project, cluster):
    project.file("train.py", adaptive.SOURCE + SLOWER.format(0.2))
    changes = stopping_early() | {"tuning": None}
    use_slurm(project, cluster, changes=changes, profiles_per_job=100, max_active=1)
    project.cli("run")
    assert settled_at(project) == adaptive.settling(0.4)
    (job,) = project.ledger("intent")
    assert len(list(project.out.glob("full/**/result.json"))) < len(job["items"])


@pytest.mark.parametrize("ending", ["sys.exit(1)", "return {'score': 0}"])
def test_code_that_handles_sigterm_resumes_after_preemption(project, cluster, ending):
    project.file(
        "train.py",
        f"""
        import os, pathlib, signal, sys, time
        def main(seed):
            if (started := pathlib.Path(os.environ["TOY_DIR"], "started")).exists():
                return {{"score": seed}}
            stop = []
            signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
            started.touch()
            while not stop:
                time.sleep(0.01)
            {ending}
        """,
    )
    use_slurm(project, cluster, changes={"task": {"function": "train:main"}}, profiles_per_job=2)
    controller = project.start("run")
    wait_until((project.toy / "started").exists)
    cluster.preempt_all()
    project.finish(controller)
    assert project.scores() == [1, 2]
    assert [len(state.earlier_attempts) for state in project.states()] == [1, 0]


@pytest.mark.soak
def test_a_hundred_kills_change_neither_the_choice_nor_the_stop(project, cluster):
    rng, pids, first_results = random.Random(20270105), project.toy / "pids", {}
    project.file("train.py", adaptive.SOURCE + SLOWER.format(2))
    use_slurm(project, cluster, changes=stopping_early(0.04), profiles_per_job=None, max_active=2)
    controller = project.start("run", "--retry-failed")
    wait_until(pids.exists)
    for _ in range(100):
        time.sleep(rng.uniform(0.5, 3))
        target = rng.choice(("controller", "ctrl-c", "worker", "preemption"))
        if target == "preemption":
            cluster.preempt_all()
        elif target == "worker":
            with suppress(ProcessLookupError):
                os.kill(int(pids.read_text().split()[-1]), signal.SIGKILL)
        else:
            controller.send_signal(signal.SIGINT if target == "ctrl-c" else signal.SIGKILL)
            controller.wait(60)
        if controller.poll() is not None:
            assert controller.returncode, "the study ended before the kills did"
            assert "Traceback" not in controller.communicate()[0] or controller.returncode < 0
            controller = project.start("run", "--retry-failed")
        for path in project.out.glob("*/*/*/*/*/result.json"):
            assert first_results.setdefault(path, path.read_bytes()) == path.read_bytes()

    controller.communicate(timeout=900)
    last = project.start("run", "--retry-failed")
    assert "Traceback" not in last.communicate(timeout=900)[0] and last.returncode == 0
    assert settled_at(project) == adaptive.settling(0.04, rate=2)
    assert first_results and all(path.read_bytes() == was for path, was in first_results.items())
