"""docs/tutorial.md and examples/tutorial, and the links of the glossary."""

import re

import pytest
from studyctl.cli import app
from studyctl.spec import load_study
from support.manual import blocks
from support.spec import ROOT
from typer.testing import CliRunner

EXAMPLE = ROOT / "examples/tutorial"


@pytest.mark.parametrize(("language", "name"), [("python", "ranked.py"), ("yaml", "study.yaml")])
def test_the_listings_are_the_examples_files(language, name):
    assert blocks("tutorial.md", language) == [(EXAMPLE / name).read_text("utf-8")]


def test_the_manifest_is_valid_as_the_page_shows(monkeypatch):
    monkeypatch.chdir(EXAMPLE)
    assert not load_study(EXAMPLE / "study.yaml").warnings
    result = CliRunner().invoke(app, ["validate"])
    assert result.exit_code == 0
    assert any(result.output in block for block in blocks("tutorial.md", "console"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text("utf-8"))
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("name", ["tutorial.md", "glossary.md"])
def test_every_link_leads_somewhere(name):
    page = ROOT / "docs" / name
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
