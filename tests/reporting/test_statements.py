"""The statements on wins and on the mean, from a study's folder to its sentences and its plan."""

import json
from dataclasses import replace

import pytest
from scipy.stats import binomtest
from studyctl.cli import main
from studyctl.spec.planning.betting import betting_interval
from studyctl.spec.planning.plan import notes, plan_record
from studyctl.spec.records import write_study
from studyctl.spec.records.amendments import History
from support.reports import RL, Folder, rl_outcome

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_drawing")]
THREE = RL["variants"] | {"slow": {"training": {"lr": 1e-5}}}


def pole(**keys):
    return {"pole": RL["tasks"]["pole"] | keys}


def study(root, seeds=20, **keys):
    return Folder(root, **RL | {"seeds": {"count": seeds}, "tasks": pole(range=[0, 1])} | keys)


def scoring(**by_variant):
    """Outcomes from a value for each variant, or from a list of them by seed."""

    def result(profile):
        scores = by_variant[profile.variant]
        score = scores[profile.seed] if isinstance(scores, list) else scores
        return None if score is None else rl_outcome(score)

    return result


def first(folder):
    summary, _ = folder.report()
    return summary["comparisons"][0], " ".join(summary["conclusions"])


def sequential(folder):
    contrasts = tuple(replace(each, sequential=True) for each in folder.study.contrasts)
    folder.study = replace(folder.study, contrasts=contrasts)
    write_study(folder.paths, folder.study, History())
    return folder


def test_an_arm_that_collapses_wins_on_most_seeds_and_is_not_called_better(tmp_path):
    found, text = first(study(tmp_path).complete(scoring(base=0.9, fast=[0.95] * 18 + [0.02] * 2)))
    oracle = binomtest(18, 20)
    assert (found["wins"], found["finding"]) == ([18, 2, 0], "better")
    assert found["p_value"] == pytest.approx(oracle.pvalue)
    assert found["win_interval"] == pytest.approx(oracle.proportion_ci())
    assert (found["mean_finding"], found["mean_difference"]) == ("undecided", pytest.approx(-0.043))
    assert "the mean is undecided). The worst seed gives 0.02 for fast and 0.9 for base." in text
    assert "better" not in text


def test_the_mean_has_its_own_interval_and_sentence(tmp_path):
    found, text = first(study(tmp_path).complete(scoring(base=0.7, fast=0.4)))
    assert found["mean_interval"] == pytest.approx([-0.4567, -0.0091], abs=5e-5)
    assert (found["mean_finding"], found["winner"]["variant"]) == ("worse", "base")
    assert "the mean return of base is higher than that of fast: the difference is +0.3" in text


def test_means_are_the_same_only_within_a_declared_margin(tmp_path):
    found, text = first(study(tmp_path, 60).complete(scoring(base=0.5, fast=0.5)))
    assert (found["mean_finding"], found["wins"], found["p_value"]) == ("undecided", [0, 0, 60], 1)
    assert "does not show that the arms are equal" in text
    found, text = first(study(tmp_path, 60, families={"margin": 0.1}))
    assert found["mean_finding"] == "equivalent"
    assert "is the same as that of base within ±0.1" in text and "No difference" not in text


def test_a_win_among_few_untied_seeds_says_so(tmp_path):
    _, text = first(study(tmp_path).complete(scoring(base=0.5, fast=[0.6] * 6 + [0.5] * 14)))
    assert "ties aside: its return is higher on 6 of 20 seeds, with 14 tied" in text


def test_a_value_outside_the_range_in_any_arm_leaves_only_the_wins(tmp_path):
    folder = study(tmp_path, variants=THREE)
    found, text = first(folder.complete(scoring(base=0, fast=1, slow=[0.5] * 19 + [1.2])))
    assert (found["finding"], found["mean_finding"]) == ("better", "undecided")
    assert (found["mean_interval"], found["mean_untested"]) == (None, "out_of_range")
    assert "[0, 1] does not hold: the return of pole/ippo/slow seed 19 is 1.2." in text


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"tasks": pole(range=[0, 0.9])}, "the range from [0.0, 1.0] to [0.0, 0.9] on pole"),
        ({"families": {"margin": 0.1}}, "families.margin from null to 0.1"),
        ({"seeds": list(range(1, 20))}, "Removed 2 profiles"),
    ],
)
def test_rules_changed_after_results_keep_the_results_but_not_the_mean(tmp_path, change, phrase):
    folder = study(tmp_path).complete(scoring(base=0.1, fast=0.9))
    folder.amend(**change)
    summary, _ = folder.report()
    assert summary["complete"] and phrase in summary["amendments"][0]
    [found] = summary["comparisons"]
    assert found["mean_exploratory"] and found["exploratory"] == ("seeds" in change)
    assert "fast appears higher" in summary["conclusions"][1]


def test_appended_seeds_leave_the_mean_confirmed_but_not_the_sign_test(tmp_path):
    folder = study(tmp_path, 5).complete(scoring(base=0.1, fast=0.9))
    folder.amend(seeds={"count": 20})
    found, text = first(folder.complete(scoring(base=0.1, fast=0.9)))
    assert (found["exploratory"], found["mean_exploratory"]) == (True, False)
    assert "fast is higher than" in text and "fast appears to win" in text


def test_a_sequential_comparison_keeps_the_statement_that_settled_it(tmp_path):
    folder = sequential(study(tmp_path, 60))
    found, _ = first(folder.complete(scoring(base=0.5, fast=[0.8] * 20 + [0] * 40)))
    assert (found["settled_at"], found["mean_finding"], found["wins"]) == (20, "better", [20, 0, 0])
    assert found["win_interval"] == pytest.approx(betting_interval([1] * 20, 0, 1, 0.05))
    assert found["p_value"] > binomtest(20, 20).pvalue and found["worst"]["arm"] == 0


