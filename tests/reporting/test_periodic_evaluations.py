"""Evaluations during training, greedy actions, and learners that are not PPO."""

import pytest
from matplotlib.figure import Figure
from studyctl.reporting.analysis import analyse
from studyctl.reporting.results import ArmResults
from studyctl.spec.records import read_folder
from support.reports import AGENTS, RL, Folder, cer_wins, rl_outcome

pytestmark = pytest.mark.usefixtures("no_drawing")


def evaluations(steps, *by_agent):
    agents = dict(zip(AGENTS, by_agent, strict=True))
    return {"evaluations": {"steps": steps, "episodes": 20, "agents": agents}}


def plots_of(folder):
    analysis = analyse(read_folder(folder.paths.root))
    [task] = analysis.tasks.values()
    return {plot.name: plot for plot in analysis.reporter.plots(task)}


def means(plot):
    plot.draw(figure := Figure())
    return {
        (axes.get_title(), axes.get_ylabel()): [
            line.get_xydata().tolist() for line in axes.lines if line.get_linewidth() == 1.8
        ]
        for axes in figure.axes
    }


def tidy_curve(folder, quantity, variant, seed="1"):
    rows = folder.tidy()["curves"]
    return [
        (float(row["step"]), float(row["value"]))
        for row in rows
        if (row["quantity"], row["variant"], row["seed"]) == (quantity, variant, seed)
    ]


def evaluated_rl(profile):
    steps = [256, 512, 768] if profile.variant == "base" else [384, 768, 1152]
    own = {"return": [profile.seed, 10, 20]}, {"return": [1, None, 3]}
    return rl_outcome(100 + profile.seed, **evaluations(steps, *own))


def test_evaluations_are_drawn_and_exported_apart_from_training(tmp_path):
    folder = Folder(tmp_path, **RL).complete(evaluated_rl)
    plots = plots_of(folder)
    assert means(plots["evaluations-pole"]) == {
        ("", "evaluated return"): [[[256, 4.5], [768, 23]], [[384, 4.5], [1152, 23]]]
    }
    caption = plots["evaluations-pole"].caption
    assert "in periodic evaluations, not in training episodes" in caption
    assert "played 20 episodes" in caption
    assert "evaluation" not in plots["curves-pole"].caption
    assert tidy_curve(folder, "evaluation.return", "fast") == [(384, 2), (1152, 23)]
    assert tidy_curve(folder, "evaluation.return.player_1", "base") == [(256, 1), (768, 3)]
    assert tidy_curve(folder, "return", "base") == [(256, 2), (768, 101)]
    summary, markdown = folder.report()
    assert "plots/evaluations-pole.png" in markdown
    assert summary["profiles"][0]["evaluations"]["agents"]["player_1"] == {"return": [1, None, 3]}


def test_evaluations_feed_no_claim(tmp_path):
    folder = Folder(tmp_path, **RL)
    plain, _ = folder.complete(lambda profile: rl_outcome(100 + profile.seed)).report()
    evaluated, _ = folder.complete(evaluated_rl).report()
    assert "evaluations" not in plain["profiles"][0]
    assert [key for key in plain if plain[key] != evaluated[key]] == ["plots", "profiles"]


@pytest.mark.parametrize(("steps", "values"), [([], []), ([512], [None])])
def test_without_a_value_there_is_no_plot(tmp_path, steps, values):
    keys = evaluations(steps, {"return": values}, {"return": values})
    folder = Folder(tmp_path, **RL).complete(lambda _: rl_outcome(1, **keys))
    assert list(plots_of(folder)) == ["curves-pole", "arms-pole"]


def test_satisfaction_is_drawn_by_agent_for_the_learners_that_were_evaluated(tmp_path):
    def outcome(profile):
        keys = evaluations([512, 1024], {"satisfaction": [0, 0.5]}, {"satisfaction": [0.25, 1]})
        return cer_wins(profile) | (keys if profile.learner == "ippo" else {})

    plots = plots_of(Folder(tmp_path, learners={"ippo": {}, "pr2_ippo": {}}).complete(outcome))
    assert list(plots) == ["curves-hunt", "evaluations-hunt"]
    assert means(plots["evaluations-hunt"]) == {
        ("ippo: player_0", "evaluated satisfaction"): [[[512, 0], [1024, 0.5]]] * 2,
        ("ippo: player_1", "evaluated satisfaction"): [[[512, 0.25], [1024, 1]]] * 2,
    }


def safety(root, outcome_of):
    tasks = {"push": {"budget": 1024}}
    variants = {"plain": {}, "shielded": {"shield": {"enabled": True}}}
    own = {"violations": 5, "return_mean": 1, "return_sd": 1, "cost_mean": 0.1, "cost_sd": 0.4}
    quiet = {"replaced": 0, "missed": 0, "uncertified": 0}
    common = {
        "focal": "player_0",
        "agents": dict.fromkeys(AGENTS, own),
        "training": {"episodes": 200, "violations": 30},
        "collection": None,
        "shield": dict.fromkeys(("training", "evaluation"), quiet),
        "exact": {"return": None, "risk": None, "optimum": None},
        "curve": {"steps": [9, 18], "episodes": [1, 2], "returns": [0, 7], "violations": [0, 1]},
    }
    folder = Folder(root, kind="safety", tasks=tasks, variants=variants, control="plain")
    return folder.complete(lambda profile: rl_outcome(1) | common | outcome_of(profile))


def test_a_safety_study_shows_the_focal_agent(tmp_path):
    focal = {"return": [3], "violation_rate": [0.25], "cost": [0.5]}
    folder = safety(tmp_path, lambda _: evaluations([512], focal, {key: [1] for key in focal}))
    assert means(plots_of(folder)["evaluations-push"]) == {
        ("", "evaluated return"): [[[512, 3]]] * 2,
        ("", "evaluated violation rate"): [[[512, 0.25]]] * 2,
        ("", "evaluated cost"): [[[512, 0.5]]] * 2,
    }


@pytest.mark.parametrize(
    ("greedy", "clause"),
    [(["cer"], "with greedy actions for cer"), (["cer", "no_cer"], "with greedy actions")],
)
def test_greedy_evaluation_is_named_wherever_results_are_stated(
    tmp_path, monkeypatch, greedy, clause
):
    folder = Folder(tmp_path).complete(cer_wins)
    assert "greedy" not in folder.report()[1]
    monkeypatch.setattr(ArmResults, "is_greedy", property(lambda arm: arm.id.variant in greedy))
    summary, markdown = folder.report()
    findings = " ".join(summary["conclusions"])
    assert f"Corrected verdicts on hunt, {clause}: " in findings
    assert "Evaluation took greedy actions for cer" in findings
    assert f"hunt was evaluated {clause}." in markdown
    assert f" episodes, {clause}." in markdown
    assert any("always take their best action" in caveat for caveat in summary["caveats"])


def test_a_built_in_learner_without_ratios_shows_its_own_diagnostics(tmp_path):
    logs = {"diagnostics": {agent: {"td_loss": 0.5, "epsilon": 0.25} for agent in AGENTS}}
    folder = Folder(tmp_path).complete(lambda profile: cer_wins(profile) | logs)
    rows = [tuple(row.values())[:3] for row in folder.tables()["learners-hunt"]]
    assert rows[:2] == [("no_cer", "td_loss", "0.5"), ("no_cer", "epsilon", "0.25")]
    assert "Probes" not in folder.report()[1]
