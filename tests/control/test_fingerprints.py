from dataclasses import replace

import pytest
from pydantic import create_model
from studyctl.spec import InputError, Profile
from studyctl.spec.fingerprints import Fingerprinter
from studyctl.spec.settings import Cer, Objective, TemporalSettings, Training
from studyctl.spec.sources import own_files, source_digest, user_files

SETTINGS = TemporalSettings(env="stag_hunt", objectives={"a": Objective(formula="F x")})
PROFILE = Profile("temporal", "full", "main", "hunt", "ippo", "plain", 1, 256, SETTINGS)


@pytest.fixture(autouse=True)
def without_own_source(monkeypatch):
    monkeypatch.setattr("studyctl.spec.fingerprints.own_files", dict)


def with_settings(**changes):
    return replace(PROFILE, settings=SETTINGS.model_copy(update=changes))


@pytest.mark.parametrize(
    ("profile", "parts"),
    [
        (replace(PROFILE, seed=2), ["training"]),
        (replace(PROFILE, steps=512), ["training"]),
        (replace(PROFILE, learner="pr2_ippo"), ["training"]),
        (replace(PROFILE, block="other"), []),
        (with_settings(training=Training(hidden=(8,))), ["training"]),
        (with_settings(cer=Cer(enabled=True)), ["training"]),
        (with_settings(env_args={"size": {}}), ["training"]),
        (with_settings(objectives={"a": Objective(formula="G x")}), ["training"]),
        (with_settings(objectives={"a": Objective(formula="F x", threshold=0.1)}), []),
        (with_settings(episodes=5), ["evaluation"]),
        (with_settings(paper_gamma=0.9, diagnostics_interval=3, exclusive=(("a",),)), []),
    ],
)
def test_each_setting_is_in_the_right_digest(tmp_path, profile, parts):
    old, new = (Fingerprinter(tmp_path)(each).digests for each in (PROFILE, profile))
    assert [part for part in old if old[part] != new[part]] == parts


def test_a_key_from_a_later_release_compares_as_its_default(tmp_path):
    stored = Fingerprinter(tmp_path)(PROFILE).to_record()
    later = create_model("Later", __base__=TemporalSettings, novel=(int, 7))

    def changes(**settings):
        profile = replace(PROFILE, settings=later(**SETTINGS.model_dump() | settings))
        return Fingerprinter(tmp_path)(profile).changes_from(**stored)

    assert changes() == []
    assert changes(novel=8) == ["novel from unset to 8"]
    assert changes(env="coins") == ['env from "stag_hunt" to "coins"']


def test_the_source_is_spec_and_runtime_without_control():
    names = own_files()
    assert {"studyctl/spec/settings.py", "studyctl/runtime/kinds/temporal.py"} <= names.keys()
    assert {name.split("/")[1] for name in names} == {"spec", "runtime"}
    assert not [name for name in names if "/control/" in name]


def test_a_users_imports_are_followed_without_running_them(tmp_path):
    files = {
        "game.py": "import numpy, rules.moves\nraise SystemExit",
        "rules/__init__.py": "from . import board",
        "rules/board.py": "import game",
        "rules/moves.py": "def late():\n    from .deep.dice import roll",
        "rules/deep/dice.py": "from ..shared import x",
        "rules/shared.py": "",
    }
    for name, text in (files | {"analysis.py": "import game"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert user_files(["game"], tmp_path).keys() == files.keys()

    profile = with_settings(env="game:make")
    stored = Fingerprinter(tmp_path)(profile).to_record()
    (tmp_path / "rules/shared.py").write_text("x = 2")
    assert Fingerprinter(tmp_path)(profile).changes_from(**stored) == [
        "source file rules/shared.py"
    ]
    (tmp_path / "game.py").write_text("def (")
    with pytest.raises(InputError, match=r"game\.py is not valid Python"):
        Fingerprinter(tmp_path)(profile)


@pytest.mark.parametrize(
    ("source", "same"),
    [
        (b'\xef\xbb\xbfif a:\r\n    b = """x\r\n\r\n# y"""\r\n\r\n', True),
        (b'# note\nif a:  # why\n\n    b = """x\n\n# y"""  ', True),
        (b'if a:\n    b = """x\n\n# z"""\n', False),
        (b'if a:\n    b = """x\n# y"""\n', False),
    ],
)
def test_comments_and_line_endings_are_no_change_but_strings_are(tmp_path, source, same):
    (tmp_path / "old.py").write_bytes(b'if a:\n    b = """x\n\n# y"""\n')
    (tmp_path / "new.py").write_bytes(source)
    assert (source_digest(tmp_path / "old.py") == source_digest(tmp_path / "new.py")) == same


def test_modules_elsewhere_on_the_path_count_unless_they_are_installed(tmp_path, monkeypatch):
    files = {
        "src/arena/__init__.py": "raise SystemExit",
        "src/arena/game.py": "import json, lone, studyctl.spec, vendored",
        "src/lone.py": "",
        "site-packages/vendored.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for folder in ("src", "site-packages"):
        monkeypatch.syspath_prepend(tmp_path / folder)
    found = user_files(["arena.game"], tmp_path / "studies")
    assert list(found) == ["arena/__init__.py", "arena/game.py", "lone.py"]
