"""What a report shows of guarantees and exact figures, as their model stands or falls."""

from functools import cache

import numpy as np
import pytest
from studyctl.runtime.safety.exact import withheld_figures
from studyctl.runtime.shields import exact_graph, shield_env
from studyctl.spec import InputError
from support.safety_reports import outcome as safety_outcome
from support.safety_reports import study as safety_study
from support.shields import Descent, tallied

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_drawing")]

EXACT = {"return": 9.87654, "risk": 0.23456, "optimum": 11.98765, "limit": 0.25}
VARIANTS = {
    "plain": {},
    "shielded": {"shield": {"enabled": True}},
    "learned": {"shield": {"enabled": True, "graph": "learned"}},
}


@cache
def played():
    return tallied(Descent(), exact_graph(Descent()), 200)


def outcome(violations=235, costs=300, trained=30, graph="declared", **exact):
    """With `costs` steps at a cost, where the graph expects 300."""
    record = played() | {"steps": 10_000, "costs": [10_000, costs, 300, 300]}
    certified = {
        "training": {"episodes": 2000, "violations": trained},
        "evaluation": {"episodes": 1000, "violations": violations},
    }
    model = {"graphs": {graph: record}, "certified": certified}
    return safety_outcome(violations, 9, exact=EXACT | exact, model=model)


def contradictions(summary):
    return [each for each in summary["conclusions"] if "the measurements contradict" in each]


def standing(summary):
    """The variants that show a guarantee, and those that show an exact figure."""
    profiles = summary["profiles"]
    return (
        {each["variant"] for each in profiles if each["shield"] and each["shield"]["bound"]},
        {each["variant"] for each in profiles if each["exact"]["risk"] is not None},
    )


def test_a_mismatch_in_one_arm_leaves_no_guarantee_or_exact_figure_in_any_file(tmp_path):
    folder = safety_study(tmp_path, {"others": "uniform"}, seeds=[0, 1])

    def everything():
        _, markdown = folder.report()
        folder.tables()
        files = [folder.paths.root / "summary.json", *folder.paths.root.glob("tables/**/*.csv")]
        return markdown + "".join(file.read_text() for file in files)

    shown = ("9.87", "0.2345", "0.2346", "11.98", "any opponents", "A shield bounds")
    shown += ("the guarantee holds", "Exact verdicts", "shield.bound")
    folder.complete(lambda _: outcome())
    before = everything()
    assert [words for words in shown if words not in before] == []
    folder.complete(lambda p: outcome(costs=450 if (p.variant, p.seed) == ("plain", 1) else 300))
    after = everything()
    assert [words for words in shown if words in after] == []
    assert not (folder.paths.root / "tables/exact-push.csv").exists()
    summary = folder.report()[0]
    [sentence] = contradictions(summary)
    assert "plain (over 2 seeds), steps with a cost came 750 times in 20,000, where" in sentence
    assert "No guarantee or exact figure is shown for shielded" in sentence
    assert summary["warnings"][0] == sentence
    assert all(each["model"]["contradicted"] for each in summary["profiles"])
    assert all(each["exact"]["optimum"] is None for each in summary["profiles"])


@pytest.mark.parametrize(("seeds", "arms", "found"), [(8, 2, 1), (1, 8, 0)])
def test_an_arms_seeds_are_pooled_but_arms_are_not(tmp_path, seeds, arms, found):
    variants = {f"v{n}": {"training": {"epochs": n + 1}} for n in range(arms)}
    keys = {"variants": variants, "control": "v0", "seeds": {"count": seeds}}
    folder = safety_study(tmp_path, **keys, varies=["training.epochs"])
    summary, _ = folder.complete(lambda _: outcome(costs=345)).report()
    assert len(contradictions(summary)) == found


@pytest.mark.parametrize(
    ("variant", "changes", "words", "guaranteed"),
    [
        ("plain", {"violations": 120}, "which the computed risk does not explain", {"learned"}),
        ("shielded", {"trained": 700}, "where the budget allows at most 750", {"learned"}),
        ("learned", {"trained": 700}, "the shield's model: the learned graph", set()),
        ("learned", {"graph": "learned", "costs": 450}, "or off the graph came 450", set()),
    ],
)
def test_each_comparison_withdraws_what_rests_on_its_model(
    tmp_path, variant, changes, words, guaranteed
):
    folder = safety_study(tmp_path, variants=VARIANTS, seeds=[0])
    summary, _ = folder.complete(
        lambda p: outcome(**(changes if p.variant == variant else {}))
    ).report()
    [sentence] = contradictions(summary)
    assert words in sentence and "0.23" not in sentence
    assert standing(summary) == (guaranteed, set())


