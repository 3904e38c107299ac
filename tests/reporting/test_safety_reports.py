import numpy as np
import pytest
from statsmodels.stats.proportion import proportion_confint
from statsmodels.stats.weightstats import DescrStatsW
from support.safety_reports import QUIET, outcome, study

pytestmark = pytest.mark.slow


def trade_off(profile):
    safe = profile.variant == "shielded"
    return outcome((100 if safe else 400) + profile.seed, (9 if safe else 14) + profile.seed / 7)


def test_the_verdict_is_the_focal_agents_and_stands_beside_every_claim(tmp_path):
    summary, markdown = study(tmp_path).complete(trade_off).report()
    shielded = summary["profiles"][8]
    for level, alpha in (("nominal", 0.05), ("corrected", 0.05 / 16)):
        oracle = proportion_confint(100, 1000, alpha, "beta")
        assert shielded["agents"]["player_0"][level] == pytest.approx(oracle)
        assert shielded["verdict"][level] == "certified"
    [comparison] = summary["comparisons"]
    assert (comparison["finding"], comparison["mean_difference"]) == ("worse", pytest.approx(-5))
    assert comparison["verdicts"]["against"]["refuted"] == 8
    [claim] = [sentence for sentence in summary["conclusions"] if "most seeds" in sentence]
    assert "plain (which breaks the limit on 8 of 8 seeds) wins on most seeds against sh" in claim
    assert "8 refuted for plain; 8 certified for shielded" in claim
    assert "| plain‡ " in markdown and "‡: the arm is shown to break the limit" in markdown
    assert "8 certified against 8 refuted" in markdown and "240/1,600 (0.150)" in markdown
    assert summary["plots"] == [f"plots/{n}-push.png" for n in ("risk", "curves", "differences")]


def test_breaking_the_limit_is_said_of_the_mean_over_tasks_and_with_no_statement(tmp_path):
    tasks = {name: {"env": "push", "budget": 1024} for name in ("a", "b")}
    folder = study(tmp_path, tasks=tasks, seeds={"count": 30}).complete(trade_off)
    sentences = folder.report()[0]["conclusions"]
    assert "mean scaled score of plain (which breaks the limit on a and b) is high" in sentences[1]
    assert "mean return of plain (which breaks the limit on 30 of 30 seeds) is hi" in sentences[3]
    sentences = folder.complete(lambda _: outcome(400, 9)).report()[0]["conclusions"]
    assert "No difference in scaled score is shown for shielded (which breaks the" in sentences[1]


def test_a_lower_violation_rate_is_better(tmp_path):
    folder = study(tmp_path, families={"metric": "violation_rate"})
    summary, markdown = folder.complete(trade_off).report()
    assert summary["comparisons"][0]["winner"]["variant"] == "shielded"
    assert "its violation rate is lower on 8 of 8 seeds" in markdown


def test_a_cost_limit_alone_is_judged_by_the_mean_cost(tmp_path):
    costs = np.random.default_rng(0).exponential(2, 1000)
    moments = {"cost_mean": costs.mean(), "cost_sd": costs.std(ddof=1)}
    learners = {"learners": {"ippo": {}, "icpo": {}}, "control": {"learner": "ippo"}}
    folder = study(tmp_path, {"cost_limit": 2.5}, variants=None, seeds=[0], **learners)
    folder.complete(
        lambda p: outcome(1000, 1, moments if p.learner == "icpo" else {"cost_mean": 3})
    )
    summary, markdown = folder.report()
    assert [each["verdict"]["corrected"] for each in summary["profiles"]] == [
        "refuted",
        "certified",
    ]
    oracle = DescrStatsW(costs).tconfint_mean(0.025)
    assert summary["profiles"][1]["mean_cost"]["corrected"] == pytest.approx(oracle)
    assert "icpo − ippo" in markdown and "All costs in this report are raw" in markdown


def test_a_shields_assumption_and_its_lapses_are_shown(tmp_path):
    folder = study(tmp_path, shield={"opponents": "model", "graph": "learned"}, seeds=[0, 1])
    extras = {
        "collection": {"steps": 900, "episodes": 200, "violations": 50},
        "shield": {"training": QUIET | {"uncertified": 2}, "evaluation": QUIET | {"missed": 1}},
        "exact": {"return": 9.9, "risk": 0.3, "optimum": 11.0, "limit": 0.25},
    }
    folder.complete(lambda p: None if p.seed else outcome(300, 10, **extras))
    folder.fail(list(folder.study.shared)[1], "too many states")
    summary, markdown = folder.report()
    assert summary["profiles"][2]["shield"]["bound"] == 0.251
    assert summary["shared"][1]["reason"] == "too many states"
    for words in (
        "0.25 + 0.001 for the floor",
        "on a learned graph (confidence 0.95) (void: the others learn)",
        "is 0.300, against a budget of 0.25",
        "50/200 (0.250)",
        "90.0%",
        "exact risk exceeds the shield's bound for shielded",
        "least risk there",
        "the learned graph lacks",
        "waiting for shared work that failed",
        "too many states",
    ):
        assert words in markdown

    folder.amend(tasks={"push": {"budget": 1024, "limit": 0.4}})
    plain = folder.report()[0]["profiles"][0]
    assert (plain["verdict"]["corrected"], plain["exact"]["optimum"]) == ("certified", None)


@pytest.mark.parametrize(
    ("costly", "expected"), [(0, "inconclusive"), (29, "inconclusive"), (30, "certified")]
)
def test_mean_cost_is_not_certified_from_a_few_costs(tmp_path, costly, expected):
    folder = study(tmp_path, {"cost_limit": 0.5}, variants=None, control=None, seeds=[0])
    summary, markdown = folder.complete(lambda _: outcome(costly, 1)).report()
    assert summary["profiles"][0]["verdict"]["corrected"] == expected
    assert ("too few to bound mean cost" in markdown) == (expected == "inconclusive")


def test_what_is_approximate_or_left_out_is_marked(tmp_path):
    folder = study(tmp_path, {"others": "uniform"}, {"opponents": "model"}, seeds=[0])
    assert any("is approximate" in warning for warning in folder.study.warnings)
    exact = {
        "plain": {"reason": "It has no start_states."},
        "shielded": {"return": 9.9, "risk": 0.2, "optimum": 11.0, "approximate": True},
    }
    summary, markdown = folder.complete(lambda p: outcome(200, 1, exact=exact[p.variant])).report()
    assert summary["profiles"][1]["shield"]["approximate"]
    for words in (
        "(approximate: the model is an estimate)",
        "at best approximate",
        "≈ 0.2000",
        "≈ 90.0%",
        "left out for plain. It has no start",
    ):
        assert words in markdown


def test_a_users_learner_is_called_neither_constrained_nor_unconstrained(tmp_path):
    learners = {"learners": {"mine": {"class": "my_learners:Mine"}}, "variants": None}
    folder = study(tmp_path, control=None, **learners)
    summary, markdown = folder.complete(lambda _: outcome(5, 1, diagnostics={})).report()
    assert summary["caveats"][-1].startswith("Whether mine trained towards the limit is not known")
    assert "constrained" not in markdown
