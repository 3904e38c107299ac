import json
import os
import random
import shutil
import signal

import pytest
import yaml
from support.control import REPOSITORY, wait_until
from support.manual import blocks

pytestmark = pytest.mark.slow

MAIN = {"function": "train:main"}


def test_a_study_runs_without_jax_and_follows_its_code_and_data(project):
    project.file("offset.txt", "10")
    project.file("helper.py", "def scaled(x, lr):\n    return x * lr\n")
    project.file(
        "train.py",
        """
        import sys
        from pathlib import Path
        from helper import scaled

        def main(seed, lr, steps, run):
            assert not {"jax", "jaxlib", "flax", "torch"} & sys.modules.keys()
            for step in range(steps):
                run.log(step, loss=step * lr, broken=float("nan"))
            return {"score": scaled(seed, lr) + int(Path("offset.txt").read_text())}
        """,
    )
    project.write(
        MAIN | {"params": {"lr": 1, "steps": 3}, "metrics": {"score": {"better": "lower"}}},
        seeds=list(range(1, 9)),
        variants={"base": {}, "fast": {"params": {"lr": 2}}},
        varies=["params.lr"],
        control="base",
        pilot={"params": {"steps": 1}},
    )
    project.env["PYTHONPROFILEIMPORTTIME"] = "1"
    output = project.cli("run")
    del project.env["PYTHONPROFILEIMPORTTIME"]
    assert " matplotlib\n" in output
    assert " jax\n" not in output
    assert project.scores("fast") == [10 + 2 * seed for seed in range(1, 9)]
    curves = {"loss": {"steps": [0, 1, 2], "values": [0, 2, 4]}}
    assert project.states("fast")[0].outcome["curves"] == curves
    summary = json.loads((project.out / "summary.json").read_text())
    assert summary["comparisons"][0]["finding"] == "worse"
    assert (project.out / "plots/curves-t.png").exists()

    project.file("offset.txt", "10\n")
    project.file("helper.py", "def scaled(x, lr):\n    return lr * x\n")
    refusal = project.cli("run", status=2)
    assert "file offset.txt" in refusal
    assert "module helper" in refusal
    project.cli("reproduce")
    assert "Nothing is waiting" in project.cli("run", "--dry-run")


def test_a_parameter_that_the_function_does_not_take_stops_the_run(project):
    project.file("train.py", "def main(seed, rate=1):\n    return {'score': rate}\n")
    project.write(MAIN | {"params": {"rat": 2}})
    assert "no parameter `rat`" in project.cli("run", status=2)
    assert not project.out.exists()
    project.file("train.py", "import sys\nsys.exit(2)\n")
    assert "ended the process" in project.cli("validate", "--deep", status=2)


def test_profiles_of_one_worker_do_not_affect_each_other(project):
    project.file(
        "train.py",
        """
        import os, random
        import numpy as np

        def main(seed, sizes):
            import torch

            assert sizes == [1] and "LEFT" not in os.environ and os.path.exists("train.py")
            sizes.append(2)
            os.environ["LEFT"] = "1"
            os.chdir("..")
            return {"score": torch.rand(()), "numpy": np.random.rand(), "python": random.random()}
        """,
    )
    metrics = {name: {"better": "higher"} for name in ("score", "numpy", "python")}
    project.write(
        MAIN | {"params": {"sizes": [1]}, "metrics": metrics},
        variants={"first": {}, "second": {}},
        control="first",
    )
    project.cli("run", "--jobs", "1")
    first, second = ([s.outcome["metrics"] for s in project.states(v)] for v in ("first", "second"))
    assert first == second
    assert all(first[0][name] != first[1][name] for name in metrics)


def test_the_documented_function_resumes_after_a_kill(project):
    project.file("documented.py", blocks("custom.md")[0])
    project.file(
        "train.py",
        """
        import os, signal
        import documented

        def main(seed, run):
            log = run.log

            def dying(step, **values):
                log(step, **values)
                if step == int(os.environ["DIE_AT"]):
                    os.kill(os.getpid(), signal.SIGKILL)

            run.log = dying
            return {"score": documented.main(seed, 5, run)["mean"]}
        """,
    )
    project.write(MAIN, seeds=[1])
    project.env["DIE_AT"] = "3"
    assert "signal 9" in project.cli("run", status=1)
    project.env["DIE_AT"] = "1"  # which a profile that started afresh would reach
    project.cli("run", "--retry-failed")
    draws = [random.Random(f"1 {step}").random() for step in range(1, 6)]
    means = [sum(draws[:step]) / step for step in range(1, 6)]
    curve = {"steps": [1, 2, 3, 4, 5], "values": pytest.approx(means)}
    assert project.states()[0].outcome["curves"] == {"mean": curve}


def test_a_checkpoint_of_other_code_is_not_resumed(project):
    source = """
        def main(seed, run):
            found = run.checkpoint.exists()
            run.checkpoint.touch()
            return {"score": %s}
        """
    project.file("train.py", source % "1 / 0")
    project.write(MAIN, seeds=[1])
    assert "train:main failed: ZeroDivisionError" in project.cli("run", status=1)
    project.file("train.py", source % "found")
    project.cli("run", "--retry-failed")
    assert project.scores() == [0]


def test_short_profiles_run_in_batches_and_once_each_through_a_killed_controller(project):
    project.file(
        "train.py",
        """
        import os, time

        def main(seed):
            with open(os.environ["TOY_DIR"] + "/calls", "a") as file:
                print(seed, file=file)
            while seed == 70 and not os.access(os.environ["TOY_DIR"] + "/go", os.F_OK):
                time.sleep(0.01)
            return {"score": seed}
        """,
    )
    project.write(MAIN, seeds={"count": 100})
    calls, controller = project.toy / "calls", project.start("run", "--jobs", "1")
    wait_until(lambda: calls.exists() and "70" in calls.read_text().split())
    os.kill(controller.pid, signal.SIGKILL)
    controller.wait()
    (project.toy / "go").touch()
    project.cli("run", "--jobs", "1")
    assert project.scores() == list(range(100))
    assert sorted(map(int, calls.read_text().split())) == list(range(100))


def test_the_stable_baselines_example_runs(project):
    shutil.copy(REPOSITORY / "examples/sb3/train.py", project.root)
    example = yaml.safe_load((REPOSITORY / "examples/sb3/study.yaml").read_text())
    task = example["tasks"]["cartpole"]
    task["params"] |= example["pilot"]["params"] | {"lr": 3e-4}
    project.write(task, seeds=[1])
    project.cli("run")
    assert 8 <= project.scores()[0] <= 500  # no episode of CartPole is shorter or longer
    assert project.states()[0].outcome["curves"]["training_return"]["steps"] == [256]
    assert (project.out / "full/t/default/default/seed_1/files/model.zip").exists()
    assert "package stable-baselines3" in (project.out / "pinned.json").read_text()
