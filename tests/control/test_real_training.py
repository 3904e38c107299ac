"""Real training gives the same bits wherever it runs, and however it is interrupted."""

import os
import pickle
import shutil
import signal
from contextlib import closing

import numpy as np
import pytest
from studyctl.spec.records import read_checkpoint, read_folder
from support.cluster import use_slurm
from support.control import Project, full, install, manifest, wait_until

pytestmark = pytest.mark.slow

STUDY = {
    "tasks": {"hunt": manifest()["tasks"]["hunt"] | {"budget": 50_000}},
    "evaluation": {"episodes": 200},
}
STUDY["tasks"]["hunt"]["training"] = {"hidden": [8], "lr": 1e-5}  # too slow to saturate


@pytest.fixture(scope="module")
def new_project(tmp_path_factory):
    site = install(tmp_path_factory.mktemp("site"), toy=False)
    cache = tmp_path_factory.mktemp("cache")

    def create():
        project = Project(tmp_path_factory.mktemp("real"), site)
        project.env["JAX_COMPILATION_CACHE_DIR"] = str(cache)
        project.write(**STUDY)
        return project

    return create


@pytest.fixture
def project(new_project):
    with closing(new_project()) as project:
        yield project


@pytest.fixture(scope="module")
def reference(new_project):
    project = new_project()
    project.write(**STUDY, execution={})
    assert "summary.md" in project.cli("run", "--jobs", "1")
    assert products(project)[full(1)] != products(project)[full(2)]
    return project


def products(project):
    """Final weights and optimiser state, evaluation bits, and the raw learning curve."""
    return {
        item: (
            read_checkpoint(project.out / item / "checkpoint.pkl")["train_states"],
            (project.out / item / "evaluation.json").read_text(),
            state.outcome["agents"],
            state.outcome["curve"],
        )
        for item, state in read_folder(project.out).states.items()
    }


def test_slurm_gives_what_a_local_run_gives(project, reference, cluster):
    use_slurm(project, cluster, changes=STUDY, profiles_per_job=2)
    project.cli("run")
    assert products(project) == products(reference)


def test_two_workers_and_a_kill_in_mid_training_change_nothing(project, reference):
    controller = project.start("run", "--jobs", "2")
    wait_until((project.out / full(1) / "resume.pkl").exists)
    os.kill(int(project.ledger("submitted")[0]["job"]), signal.SIGKILL)
    project.finish(controller, 1)
    assert not (project.out / full(1) / "checkpoint.pkl").exists()
    project.cli("run", "--retry-failed")
    assert products(project) == products(reference)
    last_log = max((project.out / full(1)).glob("attempts/*/worker.log"))
    assert "Resuming from resume.pkl" in last_log.read_text()
    assert "signal 9" in (project.out / "summary.md").read_text()


def test_a_batch_with_a_pilot_and_a_kill_in_mid_training_changes_nothing(project, reference):
    execution = {"checkpoint_every": "0s", "batch_size": 2, "jobs": 1}
    project.write(**STUDY, execution=execution, pilot={"budget": 256})
    controller = project.start("run")
    wait_until((project.out / full(1) / "resume.pkl").exists)
    os.kill(int(project.ledger("submitted")[0]["job"]), signal.SIGKILL)
    project.finish(controller, 1)
    assert project.statuses() == ["completed", "failed", "failed"]
    project.cli("run", "--retry-failed")
    assert len(project.ledger("submitted")) == 3
    found = products(project)
    assert {item: found[item] for item in (full(1), full(2))} == products(reference)


def test_a_non_finite_checkpoint_is_never_evaluated(project, reference):
    from flax.serialization import msgpack_restore, msgpack_serialize
    from jax import tree

    shutil.copytree(reference.out, project.out)
    folder = project.out / full(1)
    bundle = read_checkpoint(folder / "checkpoint.pkl")
    state = msgpack_restore(bundle["train_states"]["player_1"])
    state["params"] = tree.map(lambda weights: weights * np.float32("nan"), state["params"])
    bundle["train_states"]["player_1"] = msgpack_serialize(state)
    (folder / "checkpoint.pkl").write_bytes(pickle.dumps(bundle))
    for name in ("result.json", "evaluation.json"):
        (folder / name).unlink()

    assert "not all finite" in project.cli("run", status=1)
    assert not (folder / "evaluation.json").exists()
    assert not (folder / "checkpoint.pkl").exists()  # so a retry trains afresh
    assert list(folder.glob("attempts/*/rejected-checkpoint.pkl"))