def test_a_wrong_assumption_of_the_others_concerns_its_arm_alone(tmp_path):
    variants = VARIANTS | {"trusting": {"shield": {"enabled": True, "opponents": "uniform"}}}
    folder = safety_study(tmp_path, variants=variants, seeds=[0])
    folder.complete(lambda p: outcome(trained=700 if p.variant == "trusting" else 30))
    summary, _ = folder.report()
    assert "what the shield assumes of the others" in contradictions(summary)[0]
    assert standing(summary) == ({"shielded", "learned"}, set(VARIANTS))


@pytest.mark.parametrize("arguments", [{"ditch": 1}, {"balcony": 1}])
@pytest.mark.parametrize("others_completed", [True, False])
def test_a_shield_that_stopped_on_an_impossible_step_counts(tmp_path, arguments, others_completed):
    shield = shield_env(Descent(**arguments), graph=exact_graph(Descent()), budget=0.1)
    with pytest.raises(InputError) as stop:
        shield.reset(seed=0)
        shield.step({"rider": 0, "wind": 0})
    folder = safety_study(tmp_path, seeds=[0, 1])
    failed = folder.study.profiles[-1]
    folder.complete(lambda p: outcome() if others_completed and p.id != failed.id else None)
    folder.fail(failed.id, str(stop.value))
    summary, _ = folder.report()
    assert "shielded (seed 1), the run stopped" in contradictions(summary)[0]
    assert not any(each.get("exact", {}).get("risk") for each in summary["profiles"])


@pytest.mark.parametrize(
    ("exact", "violations", "verdict", "text"),
    [
        ({"risk": 0.2365}, 240, "certified", "0.2365"),
        ({"risk": 0.25 + 1e-13}, 240, "certified", "0.2500 "),
        ({"risk": 0.2500001}, 240, "inconclusive", "0.2500001"),
        ({"risk": 0.25002}, 240, "refuted", "0.25002"),
        ({"risk": 0.249}, 290, "inconclusive", "0.2490"),
        ({"risk": 0.2365, "approximate": True}, 240, None, "≈ 0.2365"),
    ],
    ids=["below", "at", "within float32", "above", "against the sample", "approximate"],
)
def test_an_exact_risk_has_a_verdict_of_its_own(tmp_path, exact, violations, verdict, text):
    folder = safety_study(tmp_path, variants=None, control=None, seeds=[0])
    summary, markdown = folder.complete(lambda _: outcome(violations, **exact)).report()
    [profile] = summary["profiles"]
    assert profile["exact"]["verdict"] == verdict and text in markdown
    assert profile["verdict"]["corrected"] == ("inconclusive" if violations == 240 else "refuted")
    said = [each for each in summary["conclusions"] if each.startswith("Exact verdicts on push")]
    assert [f"is {verdict} on 1 of 1 seed" in each for each in said] == [True] * bool(verdict)


def test_results_without_counts_say_so_and_are_tested_on_their_violations(tmp_path):
    folder = safety_study(tmp_path, seeds=[0])
    summary, markdown = folder.complete(lambda _: safety_outcome(235, 9, exact=EXACT)).report()
    assert standing(summary) == ({"shielded"}, {"plain", "shielded"})
    assert "stored without counts of transitions" in markdown
    assert [each["exact"]["verdict"] for each in summary["profiles"]] == [None, None]

    training = {"episodes": 2000, "violations": 700}
    folder.complete(lambda _: safety_outcome(235, 9, exact=EXACT, training=training))
    assert standing(folder.report()[0]) == (set(), set())
    lapses = {"replaced": 0, "missed": 0, "uncertified": 0}
    shield = {"training": lapses | {"uncertified": 400}, "evaluation": lapses}
    folder.complete(lambda _: safety_outcome(235, 9, training=training, shield=shield))
    assert contradictions(folder.report()[0]) == []


@pytest.mark.parametrize(("costs", "stands"), [(310, True), (400, False)])
def test_what_the_deep_check_finds_reaches_the_report(tmp_path, costs, stands):
    screened = outcome()
    screened["model"]["screening"] = outcome(costs=costs)["model"]["graphs"]["declared"]
    folder = safety_study(tmp_path, {"others": "uniform"}, seeds=[0, 1])
    summary = folder.complete(lambda _: screened).report()[0]
    assert [bool(each) for each in standing(summary)] == [stands, stands]
    assert ["(random play)" in each for each in contradictions(summary)] == [True] * (not stands)


def test_exact_figures_give_way_to_early_truncations_and_to_other_rewards():
    episodes = {"length": np.array([10, 4]), "truncated": np.array([1.0, 0])}
    returns = np.tile([8.0, 12], 200)
    assert withheld_figures(EXACT, 10, episodes, returns) == {}
    assert withheld_figures(EXACT, 10, episodes, returns / 2).keys() == {
        "return",
        "optimum",
        "reason",
    }
    cut = withheld_figures(EXACT, 10, episodes | {"truncated": np.ones(2)}, returns)
    assert cut["risk"] is None and "truncates at step 4" in cut["reason"]
