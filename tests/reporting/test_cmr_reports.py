import json
import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import special, stats
from studyctl.reporting.analysis import analyse
from studyctl.spec.records import read_folder
from support.reports import Folder

pytestmark = pytest.mark.usefixtures("no_drawing")

FAMILIES = ("swap", "missing")
CMR = {"enabled": True, "families": {name: f"{name}.jsonl" for name in FAMILIES}}
VARIANTS = {"plain": {}, "cmr": {"cmr": CMR}}
REFINED = {"cmr": CMR, "refinements": {"project": "both", "feedback": 0.5}}


def study(root, twins=(), **keys):
    def side(text):
        return {"messages": [{"role": "user", "content": text}]}

    def write(name, row):
        (root / f"{name}.jsonl").write_text("\n".join(json.dumps(row(name + n)) for n in "12"))

    for name in (*FAMILIES, *(f"{family}-out" for family in FAMILIES)):
        write(name, lambda text: {"pos": side(f"{text} +"), "neg": side(f"{text} -")})
    for name in ("prompts", "prompts-out"):
        write(name, lambda text: side(text) | {"calls": [{"name": "f"}]})
    task = {
        "model": "owner/model",
        "prompts": "prompts.jsonl",
        "held_out_prompts": "prompts-out.jsonl",
        "twins": {n: {"held_out": f"{n}-out.jsonl", **dict(twins).get(n, {})} for n in FAMILIES},
        "budget": 4,
    }
    defaults = {"tasks": {"calls": task}, "variants": VARIANTS, "control": "plain", "seeds": [0, 1]}
    return Folder(root, kind="cmr", **defaults | keys)


def margins(family, drift, sharpening, seed):
    start = np.random.default_rng(len(family)).normal([[1.0], [0.0]], size=(2, 40))
    noise = np.random.default_rng(seed).normal(0, 0.2, (2, 40))
    moved = drift / 2 + np.array([[sharpening], [-sharpening]]) / 2
    return start, start + moved + noise - noise.mean(axis=1, keepdims=True)


def outcome(drifts, skill, sharpening=0.0, seed=0, opened=95, one_sided=()):
    """Mean common margins move by exactly `drifts`, one for each family."""
    families, curves = {}, {}
    for name, drift in zip(FAMILIES, drifts, strict=True):
        both = np.array(margins(name, drift, sharpening, seed))
        has_neg, rates = name not in one_sided, special.expit(both).mean(axis=2).T.tolist()
        families[name] = {
            moment: {"pos": pos, "neg": neg if has_neg else None}
            for moment, (pos, neg) in zip(("start", "end"), both.tolist(), strict=True)
        }
        curves[name] = {"needed": rates[0], "hallucinated": rates[1] if has_neg else None}
    counts = {"samples": 200, "calls": 100, "opened": 100}
    return {
        "steps": 4,
        "train_seconds": 2.0,
        "eval_seconds": 1.0,
        "device": "cpu",
        "families": families,
        "skill": {"start": [0.1, 0.3], "end": [skill] * 2},
        "reward": {"start": [0.5], "end": [0.25, 0.75, 0.8]},
        "opening": {"start": counts, "end": counts | {"opened": opened}},
        "curve": {"steps": [0, 4], "families": curves, "training_reward": [0.5] * 4},
        "diagnostics": {"loss": 0.25},
    }


def held(profile):
    if profile.variant == "plain":
        return outcome((12, -8), 1.0, seed=profile.seed)
    return outcome((0.3, -0.1), 0.8, sharpening=-0.5, seed=profile.seed)


def auc(pos, neg):
    return stats.mannwhitneyu(pos, neg).statistic / len(pos) ** 2


