"""The same chats give the same files, in whichever layout they are written."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from studyctl.spec.chats.building.files import BuildOptions, build_files
from studyctl.spec.chats.layouts.conversation import read_conversation
from studyctl.spec.chats.lines import RowError, Unusable
from support import chat_layouts as layouts
from support.chat_layouts import LAYOUTS, Calls, openai, random_chats, schema
from support.tool_calls import SUBJECTS, calling, user, write_rows

pytestmark = pytest.mark.slow
TIDE = schema("tide")
ASK = "How is the tide in Oslo?"
CALL = {"name": "get_tide", "arguments": {"tide": "Oslo"}}


def built(folder, rows):
    files = build_files([write_rows(folder / "chats.jsonl", rows)], BuildOptions()).files()
    return {name: [json.loads(line) for line in lines] for name, lines in files.items()}


@pytest.mark.parametrize("one_agent", [False, True])
def test_every_layout_gives_the_same_files(tmp_path, one_agent):
    chats = list(random_chats(0, 14, one_agent=one_agent))
    wanted = built(tmp_path, [openai(*chat) for chat in chats])
    assert {"swap.jsonl", "swap-held-out.jsonl", "stop.jsonl", "again.jsonl"} <= wanted.keys()
    for layout in LAYOUTS:
        assert built(tmp_path, [layout(*chat) for chat in chats]) == wanted, layout.__name__


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_read_as_the_same_chat(layout):
    for chat in random_chats(2, 40):
        found, wanted = read_conversation(layout(*chat)), read_conversation(openai(*chat))
        assert (found.messages, found.tools) == (wanted.messages, wanted.tools)
        assert (found.withheld, found.lost) == ({}, [])


@pytest.mark.parametrize("one_agent", [False, True])
@pytest.mark.parametrize("layout", [layouts.transformers, layouts.bedrock, layouts.gemini])
def test_arrow_s_padding_changes_nothing(tmp_path, layout, one_agent):
    arrow = pytest.importorskip("pyarrow")
    rows = [layout(*chat) for chat in random_chats(3, 8, one_agent=one_agent)]
    padded = arrow.array(rows).to_pylist()
    assert '"tide": null' in json.dumps(padded)
    assert built(tmp_path, padded) == built(tmp_path, rows)


NULLABLE = {"anyOf": [{"type": "string"}, {"type": "null"}]}


@pytest.mark.parametrize(
    ("declared", "required", "form", "stays"),
    [
        (NULLABLE, False, "object", True),
        (NULLABLE, False, "padded text", True),
        (NULLABLE, False, "padded object", False),
        (NULLABLE, True, "padded object", True),
        ({"type": ["string", "null"]}, False, "object", True),
        ({"type": "string"}, False, "object", False),
        (None, False, "padded text", False),
    ],
)
def test_a_real_null_argument_stays(declared, required, form, stays):
    properties = {"tide": {"type": "string"}} | ({"buoy": declared} if declared else {})
    parameters = {"type": "object", "properties": properties, "required": ["buoy"] * required}
    arguments = {"tide": "Oslo", "buoy": None}
    write = openai if "text" in form else layouts.transformers
    row = write(
        "", [TIDE | {"parameters": parameters}], [ASK, Calls([("get_tide", arguments, "")])]
    )
    if "padded" in form:
        row["messages"][0]["tool_calls"] = None
    (call,) = read_conversation(row).messages[1]["tool_calls"]
    assert call["function"]["arguments"] == (arguments if stays else {"tide": "Oslo"})


REPLY = calling(("get_tide", {"tide": "Oslo"}))
del REPLY["tool_calls"][0]["id"]
LEGACY = {"role": "assistant", "content": None, "function_call": REPLY["tool_calls"][0]["function"]}
WRONG = {"role": "assistant", "content": "No idea."}


@pytest.mark.parametrize(
    "row",
    [
        {
            "messages": [user(ASK), LEGACY],
            "functions": [TIDE],
            "function_call": "auto",
            "tools": None,
        },
        {"prompt": [user(ASK)], "completion": [REPLY], "label": True},
        {"prompt": ASK, "completion": f"<tool_call>{json.dumps(CALL)}</tool_call>"},
        {"prompt": [user(ASK)], "chosen": [REPLY], "rejected": [WRONG]},
        {"chosen": [user(ASK), REPLY], "rejected": [user(ASK), WRONG]},
        {"messages": [user(ASK), REPLY], "rejected_response": "No idea."},
        {"messages": json.dumps([user(ASK), REPLY])},
        {"messages": [user(ASK)], "response": {"choices": [{"message": REPLY}]}},
        {"query": ASK, "answers": json.dumps([CALL])},
        {"instruction": ASK, "input": "", "output": json.dumps(CALL)},
    ],
    ids=lambda row: "+".join(row),
)
def test_layouts_of_one_exchange(row):
    found = read_conversation({"tools": json.dumps([TIDE])} | row)
    call = {"id": "call00001", "type": "function", "function": CALL}
    assert found.messages == [user(ASK), {"role": "assistant", "content": "", "tool_calls": [call]}]
    assert (found.tools, found.withheld) == ([{"type": "function", "function": TIDE}], {})


def test_xlam_s_signatures_become_schemas_and_its_empty_answer_is_no_call():
    parameters = {
        "port": {"type": "str", "description": "Where."},
        "hours": {"type": "List[int]"},
        "unit": {"type": "str, optional"},
        "days": {"type": "int", "default": 1},
    }
    row = {
        "query": ASK,
        "answers": "[]",
        "tools": json.dumps([{"name": "a", "parameters": parameters}]),
    }
    found = read_conversation(row)
    assert found.tools[0]["function"]["parameters"] == {
        "type": "object",
        "properties": {
            "port": {"type": "string", "description": "Where."},
            "hours": {"type": "array", "items": {"type": "integer"}},
            "unit": {"type": "string"},
            "days": {"type": "integer", "default": 1},
        },
        "required": ["port", "hours"],
    }
    assert (found.messages[1], found.withheld) == ({"role": "assistant", "content": ""}, {})


def test_an_id_that_all_chats_have_links_none(tmp_path):
    rows = [
        {
            "id": 1,
            "query": f"Any {subject}?",
            "answers": [{"name": f"get_{subject}", "arguments": {}}],
            "tools": [schema(subject)],
        }
        for subject in SUBJECTS[:8]
    ]
    files = built(tmp_path, rows)
    assert len(files["swap.jsonl"]) + len(files["swap-held-out.jsonl"]) == 8


def test_toolace_s_names_and_values_need_not_be_python_s():
    tool = {"name": "Tide Tables API", "parameters": {"type": "dict", "properties": {}}}
    values = """from="a, b)", x-id=[1, (2, 3)], deep={'on': true}"""
    text = f"[Tide Tables API({values}), Tide Tables API()]"
    turns = [{"from": "user", "value": ASK}, {"from": "assistant", "value": text}]
    system = f"Never call twice for one port. Today is Monday. Functions: {json.dumps([tool])}"
    first, _, reply = read_conversation({"system": system, "conversations": turns}).messages
    assert first["content"] == "Never call twice for one port. Today is Monday."
    assert [call["function"]["arguments"] for call in reply["tool_calls"]] == [
        {"from": "a, b)", "x-id": [1, [2, 3]], "deep": {"on": True}},
        {},
    ]


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value:
        yield value, key
        if isinstance(value[key], list | dict):
            yield from places(value[key])


@settings(
    max_examples=400, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(
    st.sampled_from(LAYOUTS),
    st.integers(0, 10_000),
    st.sampled_from([None, True, 0, 1.5, "", "x", "[", "f(", [], [[]], [None], {}, {"a": {}}]),
)
def test_one_wrong_value_gives_a_reason_or_a_chat(layout, place, wrong):
    steps = [ASK, Calls([("get_tide", {"tide": "Oslo"}, "3 m")] * 2), layouts.Answer("High.")]
    row = json.loads(json.dumps(layout("Be brief.", [TIDE], steps)))
    every = list(places(row))
    holder, key = every[place % len(every)]
    holder[key] = wrong
    try:
        found = read_conversation(row)
    except (RowError, Unusable) as reason:
        assert str(reason)
    else:
        called = [call["id"] for turn in found.messages[:-1] for call in turn.get("tool_calls", [])]
        assert called == [turn["tool_call_id"] for turn in found.messages if turn["role"] == "tool"]
