import json
import re
from functools import cache

import jsonschema
import pytest
import yaml
from studyctl.spec import compile_ltlf
from support.generated import PAGES, generated_files
from support.manual import blocks
from support.spec import ROOT, changed, load


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


@cache
def validator(kind="temporal"):
    schema = json.loads((ROOT / "schemas" / f"{kind}.schema.json").read_text("utf-8"))
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def as_an_editor_reads(text):
    """Editors follow YAML 1.2, where 3e-4 is a number. PyYAML wants 3.0e-4."""
    return yaml.safe_load(re.sub(r"\b(\d)e-", r"\1.0e-", text))


def test_generated_files_are_current():
    for path, text in generated_files().items():
        assert path.read_text("utf-8") == text, "run: python tests/support/generated.py"


def test_the_schema_accepts_the_shipped_and_documented_manifests(tmp_path):
    texts = [path.read_text("utf-8") for path in (ROOT / "manifests").glob("*.yaml")]
    texts += [
        block
        for name in (*PAGES.values(), "seeds.md", "tuning.md")
        for block in blocks(name, "yaml")
    ]
    (tmp_path / "tool-calls").symlink_to(ROOT / "manifests/tool-calls")
    for text in texts:
        study = load(tmp_path, text)
        validator(study.kind).validate(as_an_editor_reads(text))
        # The shipped safety study shows on purpose what opponents that learn do to a model of them.
        assert [warning for warning in study.warnings if "voids" not in warning] == []


@pytest.mark.parametrize(
    "changes",
    [{"sedes": [1]}, {"seeds": [-1]}, {"task.training.gamma": 2}, {"families.bound": "normal"}],
)
def test_the_schema_refuses(changes):
    assert validator().is_valid(changed({}))
    assert not validator().is_valid(changed(changes))


def test_the_formula_page_is_right():
    text = page("formulas.md")
    exec(blocks("formulas.md")[0], {})
    rows = re.findall(r"(?m)^\| `(.+)` \| .+ \| (\d+) \|$", text)
    assert len(rows) == 5
    for formula, states in rows:
        assert compile_ltlf(formula).num_states == int(states)
