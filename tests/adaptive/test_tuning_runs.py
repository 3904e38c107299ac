"""Studies that tune each arm first."""

import json

import pytest
from studyctl.runtime.control.checks.reproducing import reproduce_study
from studyctl.runtime.control.commands import RunOptions
from studyctl.spec.errors import InputError
from support.adaptive import SOURCE, Experiment, says, score

pytestmark = pytest.mark.slow


def tuning(*rates):
    return {"seeds": [100, 101], "grid": {"params.rate": list(rates)}}


@pytest.fixture
def study(tmp_path):
    variants = {"base": {}, "good": {"params": {"gain": 0.4, "peak": 4}}}
    keys = {"variants": variants, "varies": ["gain", "peak"], "tuning": tuning(1, 2, 3)}
    return Experiment(tmp_path, seeds=[0, 1, 2], **keys)


def choices(summary):
    return [arm["choice"] and arm["choice"]["params.rate"] for arm in summary["tuning"]["arms"]]


def test_each_arm_runs_with_its_best_point_and_a_wider_grid_is_an_amendment(study):
    study.write(pilot={})
    summary = study.run()
    assert choices(summary) == [2, 3]
    expected = [score(s, rate=2) for s in range(3)] + [score(s, 0.4, 3, 4) for s in range(3)]
    assert [profile["metrics"]["score"] for profile in summary["profiles"]] == expected
    assert [arm["on_edge"] for arm in summary["tuning"]["arms"]] == [{}, {"params.rate": "highest"}]
    assert says(summary, "the highest params.rate for good")
    assert (summary["families"], summary["amendments"]) == ({"t": 6}, [])
    assert not summary["comparisons"][0]["exploratory"] and not summary["manifest_changed"]
    workers = {json.loads(each.read_text())["pid"] for each in study.out.rglob("claim.json")}
    assert len(workers) == 1

    study.write(tuning=tuning(1, 2, 3, 4))
    with pytest.raises(InputError, match=r"params\.rate from 3 to 4"):
        study.run()
    summary = study.summary()
    assert summary["counts"]["pending"] == 3 and says(summary, "t/default/good are left out")
    summary = study.run(supersede=True)
    assert choices(summary) == [2, 4] and summary["complete"]
    assert summary["comparisons"][0]["exploratory"]
    assert (study.ran("archive/*/full/t/*/*"), study.ran("tuning/t/*/*")) == (3, 16)


def test_a_failed_tuning_run_holds_back_the_study_until_its_value_leaves_the_grid(study):
    study.failing(101, 0.0, 1)
    summary = study.run()
    assert choices(summary) == [None, 3] and says(summary, "1 tuning run failed")
    assert study.ran("full/t/*/*") == 0
    study.write(tuning=tuning(2, 5, 3))
    summary = study.run(only=["variant=good"])
    assert choices(summary) == [2, 5] and says(summary, "Several points tied for good")
    assert (study.ran("full/t/*/base"), study.ran("full/t/*/good")) == (0, 3)
    assert not summary["comparisons"][0]["exploratory"]


def test_tuning_and_stopping_survive_a_lost_result_and_a_harmless_edit(study):
    study.write(seeds={"count": 100, "until": "decided"})
    assert list(study.prepared().preview())[-1].startswith("# What runs after the tuning")
    before = study.run()
    assert before["comparisons"][0]["mean_finding"] == "better"
    (study.root / "train.py").write_text(f"{SOURCE}\nUNUSED = 1\n")
    assert not reproduce_study(study.out, study.root, RunOptions(jobs=1)).disagreeing
    study.delete("tuning/t/default/base@*/seed_100")
    assert study.summary()["comparisons"][0]["finding"] == "partial"
    after = study.run()
    assert (after["comparisons"], after["amendments"]) == (before["comparisons"], [])
