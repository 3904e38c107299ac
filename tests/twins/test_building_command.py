import json
import re
from pathlib import Path

import pytest
import yaml
from studyctl.spec import load_study
from studyctl.spec.chats import read_chats, read_prompts, read_twins
from support.spec import ROOT
from support.tool_calls import SUBJECTS, answer, bfcl_rows, question, tool, write_rows

QUESTIONS, ANSWERS = bfcl_rows()


@pytest.fixture
def source(twins):
    return write_rows("rows.jsonl", QUESTIONS + ANSWERS)


def contents(folder="twins"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("folder", ["twins", "no: #ø, [1]"])
def test_the_printed_lines_make_a_valid_manifest(twins, source, folder):
    status, output, _ = twins(source, "--output", folder)
    task = yaml.safe_load(output[output.index("# For a manifest") :])
    variants = {"plain": {}, "held": {"cmr": task.pop("cmr")}}
    task |= {"model": "some/model", "budget": 10}
    manifest = {"kind": "cmr", "seeds": [0], "tasks": {"calls": task}, "variants": variants}
    Path("study.yaml").write_text(yaml.safe_dump(manifest | {"control": "plain"}), "utf-8")
    assert status == 0
    assert len(load_study(Path("study.yaml")).profiles) == 2
    assert task["twins"]["stop"] == {
        "held_out": f"{folder}/stop-held-out.jsonl",
        "decision_token": "<|im_end|>",
    }


def test_the_printed_counts_are_those_of_the_files(twins, source):
    output = twins(source)[1]
    readers = dict.fromkeys(("swap", "missing", "stop"), read_twins) | {"prompts": read_prompts}
    for name, read in readers.items():
        training, held_out = (len(read(f"twins/{name}{end}.jsonl")) for end in ("", "-held-out"))
        assert re.search(rf"\n  {name} +{training} +{held_out}\n", output)
    assert re.search(rf"\n  warmup +{len(read_chats('twins/warmup.jsonl'))} +-\n", output)
    assert re.search(r"stop +30  the answer is not several calls.*\(such as rows.jsonl:\d", output)


def test_files_are_replaced_only_by_force(twins, source):
    twins(source)
    first = contents()
    Path("twins/swap.jsonl").unlink()
    status, _, error = twins(source, "--seed", 1)
    assert (status, "--force" in error) == (2, True)
    assert contents() | {"swap.jsonl": first["swap.jsonl"]} == first
    assert "swap.jsonl" not in contents()

    status, output, _ = twins(source, "--seed", 1, "--family", "swap", "--force")
    assert status == 0
    assert contents()["prompts.jsonl"] != first["prompts.jsonl"]
    assert contents()["stop.jsonl"] == first["stop.jsonl"]
    assert "older files may belong to another split: missing-held-out.jsonl" in output


def test_a_source_is_never_replaced(twins):
    source = write_rows("twins/prompts.jsonl", QUESTIONS + ANSWERS)
    before = contents()
    status, _, error = twins(source, "--force")
    assert (status, "is a source" in error, contents()) == (2, True, before)


def test_a_family_on_one_side_is_flagged_and_left_out_of_the_manifest(twins):
    status, output, _ = twins(write_rows("rows.jsonl", QUESTIONS + ANSWERS[:2]))
    assert status == 0
    assert "Warning: stop has rows on one side of the split only" in output
    assert "stop" not in output[output.index("# For a manifest") :]


@pytest.mark.parametrize(
    ("rows", "arguments", "cause"),
    [
        (QUESTIONS, ["absent.jsonl"], "absent.jsonl: cannot read the file"),
        (QUESTIONS, ["--held-out", "20"], "between 0 and 1"),
        (QUESTIONS, ["--held-out", "nan"], "between 0 and 1"),
        (QUESTIONS, ["--max-characters", "9"], f"{2 * len(SUBJECTS)}  longer than 9 characters"),
        (QUESTIONS, ["--family", "stop"], "These sources give no twins"),
        (QUESTIONS, ["--output", "rows.jsonl"], "its folder is a file"),
        (ANSWERS, [], "Name their questions too"),
        ([*ANSWERS, answer("simple_tide", {"a": {}})], [], ":61: 'simple_tide' already has"),
        ([*QUESTIONS, {"text": "Hi"}], [], "rows.jsonl:61: the row is in no known format"),
        ([question("q", "Hi", tool("a"), 3)], [], "rows.jsonl:1: function[1] must be an object"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(twins, rows, arguments, cause):
    status, _, error = twins(write_rows("rows.jsonl", rows), *arguments)
    assert status == 2
    assert cause in error
    assert [path.name for path in Path().iterdir()] == ["rows.jsonl"]


def test_the_documented_rows_are_read(tmp_path):
    page = (ROOT / "docs/twins.md").read_text("utf-8")
    blocks = re.findall(r"(?s)```json\n(.*?)```", page)
    for read, block in zip((read_twins, read_twins, read_prompts, read_chats), blocks, strict=True):
        assert len(read(write_rows(tmp_path / "row.jsonl", [json.loads(block)]))) == 1
