import pytest
import yaml
from studyctl.spec import InputError, Study, load_study
from studyctl.spec.kinds.custom.placeholders import filled, mentioned
from studyctl.spec.records.fingerprints import Fingerprinter

COMMAND = ["python", "train.py", "--lr={lr}", "{seed}", "{result}"]
FAST = {"base": {}, "fast": {"params": {"lr": 0.5}}}


def load(folder, task=None, **changes):
    task = {
        "command": COMMAND,
        "params": {"lr": 0.1},
        "metrics": {"score": {"better": "higher"}},
    } | (task or {})
    manifest = {"kind": "custom", "seeds": [1, 2], "tasks": {"t": task}} | changes
    (folder / "study.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False))
    return load_study(folder / "study.yaml")


def test_variants_and_pilots_replace_single_parameters(tmp_path):
    task = {"command": None, "function": "absent:main", "params": {"lr": 0.1, "steps": 100}}
    pilot = {"params": {"steps": 2}}
    study = load(tmp_path, task, variants=FAST, varies=["params.lr"], control="base", pilot=pilot)
    assert [(arm.stage, arm.settings.params) for arm in study.arms] == [
        ("pilot", {"lr": 0.1, "steps": 2}),
        ("pilot", {"lr": 0.5, "steps": 2}),
        ("full", {"lr": 0.1, "steps": 100}),
        ("full", {"lr": 0.5, "steps": 100}),
    ]
    assert Study.from_record(study.to_record()).arms == study.arms


@pytest.mark.parametrize(
    ("task", "changes", "message"),
    [
        ({"function": "a:b"}, {}, "either a function or a command"),
        ({"command": None}, {}, "either a function or a command"),
        ({"command": None, "function": "train.py"}, {}, "not of the form module:function"),
        ({"command": "python train.py"}, {}, "no shell splits"),
        ({"command": [*COMMAND, {"lr": None}]}, {}, 'in quotes: "{lr}"'),
        ({"command": [*COMMAND, ">", "x"]}, {}, "no shell runs"),
        ({"command": COMMAND[:-1]}, {}, "never mentions {result}"),
        ({"command": ["x", "{lr}", "{result}"]}, {}, "never mentions {seed}"),
        ({"command": [*COMMAND, "{gamma}"]}, {}, "no value for {gamma}"),
        ({"params": {"lr": 1, "gamma": 1}}, {}, "params.gamma: the command of t never mentions"),
        ({"params": {"lr": 1, "seed": 1}}, {}, "studyctl sets seed itself"),
        ({"params": {"lr": 1, "a.b": 1}}, {}, "cannot be a parameter's name"),
        ({"metrics": {"score": {}}}, {}, "'better' is missing"),
        ({"budget": 5}, {}, "under `params`"),
        ({}, {"variants": FAST, "control": "base"}, "varies: [params.lr]"),
        ({}, {"varies": ["params.lr"]}, "no variant changes params.lr"),
        ({}, {"pilot": {"params": {"steps": 1}}}, "no pilot would act"),
        ({}, {"evaluation": {"episodes": 5}}, "no profile would act"),
    ],
)
def test_one_fault_gives_one_error(tmp_path, task, changes, message):
    with pytest.raises(InputError) as raised:
        load(tmp_path, task, **changes)
    assert message in str(raised.value)
    assert len(str(raised.value).splitlines()) == 1


def test_only_what_reaches_the_users_code_is_fingerprinted(tmp_path):
    def digests(task):
        return Fingerprinter()(load(tmp_path, task).profiles[0]).digests

    assert digests({"metrics": {"score": {"better": "lower", "range": [0, 1]}}}) == digests({})
    assert digests({"metrics": {"other": {"better": "higher"}}}) != digests({})
    assert digests({"params": {"lr": 0.2}}) != digests({})


def test_there_is_no_stall_limit_unless_one_is_set(tmp_path):
    for execution, seconds in (({"jobs": 1}, None), ({"stall_timeout": "2m"}, 120)):
        stored = Study.from_record(load(tmp_path, execution=execution).to_record())
        assert stored.manifest.execution.stall_seconds == seconds


def test_placeholders_are_filled_once_and_other_braces_stay():
    words = ["{a}", "-x={b},{c}", "{{a}}", '{"k": {"j": 1}}', "${a}", "{d}"]
    values = {"a": "{b} $(x); é", "b": 3e-4, "c": True, "d": [64, None]}
    assert mentioned(words) == ["a", "b", "c", "d"]
    assert filled(words, values) == [
        *("{b} $(x); é", "-x=0.0003,true", "{a}", '{"k": {"j": 1}}', "${a}", "[64, null]")
    ]
