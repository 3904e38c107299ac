import json
import re

import jsonschema
import pytest
import yaml
from studyctl.spec import compile_ltlf
from support.generated import generated_files
from support.spec import ROOT, changed, load


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


@pytest.fixture(scope="module")
def validator():
    schema = json.loads((ROOT / "schemas" / "temporal.schema.json").read_text("utf-8"))
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def as_an_editor_reads(text):
    """Editors follow YAML 1.2, where 3e-4 is a number. PyYAML wants 3.0e-4."""
    return yaml.safe_load(re.sub(r"\b(\d)e-", r"\1.0e-", text))


def test_generated_files_are_current():
    for path, text in generated_files().items():
        assert path.read_text("utf-8") == text, "run: python tests/support/generated.py"


def test_the_schema_accepts_the_shipped_and_documented_manifests(validator, tmp_path):
    texts = [path.read_text("utf-8") for path in (ROOT / "manifests").glob("*.yaml")]
    for text in texts + re.findall(r"(?s)```yaml\n(.*?)```", page("manifest.md")):
        validator.validate(as_an_editor_reads(text))
        assert load(tmp_path, text).warnings == ()


@pytest.mark.parametrize(
    "changes",
    [{"sedes": [1]}, {"seeds": [-1]}, {"task.training.gamma": 2}, {"families.bound": "normal"}],
)
def test_the_schema_refuses(validator, changes):
    assert validator.is_valid(changed({}))
    assert not validator.is_valid(changed(changes))


def test_the_formula_page_is_right():
    text = page("formulas.md")
    exec(re.search(r"(?s)```python\n(.*?)```", text)[1], {})
    rows = re.findall(r"(?m)^\| `(.+)` \| .+ \| (\d+) \|$", text)
    assert len(rows) == 5
    for formula, states in rows:
        assert compile_ltlf(formula).num_states == int(states)
