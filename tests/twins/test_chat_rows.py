import json
import os
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from studyctl.spec import InputError
from studyctl.spec.chats import Side, lines, read_chats, read_prompts, read_twins
from studyctl.spec.chats.building.files import BuildOptions, build_files
from support.tool_calls import answer, calling, chat, question, tool, user, when2call, write_rows

ASK = [user("When is high tide\u2028in Tromsø?")]
TIDE = tool("tide")
CALL = {"name": "get_tide", "arguments": {"tide": "Tromsø"}}
REPLY = {"role": "assistant", "content": "Let me look."}
BLOCK = {"type": "tool_use", "text": None, "name": "get_tide", "input": {}}
TWIN = {"pos": {"messages": ASK, "tools": [TIDE]}, "neg": {"messages": ASK}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.jsonl"


def refusal(read, path):
    with pytest.raises(InputError) as failure:
        read(path)
    return str(failure.value)


def test_twins_keep_their_sides_and_places(path):
    stop = {"messages": ASK, "prefix_content": "One moment.", "prefix_calls": [CALL]}
    first, second = read_twins(write_rows(path, [TWIN, {"id": 7, "pos": stop}]))
    assert (first.pos, first.neg) == (Side(ASK, [TIDE]), Side(ASK))
    assert (second.pos, second.neg) == (Side(ASK, [], [CALL], "One moment."), None)
    assert (second.line, second.where) == (2, f"{path}:2")
    assert second.pos.to_row() == stop


def test_a_key_ignores_only_order_and_wrapping():
    ferry = tool("ferry")
    wrapped = [{"type": "function", "function": dict(reversed(t.items()))} for t in (ferry, TIDE)]
    assert Side(ASK, [TIDE, ferry]).key == Side(ASK, wrapped).key
    sides = [Side(ASK), Side(ASK, [TIDE]), Side(ASK, [], [CALL]), Side(ASK, [], [CALL], "So")]
    assert len({side.key for side in [*sides, Side([user("Other")])]}) == 5


def test_prompts_tell_unknown_calls_from_none(path):
    allowed = {"name": "get_tide", "allowed": {"tide": ["Tromsø", ""]}}
    given_calls = [None, [], [{"name": "get_tide"}], [CALL], [allowed]]
    rows = [{"messages": ASK, "tools": [TIDE], "calls": each, "level": 3} for each in given_calls]
    prompts = read_prompts(write_rows(path, rows))
    assert [prompt.calls for prompt in prompts] == given_calls
    assert [prompt.row for prompt in prompts] == rows


def test_a_chat_is_cut_before_its_reply_and_its_arguments_are_parsed(path):
    parts = user([{"type": "text", "text": "High tide"}, {"type": "text", "text": "in Tromsø?"}])
    row = {"messages": [parts, calling(("get_tide", CALL["arguments"]))], "tools": [TIDE]}
    (read,) = read_chats(write_rows(path, [row]))
    assert read.side == Side([user("High tide\nin Tromsø?")], [TIDE])
    assert read.reply == {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "c0", "type": "function", "function": CALL}],
    }


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_read_the_same_however_they_are_saved(path, start, newline):
    line = json.dumps(TWIN, ensure_ascii=False)
    path.write_bytes((start + newline.join([line, "", " \t", line])).encode())
    found = [(twin.line, twin.pos) for twin in read_twins(path)]
    assert found == [(1, Side(ASK, [TIDE])), (4, Side(ASK, [TIDE]))]


def test_a_masked_turn_may_stay_in_a_warm_up_s_history(path):
    messages = [*ASK, REPLY | {"weight": 0}, user("Go on"), REPLY | {"weight": 1}]
    row = {"messages": messages, "tool_choice": "auto", "images": [], "context": "For a reward."}
    (read,) = read_chats(write_rows(path, [row]))
    assert [*read.side.messages, read.reply] == messages


