"""Ways of running a study that would flatter a claim, and what the report then says."""

import csv
import json

import pytest
from studyctl.cli import app
from studyctl.reporting import write_report
from support.adaptive import Experiment, says, settling, task
from typer.testing import CliRunner

pytestmark = pytest.mark.slow

FIXED = {"count": 20}
FAULTY = """
steady = main

def main(seed, gain=0.0, rate=None):
    if gain and os.path.exists(mark := f"once-{seed}"):
        os.remove(mark)
        FAULT
    return steady(seed, gain, rate)
"""
NAN, LOW = 'return {"score": float("nan")}', 'return {"score": -5}'


def faulty(root, fault, seed=3, **keys):
    study = Experiment(root, **keys)
    with (root / "train.py").open("a") as file:
        file.write(FAULTY.replace("FAULT", fault))
    (root / f"once-{seed}").touch()
    return study


def marks(comparison):
    return comparison["exploratory"], comparison["mean_exploratory"]


def cli(*words):
    return CliRunner().invoke(app, list(map(str, words))).output


@pytest.mark.parametrize(
    ("fault", "redrawn"),
    [(NAN, True), ("raise FloatingPointError('loss')", True), ("raise MemoryError('big')", False)],
)
def test_only_a_retry_of_a_runs_own_numbers_is_exploratory(tmp_path, fault, redrawn):
    study = faulty(tmp_path, fault)
    assert study.run()["comparisons"][0]["finding"] == "failed_seed"
    summary = study.run(retry_failed=True)
    assert marks(summary["comparisons"][0]) == (redrawn, redrawn)
    assert says(summary, "failed on its own numbers") == redrawn
    assert says(summary, "failed for 1 profile (1 of t/default/good). The cause: train:main")


def test_a_retry_with_mended_code_is_free(tmp_path):
    study = Experiment(tmp_path, seeds=[0, 1])
    source = (code := tmp_path / "train.py").read_text()
    code.write_text(f"def main(seed, gain=0): {LOW}")
    assert study.run()["counts"]["failed"] == 4
    code.write_text(source)
    summary = study.run(retry_failed=True)
    [found] = summary["comparisons"]
    assert summary["complete"] and marks(found) == (False, False) and not found["mean_untested"]


def test_a_failure_outside_the_range_refutes_it_for_every_arm_even_after_a_retry(tmp_path):
    variants = {"base": {}, "good": {"params": {"gain": 0.4}}, "poor": {"params": {"rate": 3}}}
    keys = {"variants": variants, "varies": ["params.gain", "params.rate"], "seeds": FIXED}
    study = faulty(tmp_path, LOW, **keys)
    for summary in (study.run(), study.run(retry_failed=True)):
        assert [c["mean_untested"] for c in summary["comparisons"]] == ["out_of_range"] * 2
        assert says(summary, "the score of t/default/good seed 3 is -5.")


def test_widening_a_range_for_a_value_that_repeats_marks_only_the_mean(tmp_path):
    narrow = task()
    narrow["metrics"]["score"]["range"] = [0, 0.89]
    study = Experiment(tmp_path, seeds=FIXED, tasks={"t": narrow})
    assert study.run()["counts"]["failed"]
    study.write(tasks={"t": task()})
    summary = study.run(retry_failed=True)
    [found] = summary["comparisons"]
    assert marks(found) == (False, True) and not found["mean_untested"]
    assert len(summary["amendments"]) == 1 and says(summary, "applies to the mean only")


def test_a_failure_beyond_the_stop_is_a_warning_and_no_finding(tmp_path):
    late = settling(0.4) + 4
    study = faulty(tmp_path, LOW, late)
    before, after = study.run(), study.run(only=[f"seed={late}"])
    assert not before["warnings"] and before | {"warnings": after["warnings"]} == after
    [warning] = after["warnings"]
    assert f"good/seed_{late}" in warning and "score = -5.0" in warning
    assert warning in cli("status", study.out)


def test_seeds_that_were_tuned_on_confirm_nothing(tmp_path):
    tuning = {"seeds": {"count": 2}, "grid": {"params.rate": [1, 2]}}
    study = Experiment(tmp_path, seeds={"start": 50, "count": 8}, tuning=tuning)
    study.run(only=["stage=tuning"])
    study.write(seeds={"count": 8}, tuning=None, tasks={"t": task(rate=2)})
    summary = study.run()
    assert marks(summary["comparisons"][0]) == (True, True)
    assert says(summary, "flattered the profiles on seeds 0, 1.")
    assert summary["amendments"][0].endswith("when only tuning had results.")


def test_planning_by_a_study_warns_of_its_seeds_and_its_early_stop(tmp_path):
    study = Experiment(tmp_path)
    study.run()

    def warnings():
        plan = cli("plan", tmp_path / "study.yaml", "--like", study.out, "--json")
        return json.loads(plan)["power"]["warnings"]

    reused, stopped = warnings()
    assert "`start: 1000`" in reused and "overstates the effect" in stopped
    study.write(seeds={"start": 1000, "count": 30})
    assert warnings() == [stopped]


def test_tidy_comparisons_say_what_was_untested_and_include_those_over_tasks(tmp_path):
    free = task(task=2)
    del free["metrics"]["score"]["range"]
    tasks = {"t": task(), "u": task(task=1), "v": free}
    margins = {"margin": {"t": 0.1, "u": 0.3}}
    study = Experiment(tmp_path, seeds=[0, 1], tasks=tasks, families=margins)
    study.run()
    write_report(study.out, "csv")
    with next(study.out.rglob("tidy/comparisons.csv")).open(encoding="utf-8-sig") as file:
        keys = ("task", "mean_finding", "mean_untested", "margin", "tasks")
        assert [[row[key] for key in keys] for row in csv.DictReader(file)] == [
            ["t", "undecided", "", "0.1", "t"],
            ["u", "undecided", "", "0.3", "u"],
            ["v", "untested", "no_range", "", "v"],
            ["over tasks", "undecided", "", "0.2", "t u"],
        ]


def test_arms_that_always_tie_are_told_to_set_a_margin_and_not_to_raise_count(tmp_path):
    variants = {"base": {}, "same": {"params": {"gain": 0.0}}}
    summary = Experiment(tmp_path, seeds={"count": 9, "until": "decided"}, variants=variants).run()
    assert says(summary, "tied on every seed") and not says(summary, "Raising `count`")
