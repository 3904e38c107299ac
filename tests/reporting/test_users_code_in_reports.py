"""Reports on the environment's reward in temporal studies, and on users' learners and wrappers."""

import re

import pytest
from support.reports import AGENTS, CER, RL, Folder, outcome, returns, rl_outcome, task

pytestmark = pytest.mark.usefixtures("no_drawing")

MINE = {"mine": {"class": "my_learners:Mine", "settings": {"beta": 0.1}}}
OWN_GAME = {"env": "my_game:make_env", "labeller": "my_game:labels"}


def rewarded(total):
    found, extra = outcome(500), returns(total)
    agents = {agent: found["agents"][agent] | extra["agents"][agent] for agent in AGENTS}
    return found | extra | {"agents": agents, "curve": found["curve"] | {"returns": [0, total]}}


def test_a_temporal_study_shows_the_return_where_it_was_recorded(tmp_path):
    folder = Folder(tmp_path, seeds=[0, 1]).complete(lambda p: rewarded(8 + 4 * p.seed))
    summary, _ = folder.report()
    profile, tables = summary["profiles"][1], folder.tables()
    assert (profile["return_mean"], profile["agents"]["player_0"]["return_mean"]) == (12, 3)
    assert summary["arms"][0]["return"] == {"mean": 10, "min": 8, "max": 12}
    assert [row["Return: mean"] for row in tables["arms-hunt"]] == ["10.0"] * 2
    assert [row["Return: mean"] for row in tables["agents-hunt"]][:2] == ["2.0", "6.0"]
    assert "plots/returns-hunt.png" in summary["plots"]

    # An arm's mean is over all of its seeds or none.
    folder.complete(lambda p: outcome(500) if (p.variant, p.seed) == ("cer", 0) else None)
    summary, _ = folder.report()
    assert ["return" in arm for arm in summary["arms"]] == [True, False]
    assert [row["Return: mean"] for row in folder.tables()["profiles-hunt"]] == [
        "8",
        "12",
        "",
        "12",
    ]
    assert "plots/returns-hunt.png" not in summary["plots"]

    summary, markdown = folder.complete(lambda _: outcome(500)).report()
    assert "return" not in f"{summary}{markdown}".lower()


def test_training_on_the_environments_reward_is_said_once(tmp_path):
    variants = {"no_cer": {}, "by_hand": {"reward": "environment"}}
    tasks = {"a": task(**OWN_GAME), "b": task(**OWN_GAME)}
    folder = Folder(tmp_path, seeds=[0], tasks=tasks, variants=variants)
    _, markdown = folder.complete(lambda _: rewarded(1)).report()
    assert markdown.count("Under by_hand, agents train on the environment's reward.") == 1


def test_a_users_diagnostics_are_not_read_as_those_of_cer(tmp_path):
    blocks = [
        {"name": "built_in", "learners": ["ippo"]},
        {"name": "own", "learners": ["mine"], "variants": ["no_cer"]},
    ]
    variants = {"no_cer": {}, "cer": CER}
    folder = Folder(tmp_path, learners={"ippo": {}} | MINE, variants=variants, blocks=blocks)
    logs = {"player_0": {"factual_fraction": 7.0, "surprise": None}}
    folder.complete(lambda p: outcome(5, diagnostics=logs) if p.learner == "mine" else outcome(5))
    tables = folder.tables()
    assert [row["Arm"] for row in tables["diagnostics-hunt"]] == ["ippo/no_cer", "ippo/cer"]
    assert [[*row.values()] for row in tables["logs-hunt"]] == [
        ["mine/no_cer", "factual_fraction", "7.0"],
        ["mine/no_cer", "surprise", ""],
    ]
    markdown = folder.report()[1]
    assert "Trained with ippo and mine for 1,024 steps at gamma 1 for ippo, and" in markdown
    assert "Not every learner is built in: mine is my_learners:Mine." in markdown


def test_no_discount_is_put_down_to_a_users_learner(tmp_path):
    keys = {"variants": None, "control": None, "tasks": {"hunt": task(paper_gamma=0.9)}}
    _, markdown = Folder(tmp_path, learners=MINE, **keys).complete(lambda _: outcome(5)).report()
    assert "Trained with mine for 1,024 steps, and evaluated" in markdown
    assert not re.search("(at|uses) gamma", markdown)


def test_wrappers_get_a_caveat_and_a_network_needs_none(tmp_path):
    variants = {
        "base": {},
        "bonus": {"wrappers": ["my_wrappers:count_bonus"]},
        "deep": {"training": {"network": "my_networks:Deep"}},
    }
    keys = RL | {"variants": variants, "varies": ["wrappers", "training.network"]}
    summary, _ = Folder(tmp_path, **keys).complete(lambda _: rl_outcome(1)).report()
    [caveat] = summary["caveats"]
    assert caveat.startswith("The wrappers of bonus act in training only")