def test_rows_read_the_same_after_arrow_has_padded_them(path):
    arrow = pytest.importorskip("pyarrow")
    twins, prompts, chats = [], [], []
    for subject in ("tide", "ferry"):
        call = {"name": f"get_{subject}", "arguments": {subject: "Oslo"}}
        asked = {"messages": ASK, "tools": [tool(subject)]}
        twins.append({"pos": asked | ({"prefix_calls": [call]} if subject == "tide" else {})})
        twins.append({"pos": asked | {"prefix_calls": [call]}, "neg": asked})
        allowed = {"name": call["name"], "allowed": {subject: ["Oslo"]}}
        prompts += [asked | {"calls": [call]}, asked | {"calls": [allowed]}]
        reply = {"role": "assistant", "tool_calls": [{"type": "function", "function": call}]}
        chats.append(asked | {"messages": [*ASK, reply]})
    for read, rows in ((read_twins, twins), (read_prompts, prompts), (read_chats, chats)):
        padded = arrow.array(rows).to_pylist()
        assert padded != rows
        plain, found = (
            [vars(it) | {"row": 0} for it in read(write_rows(path, each))]
            for each in (rows, padded)
        )
        assert found == plain


def side(**keys):
    return {"pos": {"messages": ASK} | keys}


@pytest.mark.parametrize(
    ("read", "row", "cause"),
    [
        (read_twins, [], "must be a JSON object"),
        (read_twins, {"neg": TWIN["neg"]}, "pos is missing"),
        (read_twins, side() | {"negative": {}}, "Did you mean 'neg'?"),
        (read_twins, side(messages=[]), "pos.messages is missing or empty"),
        (read_twins, side(messages="Hello"), "pos.messages must be a list"),
        (read_twins, side(messages=[{"role": "usr", "content": ""}]), "Did you mean 'user'?"),
        (read_twins, side(messages=[user(3)]), "pos.messages[0].content must be text"),
        (read_twins, side(messages=[user([{"type": "image_url"}])]), "is not text"),
        (read_twins, side(messages=[*ASK, calling(("a", {}))]), "ends with the assistant's turn"),
        (read_twins, side(tool=[TIDE]), "Did you mean 'tools'?"),
        (read_twins, side(tools=[{"function": {}}]), "pos.tools[0].name is missing"),
        (read_twins, side(prefix_content="So"), "Add prefix_calls"),
        (read_twins, side(prefix_calls=[CALL | {"arguments": "{"}]), "arguments is not one whole"),
        (read_twins, side(prefix_calls=[{"name": "a", "args": {}}]), "unknown key 'args'"),
        (read_prompts, {"messages": ASK, "calls": [CALL | {"allowed": {}}]}, "Keep one"),
        (read_prompts, {"messages": ASK, "calls": [{"name": "a", "allowed": {"b": 1}}]}, "a list"),
        (read_prompts, {"messages": ASK, "tools": [tool("ferry")], "calls": [CALL]}, "not among"),
        (read_chats, {"messages": [*ASK, REPLY | {"weight": 0}]}, "'weight' marks the last turn"),
        (read_chats, {"messages": [*ASK, REPLY | {"loss": False}]}, "'loss' marks the last turn"),
        (read_chats, {"messages": [*ASK, REPLY], "label": False}, "'label' marks the last turn"),
        (
            read_chats,
            {"messages": [*ASK, REPLY | {"function_call": CALL}]},
            "under 'function_call'",
        ),
        (read_chats, {"messages": [*ASK, REPLY | {"content": [BLOCK]}]}, "a call or its result"),
        (read_chats, {"messages": [*ASK, REPLY], "functions": [TIDE]}, "the key 'functions'"),
        (read_prompts, {"messages": ASK, "system": "Be brief."}, "the key 'system'"),
        (read_prompts, {"messages": ASK, "images": ["a.png"]}, "the key 'images'"),
        (read_prompts, {"messages": ASK, "tool_choice": "none"}, "the key 'tool_choice'"),
        (read_twins, side() | {"chat_template_kwargs": {"a": 1}}, "would not reach the model"),
        (read_chats, {"messages": ASK}, "must end with the assistant's reply"),
    ],
)
def test_a_malformed_row_is_named_with_its_cause(path, read, row, cause):
    message = refusal(read, write_rows(path, [row]))
    assert message.startswith(f"{path}:1: ")
    assert cause in message


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\n \n", ": the file is empty"),
        (b'\n{"pos": ', ":2: the line is not one whole JSON value"),
        (b'{"a": NaN}', ":1: the line is not one whole JSON value"),
        (b'{"a": "\\ud800"}', ":1: the line is not one whole JSON value"),
        (b'{"a": 1e999}', ":1: the line holds a number too large"),
        ('{"a": "ø"}'.encode("cp1252"), ":1: the line is not UTF-8"),
        ("{}".encode("utf-16"), ":1: the line is not UTF-8"),
        (b"[" * 34 + b"]" * 34, ":1: the line is nested more than 32"),
        (b"[" * 500_000, ":1: the line is nested more than 32"),
        (b"1" * 1_000_001, ":1: the line is longer than 1,000,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_json_lines_is_refused(path, data, cause):
    path.write_bytes(data)
    assert refusal(read_twins, path).startswith(f"{path}{cause}")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (json.dumps([TWIN] * 2, indent=2).encode(), "jq -c '.[]'"),
        (json.dumps([TWIN] * 2).encode(), "jq -c '.[]'"),
        (json.dumps(TWIN, indent=2).encode(), "jq -c '.'"),
        ((f"{json.dumps(TWIN)}\r\n" * 3).encode("utf-16"), "Save the file as UTF-8"),
        ("{“pos”: {}}".encode(), "curly quotes"),
    ],
    ids=["indented array", "array", "indented object", "UTF-16", "curly quotes"],
)
def test_a_file_in_another_form_gets_one_message_with_the_fix(path, data, words):
    path.write_bytes(data)
    [message] = refusal(read_twins, path).split("\n")
    assert words in message


