"""Work that several profiles share, through the command line."""

import json
import shutil

import pytest
from studyctl.spec.records import read_checkpoint, read_folder
from support.control import PILOT_SEED, with_graphs

pytestmark = pytest.mark.slow


def graph_of(project, seed):
    stages = read_folder(project.out).study.shared
    [item] = [item for item in stages if item.endswith(f"/seed_{seed}")]
    return item


def seen(project, variant, seed):
    return read_checkpoint(project.out / f"full/push/ippo/{variant}/seed_{seed}/seen.pkl")["graph"]


def prepared(project):
    return [entry["seed"] for entry in project.diary("prepare")]


def test_a_graph_is_collected_once_a_seed_and_before_the_profiles_that_need_it(project):
    project.write(**with_graphs(pilot={"seed": PILOT_SEED}))
    preview = project.cli("run", "--dry-run").split()
    stages = [item.split("/")[0] for item in preview]
    assert stages == ["shared", *["pilot"] * 3, *["shared"] * 2, *["full"] * 6]
    assert "shared stages: 3 of 3 completed" in project.cli("run", "--jobs", "2")
    project.cli("run")
    assert sorted(prepared(project)) == [1, 2, PILOT_SEED]
    assert [seen(project, v, s) for v in "ab" for s in (1, 2)] == [[1, 500], [2, 500]] * 2
    project.assert_complete()


def test_only_brings_in_just_the_stages_that_it_needs(project):
    project.write(**with_graphs())
    project.cli("run", "--only", "variant=plain")
    assert prepared(project) == []
    project.cli("run", "--only", "variant=b", "--only", "seed=2")
    assert prepared(project) == [2]


def test_a_failed_stage_holds_back_its_profiles_until_it_is_retried(project):
    project.write(**with_graphs(seeds=[1, 2]))
    project.fault(1, "raise")
    output = project.cli("run", "--only", "variant=a,b", status=1)
    assert f"Failed: {graph_of(project, 1)}" in output and "wait for it" in output
    assert all(item.endswith("seed_2") for item in project.starts())
    project.fault(1, None)
    project.cli("run", "--retry-failed")
    project.assert_complete()
    shared = {entry["id"]: entry for entry in json.loads(project.cli("status", "--json"))["shared"]}
    assert [each["status"] for each in shared[graph_of(project, 1)]["earlier_attempts"]] == [
        "failed"
    ]


def test_a_stage_is_superseded_only_by_what_decides_it(project):
    project.write(**with_graphs(seeds=[1]))
    project.cli("run")
    project.write(**with_graphs(seeds=[1], tasks={"push": {"budget": 1024, "limit": 0.2}}))
    assert "holds 2 profiles made with" in project.cli("run", status=2)
    project.cli("run", "--supersede")
    assert prepared(project) == [1]

    tasks = {"push": {"budget": 1024, "env": "dial"}}
    project.write(**with_graphs(seeds=[1], tasks=tasks))
    assert "holds 3 profiles and 1 shared stage made with" in project.cli("run", status=2)
    assert "Superseded 3 profiles and 1 shared stage" in project.cli("run", "--supersede")
    assert len(list(project.out.glob(f"archive/*/{graph_of(project, 1)}/checkpoint.pkl"))) == 1

    project.write(**with_graphs(600, seeds=[1], tasks=tasks))
    project.cli("run", "--supersede")
    assert prepared(project) == [1, 1, 1] and seen(project, "a", 1) == [1, 600]


def test_another_seeds_graph_is_refused_with_a_way_out(project):
    project.write(**with_graphs())
    project.cli("run", "--only", "variant=a")
    first, second = (project.out / graph_of(project, seed) for seed in (1, 2))
    shutil.copy(first / "checkpoint.pkl", second)
    assert "Delete that folder, then run with --retry-failed" in project.cli("run", status=1)
    shutil.rmtree(second)
    project.cli("run", "--retry-failed")
    assert seen(project, "b", 2) == [2, 500]
