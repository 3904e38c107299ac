"""Words, variables and horizons in a manifest mean what they seem to, or are refused."""

from pathlib import Path

import pytest
from studyctl.spec import InputError, Study, load_study
from studyctl.spec.kinds.safety.kind import needs
from studyctl.spec.loading import output_of
from studyctl.spec.records.fingerprints import Fingerprinter

MANIFESTS = Path(__file__).parents[2] / "manifests"


@pytest.fixture
def manifest(tmp_path):
    def write(task="", top=""):
        path = tmp_path / "study.yaml"
        path.write_text(
            f"seeds: [0]\ntasks:\n  mine:\n    {task}\n    env: mine:make\n    budget: 256\n"
            f"    objectives: {{a: {{formula: F goal}}}}\n{top}\n"
        )
        return path

    return write


@pytest.mark.parametrize(
    ("word", "meant"), [("no", "false"), ("Off", "false"), ("YES", "true"), ("None", "null")]
)
def test_an_ambiguous_word_is_refused_unless_quoted(manifest, word, meant):
    with pytest.raises(InputError, match=rf"4:20: tasks.mine.env_args.a\[0\]: .* Write {meant},"):
        load_study(manifest(f"env_args: {{a: [{word}]}}"))
    study = load_study(manifest(f"env_args: {{a: '{word}', axis: y, mode: none, on: 1}}"))
    assert study.arms[0].settings.env_args == {"a": word, "axis": "y", "mode": "none", "on": 1}


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("$PLACE", "here"),
        ("'${PLACE}'", "here"),
        ("data/$PLACE/x", "data/here/x"),
        ("$$PLACE", "$PLACE"),
        ("$FLAG", False),
        ("'$FLAG'", "false"),
        ("$5/step", "$5/step"),
        ("'^a/b$|$PLACE'", "^a/b$|$PLACE"),
    ],
)
def test_variables_in_env_args(manifest, monkeypatch, written, read):
    monkeypatch.setenv("PLACE", "here")
    monkeypatch.setenv("FLAG", "false")
    study = load_study(manifest(f"env_args: {{a: {written}}}"))
    assert study.profiles[0].settings.env_args == {"a": read}


@pytest.mark.parametrize("written", ["$PLACE", "data/$PLACE/x"])
def test_an_unset_variable_in_env_args_is_refused(manifest, monkeypatch, written):
    monkeypatch.delenv("PLACE", raising=False)
    with pytest.raises(Exception, match="variable PLACE is not set"):
        load_study(manifest(f"env_args: {{a: {written}}}"))


def test_variables_are_expanded_once_and_in_paths_alone(manifest, monkeypatch):
    monkeypatch.setenv("PLACE", "/data/$X")
    path = manifest(
        "env_args: {map: $PLACE/m, price: costs $5, text: a $PLACE/b, kept: $$PLACE/m}",
        "output: ${PLACE}/a$$b\nexecution: {executor: slurm, slurm: {python: $PLACE/python}}",
    )
    study = load_study(path)
    assert study.output == output_of(path) == Path("/data/$X/a$b")
    monkeypatch.delenv("PLACE")
    stored = Study.from_record(study.to_record())
    assert stored.manifest.execution.slurm.python == "/data/$X/python"
    arguments = {"map": "/data/$X/m", "price": "costs $5", "text": "a $PLACE/b", "kept": "$PLACE/m"}
    assert stored.arms[0].settings.env_args == arguments


@pytest.mark.parametrize("read", [load_study, output_of])
@pytest.mark.parametrize(
    ("output", "cause"),
    [("$ABSENT/a", "ABSENT is not set"), ("$BLANK/a", "BLANK is empty"), ("${A:-b}", "written")],
)
def test_a_variable_without_a_value_is_refused(manifest, monkeypatch, read, output, cause):
    monkeypatch.delenv("ABSENT", raising=False)
    monkeypatch.setenv("BLANK", "")
    with pytest.raises(InputError, match=f"8:9: output: .*{cause}"):
        read(manifest(top=f"output: {output}"))


def test_a_cmr_studys_files_are_paths(tmp_path, monkeypatch):
    path, text = tmp_path / "study.yaml", (MANIFESTS / "cmr-tool-calls.yaml").read_text()
    path.write_text(text.replace(" tool-calls/", " $ROWS/"))
    monkeypatch.setenv("ROWS", str(MANIFESTS / "tool-calls"))
    assert "$ROWS" not in str(load_study(path).to_record())
    monkeypatch.delenv("ROWS")
    with pytest.raises(InputError) as refusal:
        load_study(path)
    assert all("ROWS is not set" in line for line in str(refusal.value).splitlines())


def test_a_horizon_reaches_the_settings_and_the_digest(manifest):
    profiles = [load_study(manifest(f"horizon: {h}")).profiles[0] for h in ("", "none", "7")]
    assert [profile.settings.horizon for profile in profiles] == [None, "none", 7]
    chosen = [Fingerprinter()(profile).chosen["training"] for profile in profiles]
    assert ["horizon" in values for values in chosen] == [False, True, True]


def test_a_learned_graph_depends_on_the_horizon(tmp_path):
    (tmp_path / "study.yaml").write_text(
        "kind: safety\nseeds: [0]\ntasks: {t: {env: 'a:b', budget: 256, limit: 0.1, horizon: 4}}\n"
        "variants: {shielded: {shield: {enabled: true, graph: learned}}}"
    )
    settings = load_study(tmp_path / "study.yaml").arms[0].settings
    assert settings.model_dump(include=needs(settings)[0].of_task)["horizon"] == 4


@pytest.mark.parametrize(
    ("value", "cause"),
    [("0", "greater than or equal to 1"), ("None", "Did you mean 'none'"), ("20000", "exceeds")],
)
def test_a_bad_horizon_gets_one_error(manifest, value, cause):
    with pytest.raises(InputError, match=f"tasks.mine.horizon: .*{cause}") as refusal:
        load_study(manifest(f"horizon: {value}"))
    assert len(str(refusal.value).splitlines()) == 1