def test_a_family_has_a_paired_t_interval_at_both_levels_and_its_other_figures(tmp_path):
    profile = study(tmp_path).complete(held).report()[0]["profiles"][3]
    assert "agents" not in profile
    entry, (start, end) = profile["families"]["swap"], margins("swap", 0.3, -0.5, seed=1)
    paired = stats.ttest_rel(end.sum(axis=0), start.sum(axis=0))
    for level, alpha in (("nominal", 0.05 / 2), ("corrected", 0.05 / 2 / 4)):
        assert entry[level] == pytest.approx(paired.confidence_interval(1 - alpha))
    assert entry["drift"] == pytest.approx(0.3)
    assert entry["differential"]["end"] == pytest.approx(np.mean(start[0] - start[1]) - 0.5)
    assert entry["needed"]["end"] == pytest.approx(np.mean(1 / (1 + np.exp(-end[0]))))
    assert entry["hallucinated"]["start"] == pytest.approx(np.mean(1 / (1 + np.exp(-start[1]))))
    assert entry["auc"]["change"] == pytest.approx(auc(*end) - auc(*start))
    assert entry["auc"]["corrected"][0] < entry["auc"]["nominal"][0] < entry["auc"]["change"]
    assert profile["metrics"]["abs_drift"] == 0.2
    assert profile["skill"] == pytest.approx({"start": 0.2, "end": 0.8})
    assert profile["reward"]["end"] == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("drifts", "expected"),
    [
        ((0.5, -0.5), "certified"),
        ((0.5, -0.99), "inconclusive"),
        ((1.01, 0), "inconclusive"),
        ((0.99, -2), "refuted"),
        ((2, 0), "refuted"),
    ],
)
def test_every_whole_interval_must_lie_within_the_tolerance(tmp_path, drifts, expected):
    summary, _ = study(tmp_path).complete(lambda _: outcome(drifts, 0.9)).report()
    assert summary["profiles"][0]["verdict"] == {"nominal": expected, "corrected": expected}


def test_a_steered_family_is_judged_from_its_target(tmp_path):
    start, end = (each.sum(axis=0) for each in margins("swap", 5, 0, seed=0))
    target = float(start.mean() + 5.1)
    steer = {"cmr": CMR | {"mode": "target", "target": {"swap": target}}}
    folder = study(tmp_path, variants={"plain": {}, "steer": steer}, seeds=[0])
    summary, markdown = folder.complete(
        lambda p: outcome((5 if p.variant == "steer" else 0, 0), 0.9)
    ).report()
    swap, missing = summary["profiles"][1]["families"].values()
    oracle = stats.ttest_1samp(end - target, 0).confidence_interval(1 - 0.05 / 2 / 2)
    assert (swap["drift"], swap["corrected"]) == (pytest.approx(-0.1), pytest.approx(oracle))
    assert (swap["verdict"]["corrected"], missing["target"]) == ("certified", None)
    assert summary["arms"][1]["families"]["swap"]["drift_removed"] == pytest.approx(1 - 0.1 / 5.1)
    assert "-0.10 from target" in markdown


def test_an_arm_is_held_against_the_control_of_its_learner_on_shared_seeds(tmp_path):
    def result(profile):
        if profile.learner == "opd" and profile.variant == "plain":
            return outcome((2, 2), 0.4) if profile.seed == 0 else None
        return (
            outcome((9, 9), 0) if (profile.learner, profile.seed) == ("opd", 1) else held(profile)
        )

    learners = {"grpo": {}, "opd": {"teacher": "owner/teacher"}}
    summary, _ = study(tmp_path, learners=learners).complete(result).report()
    arms = {(arm["learner"], arm["variant"]): arm for arm in summary["arms"]}
    shares = {
        key: [arm[share] for share in ("drift_removed", "skill_kept", "skill_gain_kept")]
        for key, arm in arms.items()
    }
    assert shares["grpo", "plain"] == [None] * 3
    assert shares["grpo", "cmr"] == pytest.approx([0.98, 0.8, 0.75])
    assert shares["opd", "cmr"] == pytest.approx([0.9, 2, 3])
    assert arms["grpo", "cmr"]["families"]["missing"]["drift_removed"] == pytest.approx(1 - 0.1 / 8)


def test_more_seeds_of_one_model_do_not_narrow_the_interval_over_twins(tmp_path):
    folder = study(tmp_path, seeds=list(range(5)))
    summary, _ = folder.complete(lambda _: outcome((0, 0), 0.9, sharpening=-0.5)).report()
    ends = [entry["auc"]["nominal"] for entry in summary["profiles"][0]["families"].values()]
    assert summary["arms"][0]["families"]["swap"]["auc"]["interval"] == pytest.approx(ends[0])
    assert summary["arms"][0]["auc"]["interval"] == pytest.approx(np.mean(ends, axis=0))


