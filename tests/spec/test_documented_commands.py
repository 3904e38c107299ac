import re
import shlex

import pytest
import yaml
from studyctl.cli import app
from studyctl.spec import load_study
from support.manual import blocks
from support.spec import ROOT, load
from typer.main import get_command

COMMANDS = [
    pytest.param(found[1], id=f"{page.name}: {found[1].partition('#')[0].strip()}")
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for block in blocks(page, "(?:sh|console)")
    for line in block.replace("\\\n", " ").splitlines()
    if (found := re.match(r"\s*(?:\$ )?(?:nohup |\w+=\S+ )*(?:\S+/)?studyctl (.*)", line))
]


def test_the_commands_are_found():
    assert len(COMMANDS) > 20


@pytest.mark.parametrize("line", COMMANDS)
def test_a_documented_command_parses_and_its_manifest_is_valid(line):
    name, *arguments = shlex.split(re.split(r" (?:\d?>|[|&])", line)[0], comments=True)
    assert not get_command(app).commands[name].make_context(name, list(arguments)).args
    for argument in arguments:
        if re.fullmatch(r"(manifests|examples)/.*\.ya?ml", argument):
            assert load_study(ROOT / argument).profiles


def test_the_statistics_page_shows_the_defaults(tmp_path):
    shown = yaml.safe_load(blocks("statistics.md", "yaml")[0])
    defaults = load(tmp_path, {}).manifest.families.model_dump(mode="json", exclude_none=True)
    assert shown == {"families": defaults}
