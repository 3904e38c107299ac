from dataclasses import replace
from types import SimpleNamespace

import pytest
from studyctl.runtime.control import backend
from studyctl.runtime.control.executors.local import LocalExecutor
from studyctl.runtime.control.workers.worker import Worker
from studyctl.runtime.kinds import temporal


@pytest.fixture
def worked(monkeypatch):
    """Does the workers' part of verifying in this process, and lists the requests."""
    done, verify = [], temporal.verify

    class InProcess(LocalExecutor):
        def submit(self, spec, group):
            if spec.work != "verify":
                return super().submit(spec, group)
            assert Worker(spec).carry_out(replace(spec, memory_mib=None)) is None
            return "0"

        def wait(self, seconds):
            return super().wait(seconds) if self._workers else True

    def listed(saved, request, checkpoint):
        done.append(SimpleNamespace(profile="/".join(saved.folder.parts[-5:]), request=request))
        return verify(saved, request, checkpoint)

    monkeypatch.setattr(backend, "LocalExecutor", InProcess)
    monkeypatch.setattr(temporal, "verify", listed)
    return done
