"""File systems without flock, and locks that are never given up."""

import errno
import fcntl
from unittest.mock import Mock

import pytest
from studyctl.runtime.control.lock import controller_lock
from studyctl.spec import InputError
from studyctl.spec.files import is_locked
from studyctl.spec.records.paths import StudyPaths
from support.control import full

WORKERS_LACK_FLOCK = """
import fcntl, sys
def flock(*arguments):
    raise OSError(524, "Unknown error 524")
if "studyctl.runtime.control.workers.worker" in sys.orig_argv:
    fcntl.flock = flock
"""


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524])
def test_a_controller_refuses_a_folder_that_it_cannot_lock(tmp_path, monkeypatch, number):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(number, "No locks")))
    paths = StudyPaths(tmp_path)
    with pytest.raises(InputError, match="without flock"), controller_lock(paths):
        pass
    assert paths.lock.exists() and not is_locked(paths.lock)


@pytest.mark.slow
def test_workers_do_without_flock(project):
    site = project.own_package().parent / "sitecustomize.py"
    site.write_text(site.read_text() + WORKERS_LACK_FLOCK)
    project.cli("run")
    project.assert_each_step_ran_once()


@pytest.mark.slow
def test_a_worker_waits_for_a_profiles_lock_only_so_long(project):
    project.write(seeds=[1])
    project.fault(1, "raise")
    project.cli("run", status=1)
    project.write(seeds=[1], execution={"stall_timeout": "1s"})
    with (project.out / full(1) / "worker.lock").open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert "another process holds" in project.cli("run", "--retry-failed", status=1)
    assert project.starts() == [full(1)]
