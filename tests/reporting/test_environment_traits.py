"""What trial play showed of an environment stands beside the results that rest on it."""

import shutil
from types import SimpleNamespace

import pytest
from studyctl.reporting.kinds.temporal.verification.notes import legend
from studyctl.reporting.results import TaskResults
from studyctl.reporting.sections.environment import cap_clause, is_paired
from studyctl.spec.files import write_json
from studyctl.spec.kinds.kind import Measure
from support.reports import Folder, cer_wins


def task_of(arms, **keys):
    return TaskResults("hunt", "hunt", 1, 0.05, arms, {}, "score", Measure(), **keys)


def folder_with(tmp_path, **environment):
    folder = Folder(tmp_path, seeds=[0, 1]).complete(cer_wins)
    for profile in folder.study.profiles:
        write_json(folder.paths.item(profile.id).metadata, {"environment": environment})
    return folder


@pytest.mark.parametrize(
    ("facts", "source"),
    [({}, ":"), ({"cap_attribute": "horizon"}, " (the environment's horizon):")],
)
def test_an_inferred_cap_stands_beside_the_verdicts(tmp_path, facts, source):
    folder = folder_with(tmp_path, hidden_cap=3, **facts)
    (sentence,) = (s for s in folder.report()[0]["conclusions"] if s.startswith("Corrected verd"))
    assert f"on hunt, on episodes cut at an inferred cap of 3 steps{source}" in sentence
    tables = folder.tables()
    assert {row["Inferred cap"] for row in tables["arms-hunt"] + tables["profiles-hunt"]} == {"3"}


@pytest.mark.parametrize("repeats", [False, True])
def test_episodes_that_do_not_repeat_get_a_caveat(tmp_path, repeats):
    markdown = folder_with(tmp_path, hidden_cap=None, repeats=repeats).report()[1]
    assert ("share their seeds but not their episodes" in markdown) != repeats
    assert "nferred cap" not in markdown


def test_a_cut_that_only_the_evaluation_met_stands_beside_the_verdicts():
    arms = {"arm": SimpleNamespace(outcomes=[{}, {"inferred_cap": 8}])}
    assert "inferred cap of 8 steps" in cap_clause(task_of(arms))


def test_one_draw_for_all_seeds_gets_a_caveat(tmp_path):
    assert "every seed gave the same ep" in folder_with(tmp_path, same_episodes=True).report()[1]
    shutil.rmtree(tmp_path / "out")
    assert "constructor drew at random" in folder_with(tmp_path, one_layout=True).report()[1]


@pytest.mark.parametrize(
    ("environment", "paired"),
    [
        ({"collector": "compiled"}, True),
        ({"collector": "live", "repeats": True}, True),
        ({"collector": "live", "repeats": False}, False),
        ({"collector": "live"}, False),
    ],
)
def test_only_episodes_known_to_repeat_are_called_the_same(environment, paired):
    task = task_of({}, environment=environment)
    responded = SimpleNamespace(exact={}, lower_bounds=[0.0])
    (text,) = legend([responded], paired=is_paired(task))
    assert ("same fresh episodes" in text) == paired