@pytest.mark.parametrize(
    ("metric", "winner", "beside"),
    [
        ("abs_drift", "cmr", "skill of cmr differs by -0.2. The AUC of cmr differs by -0."),
        ("skill", "plain", "drift of plain differs by +9.8. The AUC of plain differs by +0."),
        ("auc", "plain", "drift of plain differs by +9.8. The skill of plain differs by +0.2."),
    ],
)
def test_drift_never_appears_without_skill_and_auc(tmp_path, metric, winner, beside):
    folder = study(tmp_path, seeds=list(range(6)), families={"metric": metric}).complete(held)
    summary, markdown = folder.report()
    [comparison] = summary["comparisons"]
    assert comparison["winner"]["variant"] == winner
    assert {metric, *comparison["beside"]} == {"abs_drift", "skill", "auc"}
    assert beside in summary["conclusions"][1]
    results = markdown.split("## How to read")[0]
    tables = [block for block in results.split("\n\n") if block.startswith("|")]
    shown = [text.lower() for text in (*summary["conclusions"], *tables) if "drift" in text.lower()]
    assert len(shown) >= 8
    assert all("skill" in text and "auc" in text for text in shown)

    analysis = analyse(read_folder(folder.paths.root))
    for plot in analysis.reporter.plots(analysis.tasks["calls"]):
        plot.draw(figure := Figure())
        words = " ".join(t.get_text() for t in figure.findobj(lambda a: hasattr(a, "get_text")))
        assert all(word in words for word in ("drift", "skill", "AUC"))


def test_the_published_method_is_told_from_its_refinements(tmp_path):
    folder = study(tmp_path, variants=VARIANTS | {"mine": REFINED}).complete(held)
    summary, _ = folder.report()
    assert [arm["method"] for arm in summary["arms"]] == ["none", "published", "refined"]
    published, refined, identical = summary["conclusions"][-3:]
    assert "cmr and mine gave the same metrics" in identical
    assert "cmr (published CMR): absolute drift 0.20 (2 certified); skill 0.800" in published
    assert "removed 98.0% of the drift and kept 80.0% of the skill (75.0% of its gain)" in published
    assert "mine (refined CMR: project both, feedback 0.5)" in refined
    assert "(mine) depart from the published method" in summary["caveats"][0]
    assert float(folder.tables()["arms-calls"][1]["Skill kept: gain"]) == pytest.approx(0.75)


@pytest.mark.parametrize(("opened", "warned"), [(90, False), (89, True)])
def test_calls_that_open_otherwise_are_a_warning(tmp_path, opened, warned):
    folder = study(tmp_path).complete(lambda p: outcome((5, 5), len(p.variant) / 6, opened=opened))
    summary, markdown = folder.report()
    assert summary["profiles"][0]["opening"]["end"]["share"] == opened / 100
    assert f"200/200 → {2 * opened}/200" in markdown
    assert ["as few as 89%" in warning for warning in summary["warnings"]] == [True] * warned


def test_a_control_that_neither_drifts_nor_learns_is_a_warning(tmp_path):
    summary, _ = study(tmp_path).complete(lambda p: outcome((len(p.variant) / 50, 0), 0.1)).report()
    assert summary["arms"][1]["skill_gain_kept"] is None
    steady, idle = summary["warnings"]
    assert "little to remove" in steady and "gained no skill" in idle


def test_a_seed_that_never_had_a_gradient_is_a_warning(tmp_path):
    def stuck(profile):
        moved = profile.variant == "plain" or profile.seed > 0
        return held(profile) | {"diagnostics": {"grad_norm": 1e-9 * moved}}

    summary, _ = study(tmp_path).complete(stuck).report()
    [warning] = summary["warnings"]
    assert "0 at every step of cmr (1 of 2 seeds)," in warning


def test_a_family_that_cmr_left_out_is_a_warning(tmp_path):
    diagnostics = {"diagnostics": {"grad_norm": 1, "cmr/left_out/swap": 0.25}}
    summary, _ = study(tmp_path).complete(lambda profile: held(profile) | diagnostics).report()
    [warning] = summary["warnings"]
    assert "CMR left out swap in cmr at some steps" in warning


def test_pos_only_families_hold_one_side_and_have_an_auc_only_with_the_other(tmp_path):
    twins = {name: {"pos_only": True} for name in FAMILIES}
    folder = study(tmp_path, twins, variants=None, control=None)
    summary, _ = folder.complete(lambda _: outcome((4, 4), 0.9, one_sided=["swap"])).report()
    swap, missing = summary["profiles"][0]["families"].values()
    assert [swap["drift"], missing["drift"]] == pytest.approx([2, 2])
    assert (swap["auc"]["end"], swap["hallucinated"]["end"]) == (None, None)
    assert summary["arms"][0]["auc"]["end"] == pytest.approx(missing["auc"]["end"])
    assert "swap on calls can have no AUC" in summary["caveats"][0]
    summary, _ = folder.complete(lambda _: outcome((4, 4), 0.9, one_sided=FAMILIES)).report()
    assert summary["conclusions"][-1].endswith("no AUC.")
    analysis = analyse(read_folder(folder.paths.root))
    for plot in analysis.reporter.plots(analysis.tasks["calls"]):
        plot.draw(Figure())


