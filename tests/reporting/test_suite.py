"""Statements and summaries over tasks."""

import json
from dataclasses import replace

import numpy as np
import pytest
from studyctl.reporting.statistics.aggregates import Bootstrap
from studyctl.spec.kinds import KINDS
from studyctl.spec.kinds.kind import Measure
from support.reports import RL, Folder, rl_outcome
from support.spec import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_drawing")]
RLIABLE = json.loads((ROOT / "tests/fixtures/rliable.json").read_text())
TOPS = {"small": 1, "large": 500, "free": 70}
TASKS = {
    name: RL["tasks"]["pole"] | ({"range": [0, top]} if name != "free" else {})
    for name, top in TOPS.items()
}


def test_summaries_agree_with_rliable():
    ours, theirs = np.array(RLIABLE["ours"]), np.array(RLIABLE["theirs"])
    bootstrap = Bootstrap(0.05, 2000)
    # Ends differ by the chance of resampling. A profile's move in steps of one run.
    for name, found, tolerance in (
        ("iqm", bootstrap.interquartile_mean(ours), 0.01),
        ("improvement", bootstrap.probability_of_improvement(ours, theirs), 0.015),
        ("profile", bootstrap.performance_profile(ours), 1.01 / ours.size),
    ):
        value, interval = RLIABLE[name]
        assert found.value == pytest.approx(value)
        assert np.array(found.interval) == pytest.approx(np.array(interval), abs=tolerance)
    assert bootstrap.interquartile_mean(ours[:, :1]).interval is None


def study(root, **keys):
    return Folder(root, **RL | {"seeds": {"count": 20}, "tasks": TASKS} | keys)


def fast_leads(profile):
    lead = {"small": 0.2, "large": 0.4, "free": -0.3}[profile.task]
    return rl_outcome(TOPS[profile.task] * (0.4 + lead * (profile.variant == "fast")))


def test_tasks_are_scaled_by_their_ranges_and_one_without_is_left_out(tmp_path):
    summary, markdown = study(tmp_path).complete(fast_leads).report()
    suite = summary["suite"]
    [found] = suite["comparisons"]
    assert (found["tasks"], suite["unscaled_tasks"]) == (["small", "large"], ["free"])
    assert found["mean_interval"] == pytest.approx([0.0091, 0.4567], abs=5e-5)  # 20 × 0.3
    assert (found["mean_finding"], found["corrected_p_value"]) == ("better", 2 / 2**20)
    assert [arm["iqm"]["value"] for arm in suite["arms"]] == pytest.approx([0.4, 0.7])
    assert suite["probability_of_improvement"][0]["value"] == pytest.approx(2 / 3)
    assert summary["conclusions"][1].startswith("Over 2 tasks (small and large), the mean scaled")
    assert "On free, the mean is not tested" in markdown
    assert "plots/performance_profiles.png" in summary["plots"]


def test_a_task_on_which_lower_is_better_counts_the_other_way(tmp_path, monkeypatch):
    def measures(manifest, task):
        return {"return": Measure(task == "large", manifest.tasks[task].range)}

    monkeypatch.setitem(KINDS, "rl", replace(KINDS["rl"], measures=measures))
    suite = study(tmp_path).complete(fast_leads).report()[0]["suite"]
    assert suite["comparisons"][0]["mean_difference"] == pytest.approx(-0.1)
    assert suite["probability_of_improvement"][0]["value"] == pytest.approx(1 / 3)


def test_an_arm_that_misses_a_task_is_not_summarised_beside_the_others(tmp_path):
    blocks = [
        {"name": "all", "variants": ["base", "fast"]},
        {"name": "some", "tasks": ["small"], "variants": ["slow"]},
    ]
    variants = RL["variants"] | {"slow": {"training": {"lr": 1e-5}}}
    folder = study(tmp_path, variants=variants, blocks=blocks).complete(fast_leads)
    summary, markdown = folder.report()
    assert [arm["variant"] for arm in summary["suite"]["arms"]] == ["base", "fast"]
    assert "no result on one of them: slow." in markdown
    assert [row["Mean of slow"] for row in folder.tables()["tasks"]] == ["0.4", "", ""]


def test_a_failed_seed_or_a_broken_range_on_one_task_reaches_the_suite(tmp_path):
    lost = "full/large/ippo/fast/seed_3"
    folder = study(tmp_path).complete(lambda p: None if p.id == lost else fast_leads(p))
    folder.fail(lost, "Out of memory")
    assert folder.report()[0]["suite"]["comparisons"][0]["finding"] == "failed_seed"
    folder.complete(lambda p: rl_outcome(501) if p.id == lost else None)
    [found] = folder.report()[0]["suite"]["comparisons"]
    assert (found["finding"], found["mean_untested"]) == ("better", "out_of_range")


@pytest.mark.parametrize("third", [{}, {"free": RL["tasks"]["pole"]}])
def test_dropping_a_task_or_its_range_after_results_leaves_no_confirmed_claim(tmp_path, third):
    folder = study(tmp_path, tasks=TASKS | {"free": TASKS["large"]}).complete(fast_leads)
    folder.amend(tasks={name: TASKS[name] for name in ("small", "large")} | third)
    [found] = folder.report()[0]["suite"]["comparisons"]
    assert found["exploratory"] and found["mean_exploratory"]
