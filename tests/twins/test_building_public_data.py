"""On BFCL and When2Call, which are not part of the project. docs/twins.md names the files."""

import json
import os
from pathlib import Path

import jsonschema
import pytest
from studyctl.spec.chats import read_chats, read_prompts, read_twins
from studyctl.spec.chats.building.files import BuildOptions, build_files
from studyctl.spec.chats.building.output import write_files
from studyctl.spec.chats.rows import function_of
from support.tool_calls import names

FOLDER = os.environ.get("STUDYCTL_TOOL_CALL_DATA")
FAMILIES = ("swap", "missing", "stop")
pytestmark = pytest.mark.skipif(not FOLDER, reason="STUDYCTL_TOOL_CALL_DATA names no folder")


def rows_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture(scope="module", params=[0, 1])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins")
    sources = sorted(Path(FOLDER).glob("*.jsonl"))
    write_files(build_files(sources, BuildOptions(seed=request.param)), folder)
    return folder


def test_each_family_has_twins_that_differ_in_one_part(folder):
    for family, part, fewest in zip(
        FAMILIES, ("tools", "messages", "prefix_calls"), (700, 80, 195), strict=True
    ):
        training, held_out = (read_twins(folder / f"{family}{e}.jsonl") for e in ("", "-held-out"))
        assert len(training) + len(held_out) >= fewest
        assert 0.1 < len(held_out) / (len(training) + len(held_out)) < 0.35
        for twin in training + held_out:
            pos, neg = twin.pos.to_row(), twin.neg.to_row()
            assert {key for key in pos | neg if pos.get(key) != neg.get(key)} == {part}
    assert len(read_chats(folder / "warmup.jsonl")) > 800


def test_nothing_leaks(folder):
    def traces(end):
        found = set()
        for path in folder.iterdir():
            for row in rows_of(path) if ("held-out" in path.name) == bool(end) else ():
                found.add(("id", row["id"]))
                for side in (row["pos"], row["neg"]) if "pos" in row else (row,):
                    asked = [m["content"] for m in side["messages"] if m["role"] == "user"]
                    found.add(("request", asked[-1].lower()))
        for prompt in read_prompts(folder / f"prompts{end}.jsonl"):
            found.update(("tool", call["name"]) for call in prompt.calls)
        for twin in read_twins(folder / f"swap{end}.jsonl"):
            swapped = set(names(twin.pos.tools)) ^ set(names(twin.neg.tools))
            needed = len(twin.pos.tools) == 1
            found.update(("tool", n) for n in swapped if needed or n in names(twin.neg.tools))
        return found

    training, held_out = traces(""), traces("-held-out")
    assert len(held_out) > 300
    assert training & held_out == set()


def test_every_tool_has_a_valid_json_schema(folder):
    prompts = read_prompts(folder / "prompts-held-out.jsonl")
    assert len(prompts) > 100
    for prompt in prompts:
        for tool in prompt.side.tools:
            jsonschema.Draft7Validator.check_schema(function_of(tool)["parameters"])
