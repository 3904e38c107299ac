"""Local runs that are killed, interrupted, or left with damaged files."""

import json
import os
import pickle
import shutil
import signal
import subprocess

import pytest
from support.control import full, is_alive, unavailable, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def held(project):
    """A controller, and the worker that it has halfway through the first profile."""
    project.fault(1, "hold")
    controller = project.start("run", "--jobs", "1")
    return controller, project.wait_for_hold()


def test_a_killed_worker_fails_its_profile_alone_and_a_retry_resumes(project, held):
    controller, worker = held
    os.kill(worker, signal.SIGKILL)
    assert "its worker was stopped by signal 9" in project.finish(controller, 1)
    assert project.statuses() == ["failed", "completed"]
    project.fault(1, None)
    project.cli("run", "--retry-failed")
    project.assert_each_step_ran_once()


@pytest.mark.parametrize("how", ["ctrl-c", "cancel"])
def test_stopping_ends_the_workers_and_fails_nothing(project, held, how):
    controller, worker = held
    if how == "cancel":
        project.cli("cancel")
    else:
        os.killpg(controller.pid, signal.SIGINT)
    assert "`studyctl run` resumes" in project.finish(controller, 130)
    assert not is_alive(worker)
    assert project.statuses() == ["pending", "pending"]
    project.fault(1, None)
    project.cli("run", "--jobs", "1")
    project.assert_each_step_ran_once()
    assert [attempt.status for attempt in project.state(full(1)).earlier_attempts] == [
        "interrupted"
    ]


def test_a_new_controller_waits_for_the_workers_of_a_killed_one(project, held):
    controller, worker = held
    controller.kill()
    project.finish(controller, -9)
    assert project.statuses() == ["running", "pending"]

    project.write(seeds=[2])
    assert "queued or running" in project.cli("run", status=2)
    project.write()
    successor = project.start("run", "--jobs", "2")
    wait_until(lambda: project.state(full(2)).status == "completed")
    assert successor.poll() is None
    project.fault(1, None)
    project.finish(successor)
    assert project.starts() == [full(1), full(2)]
    project.assert_each_step_ran_once()
    wait_until(lambda: not is_alive(worker))


@pytest.mark.parametrize("how", ["power cut", "cancel"])
def test_a_profile_resumes_after_its_controller_and_worker_are_both_gone(project, held, how):
    controller, worker = held
    controller.kill()
    project.cli("cancel") if how == "cancel" else os.kill(worker, signal.SIGKILL)
    wait_until(lambda: not is_alive(worker))
    for journal in (project.out / "ledger.jsonl", project.out / full(1) / "progress.jsonl"):
        journal.write_text(journal.read_text() + '{"event": "sett')
    assert project.statuses() == ["pending", "pending"]
    project.fault(1, None)
    project.cli("run", "--jobs", "1")
    project.assert_each_step_ran_once()
    assert "sett" not in (project.out / full(1) / "progress.jsonl").read_text()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_damaged_results_and_checkpoints_are_never_used(project):
    project.write(seeds=[1, 2, 3, 4, 5])
    project.cli("run", "--jobs", "1")
    results = {seed: project.out / full(seed) / "result.json" for seed in range(1, 6)}
    checkpoints = {seed: path.with_name("checkpoint.pkl") for seed, path in results.items()}
    shutil.copy(results[1], results[5])
    results[1].write_bytes(results[1].read_bytes()[:-10])
    for seed in (2, 3, 4):
        results[seed].unlink()
    checkpoints[2].write_bytes(checkpoints[2].read_bytes()[:-10])
    checkpoints[3].write_bytes(pickle.dumps({"format_version": 1, "x": Trap(project.toy / "ran")}))
    shutil.copy(checkpoints[1], checkpoints[4])
    assert project.statuses() == ["pending"] * 5

    output = project.cli("run", "--jobs", "1")
    project.assert_complete()
    # An intact final checkpoint resumes at evaluation; the others train again.
    assert [len(project.steps(full(seed))) for seed in results] == [4, 8, 8, 8, 4]
    assert "pickled global posix.mkdir" in output and not (project.toy / "ran").exists()
    assert "trained with other settings or code" in output
    assert len(list(project.out.glob("**/rejected-checkpoint.pkl"))) == 3