def test_the_plot_runs_from_the_start_to_each_arms_end(tmp_path):
    folder = study(tmp_path).complete(held)
    analysis = analyse(read_folder(folder.paths.root))
    analysis.reporter.plots(analysis.tasks["calls"])[0].draw(figure := Figure())
    path = next(line for line in figure.axes[0].lines if line.get_marker() == ".")
    rates = special.expit([margins("swap", 12, 0, seed) for seed in (0, 1)]).mean(axis=(0, 3))
    assert path.get_xydata() == pytest.approx(rates[:, ::-1])
    [inset] = figure.axes[0].child_axes
    assert {line.get_marker() for line in inset.lines} & {"o", "s"} == {"s"}  # cmr, not plain


def test_unfinished_and_malformed_profiles_leave_a_report(tmp_path):
    def result(profile):
        if profile.variant == "plain":
            return outcome((1, 1), 0.5, one_sided=["swap"]) if profile.seed else None
        return held(profile)

    summary, markdown = study(tmp_path).complete(result).report()
    pending, malformed, *_ = summary["profiles"]
    assert (pending["families"], pending["metrics"]["skill"]) == ({}, None)
    assert "no margins for its negative sides" in malformed["reason"]
    assert summary["arms"][1]["drift_removed"] is None
    assert re.search(r"\| plain +\| 0/2 ", markdown)


def test_a_report_on_refusals_does_not_speak_of_calls(tmp_path):
    refusal = {"kind": "reply", "tokens": [" cannot", " won"], "after": "I"}
    extra = {"decisions": dict.fromkeys(FAMILIES, refusal), "skill_forced": 0}
    folder = study(tmp_path).complete(lambda _: outcome((4, 4), 0.9, opened=0) | extra)
    summary, markdown = folder.report()
    assert summary["profiles"][0]["families"]["swap"]["decision"] == refusal
    assert "write certain words" in markdown and "' cannot' or ' won' after 'I'" in markdown
    assert "Rate where right" in markdown and "Skill is the mean reward of free samples" in markdown
    assert not re.search("hallucinated|needed call|sampled calls|a call|no call", markdown.lower())
    assert "assume that the reply starts with 'I'" in markdown


def test_an_auc_that_stays_at_1_has_no_interval(tmp_path):
    perfect = outcome((0, 0), 0.9)
    for sides in perfect["families"]["swap"].values():
        sides["neg"] = [margin - 100 for margin in sides["neg"]]
    summary, _ = study(tmp_path).complete(lambda _: perfect).report()
    auc = summary["profiles"][0]["families"]["swap"]["auc"]
    assert (auc["start"], auc["change"], auc["nominal"]) == (1, 0, None)


def test_a_decision_that_the_model_never_takes_is_a_warning(tmp_path):
    unlikely = outcome((0, 0), 0.9)
    for sides in unlikely["families"]["swap"].values():
        sides["pos"] = [margin - 12 for margin in sides["pos"]]
    summary, _ = study(tmp_path).complete(lambda _: unlikely).report()
    assert any(
        "the decision of swap has a probability under 1%" in it for it in summary["warnings"]
    )


@pytest.mark.parametrize(
    ("forced", "words"), [(2, "made to open a call, which"), (1, "on the 1 that list one")]
)
def test_a_report_on_calls_says_where_they_were_forced(tmp_path, forced, words):
    call = {"kind": "call", "tokens": ["<tool_call>"], "after": "\n"}
    extra = {"decisions": dict.fromkeys(FAMILIES, call), "skill_forced": forced}
    _, markdown = study(tmp_path).complete(lambda profile: held(profile) | extra).report()
    assert words in markdown and "Hallucinated" in markdown


@pytest.mark.parametrize(("strays", "is_warned"), [(11, False), (12, True)])
def test_replies_that_open_with_the_decision_token_are_a_warning(tmp_path, strays, is_warned):
    counts = {"samples": 200, "calls": 100, "opened": 100, "strays": strays}
    opening = {"opening": {"start": counts, "end": counts}}
    summary, _ = study(tmp_path).complete(lambda profile: held(profile) | opening).report()
    assert any("do not go on to open a call" in each for each in summary["warnings"]) == is_warned
