"""Sharing out a machine, and replacing folders."""

import pytest
from studyctl.runtime.control.checks.preflight import Preflight
from studyctl.runtime.control.executors import machine
from studyctl.runtime.control.workers.folders import replacing, tidy
from studyctl.spec import load_study
from studyctl.spec.execution import Resources

TORCH = Resources(5000, threaded=True)


@pytest.fixture(autouse=True)
def eight_cores_and_16_gb(monkeypatch):
    monkeypatch.setattr(machine, "allowed_cores", lambda: list(range(8)))
    monkeypatch.setattr(machine, "memory_mib", lambda: 16_000)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a, 2,-1,3")


@pytest.mark.parametrize(
    ("needs", "asked", "profiles", "count", "threads"),
    [
        (Resources(), None, 1, 8, 1),
        (Resources(5000), None, 9, 3, 1),
        (TORCH, None, 9, 3, 2),
        (TORCH, None, 2, 2, 4),
        (TORCH, 7, 9, 7, 1),
        (TORCH._replace(memory_mib=99_000), None, 9, 1, 8),
        (TORCH._replace(gpus=1), 7, 9, 2, 4),
    ],
)
def test_workers_fit_the_machine_and_share_no_core(needs, asked, profiles, count, threads):
    slots = machine.slots_for(needs, asked, profiles)
    assert (slots.count, slots.threads) == (count, threads)
    assert len(set().union(*map(slots.cores, range(count)))) == count * threads
    assert list(slots.gpus) == ["GPU-a", "2"] * needs.gpus


def test_declared_memory_replaces_the_estimate(project):
    project.write(execution={"worker_memory_mib": 7000})
    study = load_study(project.root / "study.yaml")
    assert Preflight(study, study.profiles, print).slots(None).count == 2


def test_without_the_variable_the_driver_lists_the_gpus(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert machine.visible_gpus() == []
    tool = tmp_path / "nvidia-smi"
    for ending, gpus in (("", ["GPU-1", "GPU-2"]), ("exit 9", [])):
        tool.write_text(f"#!/bin/sh\necho GPU-1; echo GPU-2\n{ending}\n")
        tool.chmod(0o755)
        assert machine.visible_gpus() == gpus


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    for name in ("old", "new"):
        with replacing(tmp_path / "weights") as folder:
            (folder / name).touch()
    with pytest.raises(OSError, match="full"), replacing(tmp_path / "weights") as folder:
        (folder / "half").touch()
        raise OSError("full")
    assert names(tmp_path) == ["weights", "weights/new"]


def test_a_crash_between_the_two_renames_gives_back_the_old_folder(tmp_path):
    for name in (".weights.replaced/old", ".weights.0a.partial/new", ".result.json.0b.partial"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    tidy(tmp_path)
    assert names(tmp_path) == ["weights", "weights/old"]
