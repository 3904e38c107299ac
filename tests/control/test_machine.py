"""Sharing out a machine, and replacing folders."""

import pytest
from studyctl.runtime.control.checks.preflight import Preflight
from studyctl.runtime.control.executors import machine
from studyctl.runtime.control.workers.folders import replacing, tidy
from studyctl.spec import load_study
from studyctl.spec.execution import Resources

TORCH = Resources(5000, threaded=True)


@pytest.fixture(autouse=True)
def eight_cores_and_16_gb(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "allowed_cores", lambda: list(range(8)))
    monkeypatch.setattr("os.sysconf", {"SC_PAGE_SIZE": 2**20, "SC_PHYS_PAGES": 16_000}.get)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path / "cgroup")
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


@pytest.mark.parametrize(
    ("own", "files", "mib", "cores"),
    [
        ("0::/", {"memory.max": 2**32, "cpu.max": "max 100000"}, 4096, 8),
        (
            "0::/slurm/job_7/step_0",
            {
                "slurm/memory.max": 2**33,
                "slurm/job_7/memory.max": 2**31,
                "slurm/job_7/cpu.max": "250000 100000",
                "slurm/job_7/step_0/memory.max": "max",
                "slurm/job_8/memory.max": 2**20,
            },
            2048,
            3,
        ),
        (
            "4:memory:/slurm/job_7/step_0\n2:cpu,cpuacct:/a\n0::/",
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/slurm/job_7/memory.limit_in_bytes": 2**30,
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
                "cpu/a/cpu.cfs_quota_us": 200000,
                "cpu/a/cpu.cfs_period_us": 100000,
            },
            1024,
            2,
        ),
    ],
    ids=["container", "version 2", "version 1"],
)
def test_the_tightest_cgroup_above_a_process_limits_it(tmp_path, own, files, mib, cores):
    (tmp_path / "own").write_text(f"{own}\n")
    for name, value in files.items():
        (path := tmp_path / "cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")
    assert (machine.memory_mib(), machine.usable_cores()) == (mib, cores)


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
