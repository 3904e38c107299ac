"""Who gets a GPU, which seeds go into a batch, and what becomes of a batch that breaks."""

import json
import subprocess
import sys
from contextlib import closing

import pytest
from studyctl.runtime.control.batching import Batching, most_seeds
from studyctl.runtime.control.checks.preflight import Preflight
from studyctl.runtime.control.commands import Run, RunOptions
from studyctl.runtime.control.display import Display
from studyctl.runtime.control.executors import machine
from studyctl.runtime.control.items import WorkItem
from studyctl.runtime.control.reconciler import Settled
from studyctl.runtime.control.work_queue import Slot, WorkQueue
from studyctl.spec import InputError, load_study
from studyctl.spec.records import read_folder
from studyctl.spec.records.paths import AttemptPaths
from studyctl.spec.records.states import read_failure
from support.control import REPOSITORY, Project, install

pytestmark = pytest.mark.slow

LEARNER = """
    import os, traceback
    from support.own_code import Diverges

    class Alone(Diverges):
        def update(self, state, trajectory, key):
            if any(frame.name == "train_batch" for frame in traceback.extract_stack()):
                assert os.environ["FAULT"] != "raise"
            return super().update(state, trajectory, key)
"""
STALLING = """
import sys, time, pathlib
from studyctl.runtime.control.workers.supervision import AttemptPaths, JobSpec, supervised

attempts = [AttemptPaths(pathlib.Path(folder)) for folder in sys.argv[1:]]
with supervised(JobSpec("", "t", {}, 1, stall_seconds=0.1), *attempts):
    time.sleep(60)
"""


def seeds(arm, count, stage="full"):
    ids = (f"{stage}/t/l/{arm}/seed_{seed}" for seed in range(count))
    return [WorkItem(each, stage, "main", arm, 1, None) for each in ids]


def jobs(items, batching, slot):
    queue = WorkQueue(items, {item.id for item in items}, set())
    return [len(job) for job in iter(lambda: queue.take(slot, batching.size), [])]


@pytest.mark.parametrize(
    ("counts", "workers", "sizes"),
    [
        ([256], 1, [256]),
        ([300], 1, [150, 150]),
        ([256], 4, [64] * 4),
        ([10, 7], 2, [10, 7]),
        ([10, 7], 4, [5, 5, 4, 3]),
    ],
)
def test_an_arm_is_cut_into_equal_batches_that_keep_every_gpu_busy(counts, workers, sizes):
    items = [item for arm, count in enumerate(counts) for item in seeds(f"v{arm}", count)]
    most = most_seeds(None, on_gpu=True, stops_early=False)
    assert jobs(items, Batching(items, most, workers), Slot()) == sizes


def test_the_cpu_takes_one_seed_at_a_time_and_a_slurm_job_no_more_than_its_profiles():
    items = seeds("a", 5) + seeds("b", 5)
    most = most_seeds(None, on_gpu=False, stops_early=False)
    assert jobs(items, Batching(items, most), Slot()) == [1] * 10
    assert jobs(items, Batching(items, 4), Slot(size=4)) == [4, 4, 2]
    assert [len(b) for b in Batching(items, 4).cut(item.id for item in items)] == [3, 2, 3, 2]


def test_a_pilot_tries_out_its_arms_batch_and_shows_if_there_can_be_none():
    pilot, items = seeds("a", 1, "pilot"), seeds("a", 9)
    batching = Batching(pilot + items, 256, metadata=lambda _: {"can_batch": False})
    assert batching.sizes(pilot) == {"pilot/t/l/a": 9}
    batching.note_completed(pilot[0].id)
    assert jobs(items, batching, Slot()) == [1] * 9


