from dataclasses import replace
from importlib.metadata import version

import pytest
from pydantic import create_model
from studyctl.spec import Profile
from studyctl.spec.records import packages, sources
from studyctl.spec.records.fingerprints import Fingerprinter
from studyctl.spec.records.sources import find_module, own_modules, source_digest
from studyctl.spec.settings import Cer, Objective, TemporalSettings, Training

SETTINGS = TemporalSettings(env="stag_hunt", objectives={"a": Objective(formula="F x")})
PROFILE = Profile("temporal", "full", "main", "hunt", "ippo", "plain", 1, 256, SETTINGS)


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
def test_each_setting_is_in_the_right_digest(profile, parts):
    old, new = (Fingerprinter()(each).digests for each in (PROFILE, profile))
    assert [part for part in old if old[part] != new[part]] == parts


def test_a_key_from_a_later_release_compares_as_its_default():
    stored = Fingerprinter()(PROFILE).to_record()
    later = create_model("Later", __base__=TemporalSettings, novel=(int, 7))

    def changes(**settings):
        profile = replace(PROFILE, settings=later(**SETTINGS.model_dump() | settings))
        return Fingerprinter()(profile).changes_from(stored["digests"], stored)

    assert changes() == {}
    assert changes(novel=8) == {"training": ["novel from unset to 8"]}
    assert changes(env="coins", episodes=5) == {
        "training": ['env from "stag_hunt" to "coins"'],
        "evaluation": ["episodes from 1000 to 5"],
    }


SOURCE = b'if a:\n    b = """x\n\n# y"""\ndef f(c=1):\n    return c\n'


@pytest.mark.parametrize(
    ("source", "same"),
    [
        (b"\xef\xbb\xbf" + SOURCE.replace(b"\n", b"\r\n") + b"\r\n", True),
        (b"# note\n" + SOURCE.replace(b"a:", b"(a):  # why\n"), True),
        (b'"""Said."""\n' + SOURCE.replace(b"    return", b"    'Said.'\n    return"), True),
        (SOURCE.replace(b"# y", b"# z"), False),
        (SOURCE.replace(b"x\n\n", b"x\n"), False),
        (SOURCE.replace(b"=1", b"=1.0"), False),
        (SOURCE.replace(b"=1", b"=True"), False),
        (SOURCE.replace(b"def f(c=1):\n", b"    def f(c=1):\n    "), False),
        (b"def (", False),
    ],
)
def test_comments_docstrings_and_layout_are_no_change_but_code_is(tmp_path, source, same):
    (tmp_path / "old.py").write_bytes(SOURCE)
    (tmp_path / "new.py").write_bytes(source)
    assert (source_digest(tmp_path / "old.py") == source_digest(tmp_path / "new.py")) == same


def test_a_digest_is_the_same_in_every_version_of_python(tmp_path):
    (tmp_path / "game.py").write_bytes(SOURCE + b"class A(B, c=d):\n    e: int = f'{g!r:>3} h'\n")
    assert source_digest(tmp_path / "game.py") == "1c603976c421e1ef"


def test_kept_digests_follow_edits_and_survive_a_damaged_or_unusable_cache(tmp_path, monkeypatch):
    file, cache = tmp_path / "module.py", tmp_path / "cache"
    digests = {}
    for text in ("A = 1", "A = 2"):
        file.write_text(text)
        digests[text] = source_digest(file)
    monkeypatch.setattr(sources, "PACKAGE", tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    for text in (*digests, *digests):
        file.write_text(text)
        assert source_digest(file) == digests[text]

    entries = list(cache.glob("studyctl/sources/*"))
    assert {entry.read_text() for entry in entries} == set(digests.values())
    for entry in entries:
        entry.write_text(entry.read_text()[:5])
    assert source_digest(file) == digests["A = 2"]
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    assert source_digest(file) == digests["A = 2"]


def test_versions_are_those_that_importlib_reads():
    found = packages.versions()
    assert "numpy" in found and found == {name: version(name) for name in found}


def test_only_code_that_computes_is_pinned():
    names = own_modules()
    assert {"studyctl.spec.ltlf.dfa", "studyctl.runtime.kinds.temporal"} <= names.keys()
    assert "studyctl.spec.kinds.safety.settings" in names  # its defaults decide results
    assert not [name for name in names if ".control" in name or ".verify" in name]
    of_kinds = {name.rpartition(".")[2] for name in names if ".spec.kinds." in name}
    assert of_kinds.isdisjoint({"kind", "manifest", "rules", "costs", "files", "plan", "common"})


def test_a_module_is_found_without_running_its_package(tmp_path):
    (tmp_path / "arena/levels").mkdir(parents=True)
    (tmp_path / "arena/__init__.py").write_text("raise SystemExit")
    (tmp_path / "arena/levels/one.py").touch()
    assert find_module("arena.levels.one", [str(tmp_path)]) == tmp_path / "arena/levels/one.py"
    assert find_module("arena.levels.two", [str(tmp_path)]) is None
