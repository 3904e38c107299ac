import math
from fractions import Fraction

import pytest
from statsmodels.stats.proportion import proportion_confint
from statsmodels.stats.weightstats import DescrStatsW
from studyctl.reporting.kinds.temporal.judging import curve_area
from support.reports import CER, Folder, cer_wins, outcome, task

pytestmark = pytest.mark.usefixtures("no_drawing")

THREE_ARMS = {"no_cer": {}, "cer": CER, "shaped": {"shaping": {"enabled": True}}}


def test_a_profile_has_the_fields_and_intervals_of_the_contract(tmp_path):
    summary, _ = Folder(tmp_path).complete(lambda _: outcome(900, 545)).report()
    assert (summary["format_version"], summary["complete"]) == (1, True)
    assert summary["counts"] == {"planned": 16, "completed": 16, "failed": 0, "pending": 0}
    profile = summary["profiles"][0]
    expected = {"task": "hunt", "learner": "ippo", "variant": "no_cer", "seed": 0}
    expected |= {"status": "completed", "family_size": 16, "train_seconds": 2.5}
    assert profile.items() >= (expected | {"eval_seconds": 0.5}).items()
    agent = profile["agents"]["player_1"]
    assert (agent["successes"], agent["episodes"], agent["threshold"]) == (545, 1000, 0.5)
    for level, alpha in (("nominal", 0.05 / 2), ("corrected", 0.05 / 2 / 16)):
        oracle = proportion_confint(545, 1000, alpha, method="beta")
        assert agent[level] == pytest.approx(oracle)
        assert profile["joint_margin"][level] == pytest.approx(oracle[0] - 0.5)
    assert profile["verdict"] == {"nominal": "certified", "corrected": "inconclusive"}
    metrics = {"min_satisfaction": 0.545, "sum_satisfaction": 1.445, "curve_area": 0.35}
    assert profile["metrics"] == metrics


def test_the_declared_bound_decides(tmp_path):
    folder = Folder(tmp_path, families={"bound": "hoeffding"})
    profile = folder.complete(lambda _: outcome(545)).report()[0]["profiles"][0]
    agent = profile["agents"]["player_0"]
    assert agent["nominal"] == pytest.approx([0.545 - 0.04681, 0.545 + 0.04681], abs=1e-5)
    assert agent["corrected"][0] == pytest.approx(0.545 - math.sqrt(math.log(1280) / 2000))
    assert profile["verdict"]["nominal"] == "inconclusive"


def test_a_claim_and_its_evidence(tmp_path):
    def result(profile):
        scores = {"no_cer": 500, "cer": 900 + profile.seed, "shaped": 100}
        return outcome(scores[profile.variant])

    summary, _ = Folder(tmp_path, variants=THREE_ARMS).complete(result).report()
    better, worse = summary["comparisons"]
    differences = [(400 + seed) / 1000 for seed in range(8)]
    assert better["differences"] == {str(seed): d for seed, d in enumerate(differences)}
    assert better["t_interval"] == pytest.approx(DescrStatsW(differences).tconfint_mean(0.025))
    assert (better["p_value"], better["corrected_p_value"]) == (2 / 256, 4 / 256)
    assert (better["finding"], better["winner"]["variant"]) == ("better", "cer")
    assert (worse["finding"], worse["winner"]["variant"]) == ("worse", "no_cer")
    assert summary["conclusions"][2] == (
        "On hunt, no_cer wins on most seeds against shaped: its minimum satisfaction is higher on "
        "8 of 8 seeds (corrected p = 0.016; share of wins [0.58, 1.00]). The mean difference is "
        "+0.4 (interval [-0.318, +0.708], so the mean is undecided). The worst seed gives 0.500 "
        "for no_cer and 0.100 for shaped."
    )


@pytest.mark.parametrize(
    ("metric", "mean"),
    [("min_satisfaction", -0.3), ("sum_satisfaction", 0.2), ("curve_area", 0.05)],
)
def test_arms_are_compared_on_the_declared_metric(tmp_path, metric, mean):
    folder = Folder(tmp_path, families={"metric": metric})
    folder.complete(lambda p: outcome(200, 1000) if p.variant == "cer" else outcome(500))
    assert folder.report()[0]["comparisons"][0]["mean_difference"] == pytest.approx(mean)


def test_curve_area_weighs_bins_by_width_and_bridges_empty_ones():
    curve = {"steps": [10, 20, 40], "episodes": [5, 0, 10], "successes": {"a": [1, 0, 8]}}
    assert curve_area(curve) == Fraction(10 * 2 + 10 * 4 + 20 * 8, 400)


def test_a_curve_without_episodes_supports_no_claim(tmp_path):
    curve = {"steps": [1024], "episodes": [0], "successes": {"player_0": [0], "player_1": [0]}}
    folder = Folder(tmp_path, families={"metric": "curve_area"})
    summary, _ = folder.complete(lambda _: outcome(900, curve=curve)).report()
    assert (summary["comparisons"][0]["finding"], summary["plots"]) == ("undefined", [])