def test_a_module_edited_before_its_import_stops_the_run_and_publishes_nothing(project):
    package = project.own_package()
    project.fault(1, "hold, then import")
    controller = project.start("run", "--jobs", "1")
    project.wait_for_hold()
    (package / "runtime/late.py").write_text("VALUE = 22\n")
    project.fault(1, None)
    assert "runtime.late changed since the study" in project.finish(controller, 2)
    assert project.statuses() == ["pending", "pending"]


@pytest.fixture
def small_disk(project):
    """A 1 MiB file system on the output folder, seen only by the project's commands."""
    project.out.mkdir()
    mount = 'mount -t tmpfs -o size=1m tmpfs "$0" && echo ready && exec cat'
    command = ["unshare", "-m", "sh", "-c", mount, project.out]
    if not shutil.which("unshare"):
        unavailable("needs unshare, from util-linux")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout.readline() != b"ready\n":
            unavailable("needs root, to mount a small file system")
        project.prefix = ["nsenter", "-t", str(holder.pid), "-m", "env", "-C", str(project.root)]
        project.out = project.root / f"/proc/{holder.pid}/root{project.out}"
        yield project.out


def test_a_full_disk_stops_the_run_and_loses_nothing(project, small_disk):
    project.fault(1, "big")
    assert "the disk is full" in project.cli("run", "--jobs", "1", status=1)
    assert project.statuses() == ["pending", "pending"]
    assert not list(small_disk.glob("**/*.partial"))

    project.fault(1, "hold")
    controller = project.start("run", "--jobs", "1")
    project.wait_for_hold()
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(2**21))
    project.fault(1, None)
    project.finish(controller, 1)
    assert "No space left on device" in project.cli("run", status=1)
    assert project.statuses() == ["pending", "pending"]

    (small_disk / "filler").unlink()
    project.cli("run", "--jobs", "1")
    project.assert_complete()


def test_a_worker_that_keeps_dying_unwatched_fails_its_profile(project):
    project.write(seeds=[1])
    project.fault(1, "hold")
    for count in (1, 2, 3, 4):  # the first reaches a checkpoint
        project.cli("run", "--once")
        os.kill(worker := project.wait_for_hold(count), signal.SIGKILL)
        wait_until(lambda pid=worker: not is_alive(pid))
    assert "3 times in a row" in project.cli("run", "--once", status=1)


def test_a_result_needs_an_outcome_and_the_planned_digests(project):
    project.cli("run", "--jobs", "1")
    first, second = (project.out / full(seed) / "result.json" for seed in (1, 2))
    own, other = (json.loads(path.read_text()) for path in (first, second))
    first.write_text(json.dumps(own | {"outcome": {}}))
    second.write_text(json.dumps(other | {"digests": own["digests"]}))
    assert "0 of 2 completed, 2 pending" in project.cli("status")
    assert "Nothing was overwritten" in project.cli("run", status=2)
    second.write_text(json.dumps(other))
    project.cli("run", "--jobs", "1")
    project.assert_each_step_ran_once()


def test_a_final_checkpoint_is_set_aside_only_if_it_is_to_blame(project):
    project.write(seeds=[1])
    for error, kept in (("OSError", True), ("OSError", True), ("FloatingPointError", False)):
        (project.toy / "evaluation").write_text(error)
        project.cli("run", "--retry-failed", status=1)
        assert (project.out / full(1) / "checkpoint.pkl").exists() == kept


@pytest.mark.parametrize("controlled", [True, False], ids=["controller", "orphan"])
@pytest.mark.parametrize("disk", ["full", "read-only"])
def test_cancel_works_where_nothing_can_be_written(project, small_disk, disk, controlled):
    project.fault(1, "hold")
    controller = project.start("run", "--jobs", "1")
    worker = project.wait_for_hold()
    if not controlled:
        controller.kill()
    outside = project.prefix
    if disk == "full":
        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(2**21))
    else:
        view = 'mount -o bind,ro out out && exec "$@"'
        project.prefix = [*outside, "unshare", "-m", "sh", "-c", view, "sh"]
    assert "Nothing of this study is running" in project.cli("cancel")
    wait_until(lambda: not is_alive(worker) and controller.poll() is not None, 30)

    project.prefix = outside
    (small_disk / "filler").unlink(missing_ok=True)
    project.fault(1, None)
    project.cli("run", "--jobs", "1")
    project.assert_complete()
