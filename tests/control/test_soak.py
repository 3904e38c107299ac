"""A hundred kills at random moments. Run with `pytest -m soak`."""

import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress

import pytest
from studyctl.spec.records import read_folder
from support.control import PILOT_SEED, is_alive, wait_until

KILLS = 100
PROFILES = 600


def workers(project):
    pids = {int(event["job"]) for event in project.ledger("submitted")[-8:]}
    return sorted(filter(is_alive, pids))


def wait_for_work(project, controller):
    done = len(project.diary("step"))
    wait_until(lambda: len(project.diary("step")) > done or controller.poll() is not None)


@pytest.mark.soak
def test_no_profile_is_lost_or_doubled(project):
    rng = random.Random(20261012)
    project.write(seeds={"start": 1, "count": PROFILES}, pilot={"seed": PILOT_SEED})
    project.env["TOY_PAUSE"] = "0.05"
    command = ("run", "--retry-failed", "--jobs", "2")
    controller, kills, first_results = None, Counter(), {}
    while kills.total() < KILLS:
        if controller is None or controller.poll() is not None:
            if controller:
                output = controller.communicate()[0]
                # Ctrl-C may fall on the toy's sitecustomize, before the command has begun.
                is_excused = controller.returncode < 0 or "init_import_site" in output
                assert "Traceback" not in output or is_excused, output
            controller = project.start(*command)
        if rng.random() < 0.75:  # or else most kills would fall on processes that are starting
            wait_for_work(project, controller)
        time.sleep(rng.uniform(0, 0.6))
        target = rng.choice(("controller", "worker", "everything", "ctrl-c"))
        victims = {
            "worker": workers(project)[:1],
            "everything": [controller.pid, *workers(project)],
        }.get(target, [controller.pid])
        if controller.poll() is not None or not victims:
            continue
        for pid in victims:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGINT if target == "ctrl-c" else signal.SIGKILL)
        kills[target] += 1
        if target != "worker":
            controller.wait(30)
        if (project.out / "study.json").exists():
            assert "pending" in project.statuses(), "the study ended before the kills did"
        for path in project.out.glob("*/*/*/*/*/result.json"):
            assert first_results.setdefault(path, path.read_bytes()) == path.read_bytes()

    controller.communicate(timeout=600)
    project.cli(*command)
    wait_until(lambda: not workers(project))
    project.assert_complete()
    assert all(path.read_bytes() == first for path, first in first_results.items())
    assert not list(project.out.glob("*/*/*/*/*/.*.partial"))

    # An attempt starts only after the last one's final step, and repeats one step at the most.
    starts, steps = project.diary("start"), project.diary("step")
    for item in read_folder(project.out).states:
        events = sorted((e for e in starts + steps if e["id"] == item), key=lambda e: e["time"])
        owner, last_step = None, -1
        for event in events:
            if event["event"] == "start":
                owner = event["pid"]
            else:
                assert event["pid"] == owner and event["step"] - last_step in (0, 1)
                last_step = event["step"]
    print(f"{dict(kills)}; {len(starts)} attempts, {len(steps)} steps, {PROFILES + 1} items")