@pytest.mark.parametrize(
    ("platforms", "gpus", "workers"),
    [("cuda", "0,1", 2), ("cuda,cpu", "0", 1), ("", "0", 1), ("", "", 8), ("cpu", "0,1", 8)],
)
def test_one_worker_owns_each_gpu(project, monkeypatch, platforms, gpus, workers):
    monkeypatch.setattr(machine, "allowed_cores", lambda: list(range(8)))
    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    study = load_study(project.root / "study.yaml")
    slots = Preflight(study, study.profiles, print).slots(8)
    assert (slots.count, slots.threads) == (workers, 8 // workers)
    assert list(slots.gpus) == (gpus.split(",") if workers < 8 else [])


@pytest.mark.parametrize(
    ("gpus", "message"), [("", "this machine has none"), ("0", "push/cpo/plain trains on the CPU")]
)
def test_a_run_that_could_not_use_its_gpu_writes_nothing(project, monkeypatch, gpus, message):
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    project.write(kind="safety", tasks={"push": {"budget": 1024}}, learners={"cpo": {}})
    with pytest.raises(InputError, match=message):
        Run(load_study(project.root / "study.yaml"), RunOptions()).start()
    assert not project.out.exists()


@pytest.mark.parametrize(
    ("platforms", "message"), [("cuda", "JAX cannot open it"), ("", "JAX finds only the CPU")]
)
def test_a_worker_whose_jax_has_no_gpu_trains_nothing(project, platforms, message):
    """The second case is also that of a Slurm job with `gpus: 1`."""
    project.env |= {"JAX_PLATFORMS": platforms, "CUDA_VISIBLE_DEVICES": "GPU-missing"}
    assert message in project.cli("run", status=2)
    assert (project.statuses(), project.starts()) == (["pending"] * 2, [])


def test_a_slurm_job_with_a_gpu_is_told_to_use_it_and_to_batch(project):
    slurm = {"gpus": 1, "profiles_per_job": 2, "launcher": "python"}
    project.write(execution={"executor": "slurm", "slurm": slurm})
    project.commit()
    [line] = [each for each in project.cli("run", "--dry-run").split("\n") if each.startswith("{")]
    job = json.loads(line)
    assert (job["needs_gpu"], job["batch_sizes"]) == (True, {"full/hunt/ippo/plain": 2})


@pytest.fixture(scope="module")
def real_site(tmp_path_factory):
    return install(tmp_path_factory.mktemp("site"), toy=False)


@pytest.fixture
def study(tmp_path, real_site):
    with closing(Project(tmp_path, real_site)) as project:
        project.env["PYTHONPATH"] += f":{REPOSITORY / 'tests'}"
        project.file("mine.py", LEARNER)
        yield project


def run(project, fault, status, **execution):
    training = {"num_envs": 2, "rollout_steps": 8}
    project.write(
        kind="rl",
        seeds=[3, 4, 5],
        tasks={"t": {"env": "support.own_code:Cue", "budget": 320, "training": training}},
        learners={"mine": {"class": "mine:Alone"}},
        evaluation={"episodes": 10},
        execution={"batch_size": 8, "jobs": 1, **execution},
    )
    project.env["FAULT"] = fault
    return project.cli("run", status=status), list(read_folder(project.out).states.values())


def test_a_seed_that_diverges_in_a_batch_has_its_own_failure_and_log(study):
    _, states = run(study, "nothing", 1, tensorboard=True)
    assert [state.status for state in states] == ["completed", "failed", "completed"]
    assert states[1].collapse == {}
    assert "total_loss is not finite at update 11" in states[1].log.read_text()
    assert len(study.ledger("submitted")) == 1
    first_log = next((study.out / "full/t/mine/plain/seed_3").rglob("worker.log"))
    assert "Resuming" not in first_log.read_text()  # which, after an error, discards a checkpoint
    last = study.out / "full/t/mine/plain/seed_5"
    metadata = json.loads((last / "metadata.json").read_text())
    assert (metadata["device"], metadata["batch"]) == ("cpu", 3)
    assert any(path.stat().st_size for path in last.glob("events.*"))
    assert not list(study.out.rglob("stack.txt"))


def test_seeds_whose_batch_raises_go_on_one_at_a_time(study):
    output, states = run(study, "raise", 1)
    assert [state.status for state in states] == ["completed", "failed", "completed"]
    assert output.count("so the seeds went on one at a time") == 1


def test_the_time_left_counts_every_seed_of_a_finished_batch(capsys):
    items, display = seeds("a", 3), Display(None)
    display.begin(items, set(), set(), may_stop=False)
    display.settled(Settled(item.id, "completed") for item in items[:2])
    assert ["left" in line for line in capsys.readouterr().out.splitlines()] == [False, True]


def test_a_stall_fails_every_seed_of_the_batch_with_the_stack(tmp_path):
    attempts = [AttemptPaths(tmp_path / name) for name in "ab"]
    for attempt in attempts:
        attempt.root.mkdir()
    subprocess.run([sys.executable, "-c", STALLING, *(each.root for each in attempts)])
    assert all("made no progress" in read_failure(each)["reason"] for each in attempts)
    assert str(attempts[0].log) in attempts[1].log.read_text()
