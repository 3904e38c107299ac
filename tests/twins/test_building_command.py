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
    assert task["twins"]["stop"] == {"held_out": f"{folder}/stop-held-out.jsonl"}
    assert "decision_token" not in output


def test_the_printed_counts_are_those_of_the_files(twins, source):
    output = twins(source)[1]
    readers = dict.fromkeys(("swap", "missing", "stop"), read_twins) | {"prompts": read_prompts}
    for name, read in readers.items():
        training, held_out = (len(read(f"twins/{name}{end}.jsonl")) for end in ("", "-held-out"))
        assert re.search(rf"\n  {name} +{training} +{held_out}\n", output)
    assert re.search(rf"\n  warmup +{len(read_chats('twins/warmup.jsonl'))} +-\n", output)
    assert re.search(
        r"stop +30  the answer is not several calls.*\(first at rows.jsonl:1\)", output
    )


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
        ([{"text": "Hi"}] * 2, [], "rows.jsonl:2: the row is in no known format"),
        ([], [], "rows.jsonl: the file is empty"),
        ([question("q", "Hi", tool("a"), 3)], [], "rows.jsonl:1: function[1] must be an object"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(twins, rows, arguments, cause):
    status, _, error = twins(write_rows("rows.jsonl", rows), *arguments)
    assert status == 2
    assert cause in error
    assert [path.name for path in Path().iterdir()] == ["rows.jsonl"]


def test_odd_rows_are_counted_and_change_nothing_else(twins, source):
    twins(source, "--output", "clean")
    odd = [b'{"messages": [', b"[1]", b'{"text": "Hi"}', b'{"a": "\xf8"}', b"1" * 1_000_001]
    source.write_bytes(
        b"\n".join([b'[{"a": 1}]', *odd, b'{"conversations": [', source.read_bytes()])
    )
    status, output, _ = twins(source)
    assert (status, contents()) == (0, contents("clean"))
    counts = re.findall(r"\n  source +(\d+)  (.{20}).*first at rows.jsonl:(\d)", output)
    assert sorted(counts) == [
        ("1", "the line is longer t", "6"),
        ("1", "the line is not UTF-", "5"),
        ("1", "the row is in no kno", "4"),
        ("2", "a row must be a JSON", "1"),
        ("2", "the line is not one ", "2"),
    ]


def test_a_question_with_two_answers_is_skipped(twins):
    rows = [*QUESTIONS, *ANSWERS, answer("simple_tide", {"get_tide": {}}), answer("none")]
    output = twins(write_rows("rows.jsonl", rows))[1]
    assert "1  the question has two answers that differ" in output
    assert "1  an answer to no question that was read (first at rows.jsonl:122)" in output
    assert not any(b"simple_tide" in data for data in contents().values())


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(QUESTIONS + ANSWERS),
        "\ufeff\r\n" + json.dumps(QUESTIONS + ANSWERS, indent=2).replace("\n", "\r\n") + "\r\n",
        "\n".join(json.dumps(row, indent=1) for row in QUESTIONS + ANSWERS),
    ],
    ids=["array", "indented array", "indented objects"],
)
def test_json_gives_the_same_files_as_json_lines(twins, source, text):
    twins(source, "--output", "lines")
    Path("rows.json").write_bytes(text.encode())
    assert "(first at rows.json[0])" in twins("rows.json")[1]
    assert contents() == contents("lines")


@pytest.mark.parametrize("end", [-1, -2, -40])
def test_an_array_that_is_cut_short_is_an_error(twins, end):
    Path("rows.json").write_text(json.dumps(QUESTIONS, indent=1)[:end], "utf-8")
    status, _, error = twins("rows.json")
    assert (status, "broken or cut short" in error) == (2, True)


def test_the_documented_rows_are_read(tmp_path):
    page = (ROOT / "docs/twins.md").read_text("utf-8")
    blocks = re.findall(r"(?s)```json\n(.*?)```", page)
    for read, block in zip((read_twins, read_twins, read_prompts, read_chats), blocks, strict=True):
        assert len(read(write_rows(tmp_path / "row.jsonl", [json.loads(block)]))) == 1
