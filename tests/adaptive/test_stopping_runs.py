"""Studies that run `until: decided`."""

import json

import pytest
from studyctl.cli import app
from support.adaptive import Experiment, says, settling, task
from typer.testing import CliRunner

pytestmark = pytest.mark.slow


def findings(summary):
    return [summary[key] for key in ("counts", "arms", "comparisons", "suite", "conclusions")]


def test_a_clear_effect_stops_early_and_what_ran_beyond_changes_nothing(tmp_path):
    study, needed = Experiment(tmp_path, seeds={"count": 2000, "until": "decided"}), settling(0.4)
    assert list(study.prepared().preview())[-1].startswith("# Further seeds")
    summary = study.run()
    [comparison] = summary["comparisons"]
    assert (comparison["settled_at"], comparison["mean_finding"]) == (needed, "better")
    counts = {"completed": 2 * needed, "failed": 0, "pending": 0, "not_needed": 4000 - 2 * needed}
    assert summary["complete"] and summary["counts"] == {"planned": 4000, **counts}
    assert study.ran("full/t/*/*") <= 2 * needed + 2
    assert len(json.dumps(summary)) < 50_000
    assert list(study.prepared().preview()) == []

    study.failing(needed + 5, 0.4)
    beyond = ",".join(str(needed + more) for more in range(9))
    assert findings(study.run(only=[f"seed={beyond}"])) == findings(summary)
    assert study.ran("full/t/*/*") == 2 * (needed + 9) - 1
    status = json.loads(CliRunner().invoke(app, ["status", "--json", str(study.out)]).output)
    assert (status["complete"], status["counts"]) == (True, summary["counts"] | {"running": 0})

    study.delete("full/t/default/good/seed_3")
    assert study.summary()["comparisons"][0]["finding"] == "partial"
    assert findings(study.run(jobs=2)) == findings(summary)


def test_a_failed_seed_halts_its_comparison_until_it_is_retried(tmp_path):
    variants = {"base": {}, "good": {"params": {"gain": 0.4}}, "fair": {"params": {"gain": 0.3}}}
    study = Experiment(tmp_path, variants=variants, pilot={})
    mark = study.failing(4, 0.4)
    summary = study.run()
    assert [each["finding"] for each in summary["comparisons"]] == ["failed_seed", "better"]
    assert not summary["complete"] and says(summary, "A failed seed halts good against base")
    assert study.ran("full/t/*/good") < 8
    mark.unlink()
    summary = study.run(retry_failed=True)
    assert [c["settled_at"] for c in summary["comparisons"]] == [
        settling(gain, 0.025) for gain in (0.4, 0.3)
    ]


def test_no_effect_ends_undecided_and_with_more_seeds_as_equivalent(tmp_path):
    keys = {"variants": {"base": {}, "same": {"params": {"gain": 1e-9}}}}
    study = Experiment(tmp_path, seeds={"count": 20, "until": "decided"}, **keys)
    study.write(families={"margin": 0.1})
    summary = study.run()
    assert summary["complete"] and summary["comparisons"][0]["mean_finding"] == "undecided"
    assert says(summary, "All seeds ran without settling same against base")
    study.write(seeds={"count": 500, "until": "decided"})
    [comparison] = study.run()["comparisons"]
    assert comparison["mean_finding"] == "equivalent" and 20 < comparison["settled_at"] < 100
    assert not (comparison["exploratory"] or comparison["mean_exploratory"])


def test_a_comparison_over_tasks_reads_the_seeds_that_all_its_tasks_needed(tmp_path):
    wide = task(task=1)
    wide["metrics"]["score"]["range"] = [0, 3]
    study = Experiment(tmp_path, tasks={"t": task(), "wide": wide})
    summary = study.run()
    first, second = (each["settled_at"] for each in summary["comparisons"])
    [over] = summary["suite"]["comparisons"]
    assert first < second and over["seeds"] == list(range(first))
    assert (over["settled_at"], over["mean_finding"]) == (None, "undecided")
    assert says(summary, "reads only the seeds that all its tasks needed")