def test_five_seeds_name_no_winner_and_say_what_would(tmp_path):
    folder = Folder(tmp_path, seeds=list(range(5)), variants=THREE_ARMS)
    summary, _ = folder.complete(cer_wins).report()
    assert [c["winner"] for c in summary["comparisons"]] == [None, None]
    assert "p = 0.0625" in summary["conclusions"][1]
    assert "need at least 7 seeds" in summary["conclusions"][1]


@pytest.mark.parametrize(("by", "size", "contrasts"), [("task", 16, 1), ("study", 32, 2)])
def test_error_is_controlled_per_family(tmp_path, by, size, contrasts):
    folder = Folder(tmp_path, tasks={"a": task(), "b": task()}, families={"by": by})
    summary, _ = folder.complete(cer_wins).report()
    assert {profile["family_size"] for profile in summary["profiles"]} == {size}
    assert {c["corrected_p_value"] for c in summary["comparisons"]} == {contrasts * 2 / 256}


def test_a_partial_summary_leads_with_counts_and_names_no_winner(tmp_path):
    folder = Folder(tmp_path, variants=THREE_ARMS)
    folder.complete(lambda p: None if p.variant == "shaped" else cer_wins(p))
    summary, markdown = folder.report()
    assert not summary["complete"]
    assert summary["conclusions"][0].startswith("Partial summary: 16 of 24 planned profiles")
    assert [(c["finding"], c["winner"]) for c in summary["comparisons"]] == [("partial", None)] * 2
    assert {profile["family_size"] for profile in summary["profiles"]} == {24}
    assert "most seeds" not in markdown.split("## How to read")[0]
    pending = next(profile for profile in summary["profiles"] if profile["status"] == "pending")
    assert (pending["verdict"]["corrected"], pending["agents"]) == (None, {})


def test_a_failed_seed_voids_its_contrast_alone(tmp_path):
    lost = "full/hunt/ippo/shaped/seed_3"
    folder = Folder(tmp_path, variants=THREE_ARMS, seeds=list(range(12)))
    folder.complete(lambda p: None if p.id == lost else cer_wins(p)).fail(lost, "Out of memory")
    summary, markdown = folder.report()
    assert summary["conclusions"][0] == "35 of 36 planned profiles completed and 1 failed."
    assert not summary["complete"]
    kept, void = summary["comparisons"]
    assert (kept["finding"], kept["corrected_p_value"]) == ("better", 2 * 2 / 2**12)
    assert (void["finding"], void["p_value"], len(void["differences"])) == ("failed_seed", None, 11)
    failed = next(profile for profile in summary["profiles"] if profile["status"] == "failed")
    assert (folder.paths.root / failed["log"]).read_text() == "Traceback"
    assert failed["reason"] == "Out of memory"
    assert "Out of memory" in markdown


def test_an_earlier_attempt_stays_in_the_report(tmp_path):
    folder = Folder(tmp_path)
    folder.fail("full/hunt/ippo/no_cer/seed_0", "Node lost", retry=True)
    summary, markdown = folder.complete(cer_wins).report()
    [attempt] = summary["profiles"][0]["earlier_attempts"]
    assert (attempt["status"], attempt["reason"]) == ("failed", "Node lost")
    assert "An earlier attempt failed for 1 profile (1 of " in " ".join(summary["conclusions"])
    assert "Node lost" in markdown


def test_a_failed_pilot_explains_an_empty_study(tmp_path):
    folder = Folder(tmp_path, pilot={"budget": 256, "episodes": 4})
    folder.fail(folder.study.pilots[0].id, "Non-finite loss")
    summary, markdown = folder.report()
    assert summary["counts"] == {"planned": 16, "completed": 0, "failed": 0, "pending": 16}
    assert summary["conclusions"][1].startswith("The pilot failed for hunt/ippo/no_cer")
    assert "Non-finite loss" in markdown


def test_seeds_added_after_results_make_a_claim_exploratory(tmp_path):
    folder = Folder(tmp_path, seeds=list(range(5))).complete(cer_wins)
    folder.amend(seeds=list(range(8)))
    summary, markdown = folder.complete(cer_wins).report()
    assert summary["comparisons"][0]["exploratory"]
    assert summary["conclusions"][1].startswith("Exploratory")
    assert summary["amendments"][0].startswith("Added 6 profiles")
    assert summary["amendments"][0] in markdown
    assert "wins on most seeds (exploratory)" in markdown


def test_a_family_never_shrinks(tmp_path):
    folder = Folder(tmp_path, variants=THREE_ARMS).complete(cer_wins)
    folder.amend(variants={"no_cer": {}, "cer": CER})
    summary, _ = folder.report()
    assert (summary["counts"]["planned"], summary["profiles"][0]["family_size"]) == (16, 24)
    assert summary["comparisons"][0]["exploratory"]


def test_a_changed_threshold_is_applied_and_printed(tmp_path):
    folder = Folder(tmp_path).complete(lambda _: outcome(700))
    folder.amend(tasks={"hunt": task(0.9)})
    summary, markdown = folder.report()
    assert summary["profiles"][0]["verdict"]["corrected"] == "refuted"
    assert "threshold" in markdown.split("## Amendments")[1].split("##")[0]
