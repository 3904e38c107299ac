"""The rl kind, and kinds that other packages install."""

import json
import sys

import pytest
import yaml
from studyctl.runtime.kinds import load_kind
from studyctl.spec import InputError, Study
from studyctl.spec.kinds import KINDS
from studyctl.spec.planning.plan import plan_record, plan_text
from studyctl.spec.records.fingerprints import Fingerprinter
from studyctl.spec.records.outcomes import is_outcome_of
from support.spec import DROP, assert_one_error, changed, load

RL = {"kind": "rl", "seeds": [0, 1], "tasks": {"push": {"budget": 1000}}}
TOY = """
from studyctl.spec.kinds import Kind
from studyctl.spec.manifest import Manifest
from studyctl.spec.settings import Model

class Task(Model):
    budget: int
    sides: int = 6

class Variant(Model):
    sides: int = 6

class Dice(Manifest):
    tasks: dict[str, Task]
    variants: dict[str, Variant]

class Settings(Model):
    sides: int
    episodes: int

KIND = Kind(manifest=Dice, settings=Settings, runtime=__name__)
"""
DICE = """
kind: dice
seeds: [0, 1]
tasks: {roll: {budget: 10, sides: 8}}
variants: {plain: {}, large: {sides: 20}}
varies: [sides]
control: plain
pilot: {episodes: 3}
"""


def rl(changes):
    return yaml.safe_dump(changed(changes, RL))


def test_an_rl_plan_has_no_thresholds(tmp_path):
    changes = {"learners": {"ippo": {}, "pr2_ippo": {}}, "control.learner": "ippo"}
    study = load(tmp_path, rl(changes | {"evaluation.episodes": 1}))
    assert [(p.steps, p.settings.training.gamma) for p in study.profiles] == [(1024, 0.99)] * 4
    assert study.manifest.families.metric == "return"
    assert plan_record(study)["thresholds"] == []
    assert "certif" not in plan_text(study)


@pytest.mark.parametrize(
    ("changes", "path", "words"),
    [
        ({"tasks.push.env": "stag_hunt"}, "tasks.push.env", "has no rewards"),
        ({"tasks.push.horizon": 3}, "tasks.push.horizon", "no profile would act"),
        ({"tasks.push.objectives": {}}, "tasks.push.objectives", "`kind: temporal`"),
        ({"families.bound": "hoeffding"}, "families.bound", "no profile would act"),
        ({"families.metric": "curve_area"}, "families.metric", "must be return"),
        ({"diagnostics.interval": 1}, "diagnostics", "no profile would act"),
        ({"variants.a.cer.enabled": True}, "variants.a.cer", "no profile would act"),
        (
            {"tasks.push.training.monitor_encoding": "index"},
            "tasks.push.training.monitor_encoding",
            "no profile would act",
        ),
        ({"kind": DROP, "tasks.push.env": "a:b"}, "tasks.push.objectives", "set `kind: rl`"),
    ],
)
def test_rl_mistakes(tmp_path, changes, path, words):
    assert_one_error(tmp_path, rl(changes), path, words)


def test_an_rl_outcome_needs_all_its_keys(tmp_path):
    profile = load(tmp_path, rl({})).profiles[0]
    returns = {"return_mean": -1.5, "return_sd": 0.0}
    numbers = ("steps", "episodes", "mean_length", "train_seconds", "compile_seconds")
    outcome = dict.fromkeys((*numbers, "eval_seconds"), 1) | returns | {"diagnostics": {}}
    outcome |= {"agents": {"a": returns}, "curve": {"steps": [], "episodes": [], "returns": []}}
    assert is_outcome_of(profile, outcome)
    assert not any(is_outcome_of(profile, changed({key: DROP}, outcome)) for key in outcome)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (tmp_path / "dice_kind.py").write_text(TOY)
    (info := tmp_path / "dice-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: dice\nVersion: 1\n")
    entries = "dice = dice_kind:KIND\nwrong = dice_kind:Dice\nlost = no_such_kind:KIND\n"
    (info / "entry_points.txt").write_text(f"[studyctl.kinds]\n{entries}")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    KINDS.pop("dice", None)
    sys.modules.pop("dice_kind", None)


def test_an_installed_kind_gets_a_plan_without_writing_one(tmp_path, installed):
    assert_one_error(tmp_path, "kind: dyce", "kind", "Did you mean 'dice'?")
    assert "dice_kind" not in sys.modules
    study = load(tmp_path, DICE)
    assert [tuple(p.settings.model_dump().values()) for p in study.pilots] == [(8, 3), (20, 3)]
    assert [p.settings.sides for p in study.profiles] == [8, 8, 20, 20]
    assert len({Fingerprinter()(p).digests["training"] for p in study.profiles}) == 4
    assert len(study.contrasts) == 1
    assert "4 profiles, 40 training steps" in plan_text(study)
    assert Study.from_record(json.loads(json.dumps(study.to_record()))) == study
    assert load_kind("dice").__name__ == "dice_kind"
    assert_one_error(tmp_path, DICE.replace("varies: [sides]", ""), "variants.large.sides", "match")


@pytest.mark.parametrize(("name", "words"), [("wrong", "is not a"), ("lost", "No module named")])
def test_a_broken_entry_point_is_explained(tmp_path, installed, name, words):
    with pytest.raises(InputError, match=f"Cannot load the kind '{name}'.*{words}"):
        load(tmp_path, f"kind: {name}")
