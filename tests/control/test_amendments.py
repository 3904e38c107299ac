"""What a changed manifest or changed code does to a study that has results."""

import json
from itertools import pairwise

import pytest
import yaml
from studyctl.spec import load_study
from studyctl.spec.records import read_folder
from studyctl.spec.records.amendments import History
from support.control import full, manifest

pytestmark = pytest.mark.slow

VARIANTS = {"plain": {}, "cer": {"cer": {"enabled": True}}}
SHAPED = {"shaped": {"shaping": {"enabled": True}}}


def task(threshold=0.5, **changes):
    hunt = manifest()["tasks"]["hunt"] | changes
    hunt["objectives"]["player_0"]["threshold"] = threshold
    return {"tasks": {"hunt": hunt}}


@pytest.fixture
def study(tmp_path):
    def load(**changes):
        text = yaml.safe_dump(manifest(**{"variants": VARIANTS, "control": "plain"} | changes))
        (tmp_path / "study.yaml").write_text(text)
        return load_study(tmp_path / "study.yaml")

    return load


@pytest.mark.parametrize(
    ("changes", "phrase", "exploratory", "size"),
    [
        ({"seeds": [1, 2, 3]}, "Added 2 profiles (", {"cer"}, 6),
        ({"seeds": [1]}, "Removed 2 profiles (", {"cer"}, 4),
        ({"seeds": [1, 3]}, "; seed 3), after results existed.", {"cer"}, 6),
        ({"variants": VARIANTS | SHAPED}, "Added 1 comparison", {"shaped"}, 6),
        (task(threshold=0.4), "objectives.player_0.threshold from 0.5 to 0.4", set(), 4),
        (task(training={"lr": 0.001}), "training.lr from 0.0003 to 0.001", {"cer"}, 4),
        (task(budget=2048), "steps from 1024 to 2048", {"cer"}, 4),
        ({"families": {"bound": "hoeffding"}}, 'to "hoeffding"', set(), 4),
        ({"families": {"metric": "curve_area"}}, "families.metric from", {"cer"}, 4),
        ({"families": {"by": "study"}, "seeds": [1]}, 'by from "task" to "study"', {"cer"}, 4),
    ],
)
def test_each_change_is_told_and_marks_the_comparisons_it_touches(
    study, changes, phrase, exploratory, size
):
    old, new = study(), study(**changes)
    history = History().amending(old, new, after_results=True)
    history = History.from_record(json.loads(json.dumps(history.to_record())), new)
    assert any(phrase in amendment.sentence for amendment in history.amendments)
    assert {c.arm.variant for c in new.contrasts if history.is_exploratory(c)} == exploratory
    assert history.family_sizes(new) == {next(iter(new.families)): size}

    early = History().amending(old, new, after_results=False)
    assert not early.exploratory and "before any result" in early.amendments[0].sentence


def test_cluster_settings_and_written_out_defaults_are_no_amendment(study):
    changes = task(training={"gamma": 1}) | {"execution": {"slurm": {"max_active": 9}}}
    assert History().amending(study(), study(**changes), after_results=True) == History()


def test_dropping_a_comparison_marks_those_whose_correction_it_eases(study):
    new = study()
    history = History().amending(study(variants=VARIANTS | SHAPED), new, after_results=True)
    assert [history.is_exploratory(contrast) for contrast in new.contrasts] == [True]


def test_a_profile_that_is_planned_again_counts_once(study):
    history, plans = History(), [study(seeds=seeds) for seeds in ([1, 2], [3], [1, 4])]
    for old, new in pairwise(plans):
        history = history.amending(old, new, after_results=True)
    assert history.family_sizes(plans[-1]) == {"hunt": 8}


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_mismatch_overwrites_nothing_until_it_is_superseded(project):
    package = project.own_package()
    project.write(seeds=[1])
    project.cli("run")
    kind = package / "runtime/kinds/toy_kind.py"
    kind.write_text(kind.read_text().replace("STEPS = 4", "# No change.\n\nSTEPS = 4  # nor this"))
    project.write(**task(threshold=0.4))
    assert "Amendment: Added 1 profile" in project.cli("run")
    assert project.starts() == [full(1), full(2)]

    before = snapshot(project.out)
    project.write(**task(threshold=0.4, training={"lr": 0.001}), evaluation={"episodes": 500})
    kind.write_text(kind.read_text() + "VALUE = 2\n")
    refusal = project.cli("run", status=2)
    for change in ("lr from 0.0003 to 0.001", "episodes from 1000 to 500", "kinds.toy_kind"):
        assert change in refusal
    assert "2 of 2 completed" in project.cli("status")
    assert snapshot(project.out) == before

    project.cli("run", "--supersede", "--jobs", "1")
    assert project.starts() == [full(1), full(2)] * 2 and len(project.steps(full(1))) == 8
    kinds = [amendment.kind for amendment in read_folder(project.out).amendments]
    assert kinds == ["added", "settings", "superseded", "settings"]
    archived = project.out / "archive/3" / full(1)
    assert (archived / "result.json").read_bytes() == before[project.out / full(1) / "result.json"]
    (earlier,) = project.state(full(1)).earlier_attempts
    assert earlier.status == "superseded" and earlier.log.is_relative_to(archived)