@pytest.mark.parametrize(("lost", "finding"), [(3, "failed_seed"), (15, "better")])
def test_a_sequential_comparison_skips_no_failed_seed(tmp_path, lost, finding):
    folder = sequential(study(tmp_path, tasks=pole()))
    folder.complete(scoring(base=0, fast=[None if seed == lost else 9 for seed in range(20)]))
    folder.fail(f"full/pole/ippo/fast/seed_{lost}", "Out of memory")
    assert first(folder)[0]["finding"] == finding


def test_a_sequential_comparison_is_amended_by_another_order_but_not_by_more_seeds(tmp_path):
    old = sequential(study(tmp_path, tasks=pole())).study
    for seeds, exploratory in (({"count": 30}, False), (list(range(19, -1, -1)), True)):
        new = sequential(Folder(tmp_path, **RL, seeds=seeds)).study
        history = History().amending(old, new, after_results=True)
        assert history.amendments and history.is_exploratory(new.contrasts[0]) == exploratory


@pytest.mark.parametrize(
    ("correction", "short", "shown"),
    [("bonferroni", 6, False), ("holm", 6, True), ("holm", 3, False)],
)
def test_plan_and_report_agree_on_each_comparison_of_two_blocks(tmp_path, correction, short, shown):
    blocks = [
        {"name": "tune", "seeds": {"start": 100, "count": short}},
        {"name": "confirm", "variants": ["base", "fast"], "seeds": {"count": 6}},
    ]
    keys = {"variants": THREE, "blocks": blocks, "families": {"correction": correction}}
    folder = Folder(tmp_path, **RL | keys | {"seeds": None, "tasks": pole(range=[0, 1])})
    summary, _ = folder.complete(scoring(base=0, fast=1, slow=1)).report()
    planned, found = plan_record(folder.study)["comparisons"], summary["comparisons"]
    assert [each["can_show_wins"] for each in planned] == [True, shown]
    assert [each["finding"] for each in found] == ["better", "better" if shown else "too_few_seeds"]
    assert [each["can_show_mean"] for each in planned] == [True, False]
    assert [each["mean_finding"] for each in found] == ["better", "undecided"]
    *few, pooled = notes(folder.study)
    assert ["slow against" in note and "fast" not in note for note in few] == [True] * (not shown)
    assert "tune and confirm, are pooled for fast against base" in pooled
    assert pooled in summary["conclusions"]


@pytest.mark.parametrize("seeds", [3, 4])
def test_plan_and_report_agree_under_a_wide_margin(tmp_path, seeds):
    folder = study(tmp_path, seeds, families={"margin": 0.75}).complete(scoring(base=1, fast=1))
    possible = plan_record(folder.study)["comparisons"][0]["can_show_mean"]
    assert possible == (first(folder)[0]["mean_finding"] == "equivalent") == (seeds == 4)


@pytest.fixture
def plan(capsys):
    def call(folder, *options, status=0):
        with pytest.raises(SystemExit) as ending:
            main(["plan", str(folder.manifest), *map(str, options)])
        printed = capsys.readouterr()
        assert ending.value.code == status, printed.err
        if "--json" in options:
            return json.loads(printed.out)["power"]["comparisons"][0]
        return printed.out + printed.err

    return call


def test_the_power_of_six_seeds_is_the_chance_of_six_wins(tmp_path, plan):
    folder = study(tmp_path, 6, tasks=pole())
    found = plan(folder, "--effect", -50, "--sd", 100, "--json")
    assert (found["wins"]["chance"], found["mean"]) == (pytest.approx(0.691462**6, rel=1e-5), None)
    assert " 11% " in plan(folder, "--effect", 50, "--sd", 100)


@pytest.mark.parametrize(("statement", "effect"), [("wins", 0.1), ("mean", 0.1), ("equivalent", 0)])
def test_the_seeds_for_80_percent_are_the_fewest_that_reach_it(tmp_path, plan, statement, effect):
    def power(seeds):
        folder = study(tmp_path, seeds, families={"margin": 0.05})
        return plan(folder, "--effect", effect, "--sd", 0.1414, "--json")[statement]

    seeds = power(10)["seeds_for_80"]
    assert power(seeds - 1)["chance"] < 0.8 <= power(seeds)["chance"]
    if statement == "mean":
        assert power(50)["chance"] == pytest.approx(0.22, abs=0.03)


def test_power_like_an_earlier_study_keeps_its_ties(tmp_path, plan):
    folder = study(tmp_path).complete(scoring(base=0, fast=[1, 0] * 10))
    found = plan(folder, "--like", folder.paths.root, "--json")
    six_untied = binomtest(6, 20, alternative="greater").pvalue
    assert found["resampled"] and found["wins"]["chance"] == pytest.approx(six_untied)
    folder._load({"tasks": {"other": RL["tasks"]["pole"]}})
    assert "in return on other" in plan(folder, "--like", folder.paths.root, status=2)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ("--effect 1", "go together"),
        ("--effect nan --sd 1", "finite"),
        ("--effect 0.1 --sd -1", "not negative"),
        ("--effect 50 --sd 10", "metric's own units"),
        ("--like . --sd 1", "either"),
        ("--like nowhere", "no study folder"),
    ],
)
def test_bad_options_for_power_are_refused(tmp_path, plan, options, phrase):
    assert phrase in plan(study(tmp_path), *options.split(), status=2)