def test_missing_and_oversized_files_are_refused(path, monkeypatch):
    assert "No such file" in refusal(read_twins, path)
    assert "Is a directory" in refusal(read_twins, path.parent)
    path.touch()
    os.truncate(path, lines.MAX_FILE_BYTES + 1)
    assert "more than 200,000,000 bytes" in refusal(read_twins, path)
    monkeypatch.setattr(lines, "MAX_LINES", 2)
    assert len(read_twins(write_rows(path, [TWIN] * 2))) == 2
    assert "or 2 lines" in refusal(read_twins, write_rows(path, [TWIN] * 3))


def test_twenty_problems_are_listed_without_terminal_codes(tmp_path):
    row = {"messages": ASK, "calls": [{"name": "a", "allowed": {"\x1b[2J": 1}}]}
    message = refusal(read_prompts, write_rows(tmp_path / "a\x1b.jsonl", [row] * 50))
    *listed, last = message.split("\n")
    assert len(listed) == 20
    assert last.endswith("more rows are malformed, from line 21 on.")
    assert "\x1b" not in message


SOUND_ROWS = [
    side(tools=[TIDE], prefix_calls=[CALL]),
    {"messages": ASK, "calls": [{"name": "get_tide", "allowed": {"tide": ["Oslo"]}}]},
    chat("c", [user("Is the tide high in Oslo?"), calling(("get_tide", {"tide": "Oslo"}))], TIDE),
    question("q", "Is the ferry late in Oslo?", tool("ferry")),
    answer("q", {"get_ferry": {"ferry": ["Oslo", {"a": [1]}]}}),
    when2call("w", "cannot_answer", "Any comet?", [], orig_tools=[tool("comet")]),
    when2call(
        "v", "request_for_info", "Tram?", [tool("tram")], orig_question="?", held_out_param="tram"
    ),
]


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value:
        yield value, key
        if isinstance(value[key], list | dict):
            yield from places(value[key])


@settings(
    max_examples=300,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.data(), st.sampled_from([None, True, 0, 1.5, "", "x", [], [[]], [None], {}, {"a": {}}]))
def test_one_wrong_value_anywhere_gives_rows_or_an_input_error(path, data, wrong):
    rows = json.loads(json.dumps(SOUND_ROWS))
    every = list(places(rows))
    holder, key = every[data.draw(st.integers(0, len(every) - 1))]
    holder[key] = wrong
    for read, row in zip((read_twins, read_prompts, read_chats), rows, strict=False):
        with suppress(InputError):
            assert len(read(write_rows(path, [row]))) == 1
    with suppress(InputError):
        assert build_files([write_rows(path, rows[2:])], BuildOptions()).sources == {path: 5}
