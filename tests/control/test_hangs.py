"""Work that stops moving, outgrows its memory, leaves children or keeps failing."""

import json
import os
import re
import signal

import pytest
from support.control import full, is_alive, own_task, wait_until

pytestmark = pytest.mark.slow

CHILDREN = """
    import multiprocessing, os, psutil, subprocess, time

    def odds():
        forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=[300])
        forked.start()
        apart = subprocess.Popen(["sleep", "300"], start_new_session=True)
        bare = subprocess.Popen(["/bin/sleep", "300"], env={})
        with open(os.environ["TOY_DIR"] + "/children", "a") as file:
            print(forked.pid, apart.pid, bare.pid, file=file)
"""


def test_status_shows_the_steps_of_a_running_profile_and_when_it_last_moved(project):
    project.fault(1, "hold")
    project.start("run", "--jobs", "1")
    project.wait_for_hold()
    [heartbeat] = (project.out / full(1)).glob("attempts/*/heartbeat")
    assert re.search(r"512 of 1,024 steps, last moved 0:00:\d\d ago", project.cli("status"))

    def idle_after_backdating():
        os.utime(heartbeat, (0, heartbeat.stat().st_mtime - 3600))
        return json.loads(project.cli("status", "--json"))["profiles"][0]["idle_seconds"] >= 3600

    wait_until(idle_after_backdating)


@pytest.mark.parametrize("hang", ["time.sleep(300)", "re.match('(a+)+b', 'a' * 99)"])
def test_a_profile_that_stops_moving_fails_with_its_stack(project, hang):
    """The regular expression holds the interpreter's lock, as native code may."""
    game = f"""
        import re, sys, time
        def odds():
            if sys._getframe(2).f_locals["profile"].seed == 1:
                {hang}
    """
    project.file("game.py", game)
    project.write(tasks={"hunt": own_task()}, execution={"stall_timeout": "4s"})
    output = project.cli("run", "--jobs", "1", status=1)
    assert project.statuses() == ["failed", "completed"]
    reason = project.state(full(1)).reason
    assert "no progress for 0:00:04" in reason and f"odds ({project.root}/game.py:5)" in reason
    assert "stack.txt" in output


def test_slow_work_that_keeps_moving_is_left_alone(project):
    game = """
        import time
        from studyctl.runtime.heartbeat import beat
        def odds():
            for _ in range(60):
                beat(), time.sleep(0.1)
    """
    project.file("game.py", game)
    project.write(seeds=[1], tasks={"hunt": own_task()}, execution={"stall_timeout": "4s"})
    assert "1 of 1 completed" in project.cli("run")


def test_a_hang_in_the_check_before_training_is_an_error(project):
    project.file("game.py", "import time\ndef odds(): time.sleep(300)")
    project.write(tasks={"hunt": own_task()}, execution={"stall_timeout": "2s"})
    project.env["TOY_CHECK"] = "1"
    assert "tasks.hunt: It made no progress for 0:00:02, in odds" in project.cli("run", status=2)
    assert not project.out.exists()


@pytest.mark.parametrize("ending", ["finished", "cancelled", "killed unwatched"])
def test_an_environments_children_end_with_their_worker(project, ending):
    project.file("game.py", CHILDREN)
    project.write(seeds=[1], tasks={"hunt": own_task()})
    project.fault(1, "hold")
    controller = project.start("run")
    worker = project.wait_for_hold()
    children = list(map(int, (project.toy / "children").read_text().split()))
    assert len(children) == 3 and all(map(is_alive, children))
    if ending == "finished":
        project.fault(1, None)
    elif ending == "cancelled":
        project.cli("cancel")
    else:
        controller.kill()
        os.kill(worker, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, children)), 30)


def test_a_worker_that_has_outgrown_its_memory_is_replaced_with_its_children(project):
    leak = """
    leaked = []
    def leak():
        leaked.append(b"x" * 150 * 2**20)
        odds()
        pids = open(os.environ["TOY_DIR"] + "/children").read().split()
        alive = [psutil.Process(int(p)).status() for p in pids if psutil.pid_exists(int(p))]
        return [len(leaked), len(alive) - alive.count("zombie")]
    """
    project.file("game.py", CHILDREN + leak)
    execution = {"worker_memory_mib": 300, "scratch_files": ["*children"]}
    project.write(seeds=[1, 2, 3], tasks={"hunt": own_task("game:leak")}, execution=execution)
    project.cli("run", "--jobs", "1")
    assert [project.state(full(s)).outcome["played"] for s in (1, 2, 3)] == [[1, 3], [2, 6], [1, 3]]


def test_an_arm_whose_first_seeds_fail_alike_is_held_back(project):
    project.file(
        "game.py", "import time\ndef odds(): raise OSError(f'no licence at {time.time()}')"
    )
    tasks = {"hunt": own_task(), "fine": own_task("builtins:int")}
    project.write(seeds={"start": 1, "count": 20}, tasks=tasks)
    output = project.cli("run", "--jobs", "1", status=1)
    assert project.statuses() == ["failed"] * 3 + ["pending"] * 17 + ["completed"] * 20
    assert "The other seeds of full/hunt/ippo/plain are held back" in output
    project.cli("run", status=1)
    project.cli("run", "--only", "seed=9", status=1)
    assert project.statuses().count("failed") == 4

    project.file("game.py", "odds = int")
    assert "40 of 40 completed" in project.cli("run", "--retry-failed")


def test_failures_beside_a_success_hold_nothing_back(project):
    project.write(seeds=[1, 2, 3, 4, 5])
    for seed in (2, 3, 4):
        project.fault(seed, "raise")
    project.cli("run", "--jobs", "1", status=1)
    assert project.statuses() == ["completed", *["failed"] * 3, "completed"]
