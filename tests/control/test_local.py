"""Undisturbed local runs, through the command line."""

import json
import os
import pickle
import pty
import shutil
import subprocess
from contextlib import suppress
from importlib.metadata import version

import pytest
from support.control import PILOT_SEED, full, is_alive, wait_until

pytestmark = pytest.mark.slow

TWO_ARMS = {"variants": {"plain": {}, "cer": {"cer": {"enabled": True}}}, "control": "plain"}
PILOT = {"seed": PILOT_SEED, "budget": 256}


def test_pilots_come_first_then_blocks_in_order_and_a_second_run_does_nothing(project):
    blocks = [{"name": "first", "variants": ["cer"]}, {"name": "second", "variants": ["plain"]}]
    project.write(**TWO_ARMS, blocks=blocks, pilot=PILOT)
    project.env["PYTHONPROFILEIMPORTTIME"] = "1"
    output = project.cli("run", "--jobs", "1")
    del project.env["PYTHONPROFILEIMPORTTIME"]

    order = ["pilot/hunt/ippo/cer/seed_999", full(1, "cer"), full(2, "cer"), full(1), full(2)]
    assert project.starts() == order
    assert len({entry["pid"] for entry in project.diary("start")}) == 1
    assert f"[2/5] completed {full(1, 'cer')} (about 0:00:" in output
    assert "toy: 4 of 4 completed" in output and "Nothing follows." in output
    assert "\x1b" not in output and "the kind's own output" not in output
    assert "runtime.control.controller" in output and " jax" not in output
    project.assert_each_step_ran_once()

    folder = project.out / full(1)
    metadata = json.loads((folder / "metadata.json").read_text())
    assert metadata["packages"]["pydantic"] == version("pydantic")
    assert (metadata["seed"], metadata["base"]) == (1, str(project.root))
    assert metadata["fingerprint"]["values"]["evaluation"]["episodes"] == 1000
    checkpoint = pickle.loads((folder / "checkpoint.pkl").read_bytes())
    assert checkpoint["fingerprint"]["training"] == metadata["fingerprint"]["digests"]["training"]
    assert not (folder / "resume.pkl").exists()
    assert len((folder / "progress.jsonl").read_text().splitlines()) == 4

    assert "Resuming: 5 completed, 0 failed, 0 to run." in project.cli("run")
    assert project.starts() == order

    shutil.move(project.out, project.root / "moved")
    (project.root / "study.yaml").unlink()
    status = json.loads(project.cli("status", "moved", "--json"))
    assert status["complete"] and status["counts"]["completed"] == 4


def test_workers_run_side_by_side_on_their_own_cores_and_keep_to_an_arm(project):
    project.write(**TWO_ARMS)
    project.fault(1, "hold")
    project.fault(2, "hold")
    controller = project.start("run", "--jobs", "2")
    project.wait_for_hold(2)
    project.fault(1, None)
    project.wait_for_hold(4)
    refusal = project.cli("run", status=2)
    status = project.cli("status")
    project.fault(2, None)
    project.finish(controller)

    assert f"process {controller.pid} on " in refusal and "Another controller" in refusal
    assert "2 of 4 completed, 2 running" in status and f"Running: {full(2)}" in status
    starts = project.diary("start")
    assert len({(entry["pid"], entry["id"].split("/")[3]) for entry in starts}) == 2
    assert len({tuple(entry["cores"]) for entry in starts}) == min(2, len(os.sched_getaffinity(0)))
    assert {(len(entry["cores"]), entry["OMP_NUM_THREADS"]) for entry in starts} == {(1, "1")}
    wait_until(lambda: not any(is_alive(entry["pid"]) for entry in starts))


def test_failures_keep_their_traceback_and_run_again_only_on_request(project):
    project.write(seeds=[1, 2, 3, 4, 5])
    for seed, fault in enumerate(("raise", "exit", "nan", "object"), start=1):
        project.fault(seed, fault)
    output = project.cli("run", "--jobs", "1", status=1)

    assert project.statuses() == ["failed"] * 4 + ["completed"]
    assert r"ValueError: [bold]toy[/bold] \x1b[2J trouble" in output
    assert "Nothing follows." in output
    assert "not JSON compliant" in project.state(full(3)).reason
    assert "only builtins" in project.state(full(4)).reason
    assert not list(project.out.glob("**/metrics.json"))
    log = project.state(full(1)).log
    assert "in misbehave" in log.read_text() and "the kind's own output" in log.read_text()
    assert "in misbehave" in json.loads(log.with_name("failure.json").read_text())["traceback"]
    assert f"log: {log.relative_to(project.root)}" in project.cli("status")

    for seed in range(1, 5):
        project.fault(seed, None)
    project.cli("run", status=1)
    assert len(project.starts()) == 5

    project.cli("run", "--retry-failed", "--jobs", "1")
    project.assert_each_step_ran_once()
    (earlier,) = project.state(full(1)).earlier_attempts
    assert (earlier.status, earlier.log) == ("failed", log) and "toy" in earlier.reason


def test_a_failed_pilot_holds_every_profile_back(project):
    project.write(pilot=PILOT)
    project.fault(PILOT_SEED, "raise")
    assert "No profile starts until every pilot has passed." in project.cli("run", status=1)
    assert project.statuses() == ["failed", "pending", "pending"]


def test_dry_run_writes_nothing_and_only_keeps_the_gate(project):
    project.write(**TWO_ARMS, pilot=PILOT)
    only = ("--only", "variant=cer", "--only", "seed=2")
    listed = project.cli("run", "--dry-run", *only).splitlines()
    assert not project.out.exists()
    project.cli("run", "--jobs", "1", *only)
    assert listed[-3:] == project.starts()
    assert project.statuses() == ["completed"] * 2 + ["pending"] * 3 + ["completed"]


def test_once_starts_what_fits_and_the_next_pass_goes_on(project):
    for item in (full(1), full(2)):
        project.cli("run", "--once", "--jobs", "1")
        wait_until(lambda item=item: project.state(item).status == "completed")
        assert project.starts()[-1] == item
    project.assert_each_step_ran_once()


def test_a_terminal_gets_bars_with_the_time_left(project):
    project.env |= {"TERM": "xterm", "COLUMNS": "100"}
    project.fault(1, "hold")
    screen, terminal = pty.openpty()
    controller = project.start("run", "--jobs", "1", stdout=terminal)
    os.close(terminal)
    shown = b""
    while b" left" not in shown:
        shown += os.read(screen, 4096)
    project.fault(1, None)
    with suppress(OSError):
        while os.read(screen, 4096):
            pass
    os.close(screen)
    assert controller.wait() == 0
    assert b"0 of 2 finished" in shown and full(1).encode() in shown and "━".encode() in shown


def test_a_closed_pipe_ends_a_run_without_a_complaint(project):
    project.cli("run")
    for command in ("run", "status"):
        unread, pipe = os.pipe()
        os.close(unread)
        process = project.start(command, stdout=pipe, stderr=subprocess.PIPE)
        os.close(pipe)
        assert process.communicate(timeout=240)[1] == ""
