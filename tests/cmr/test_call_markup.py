"""Calls as text: what is one, what is a broken one, and what is none."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studyctl.spec.chats.markup import read_markup

OSLO = {"name": "weather", "arguments": {"city": "Oslo"}}
ARGUMENTS = json.dumps(OSLO["arguments"])
TAGGED = f"<tool_call>{json.dumps(OSLO)}</tool_call>"
LLAMA = f'{{"name": "weather", "parameters": {ARGUMENTS}}}'
# Each is split where it can no longer be anything but a call.
WRITTEN = [
    ("<tool_call>", f"\n{json.dumps(OSLO)}\n</tool_call>"),
    ("<tool_call>", "<function=weather><parameter=city>Oslo</parameter></function></tool_call>"),
    ("<tool_call>", "weather\n<arg_key>city</arg_key>\n<arg_value>Oslo</arg_value>\n</tool_call>"),
    ("<function=", f"weather>{ARGUMENTS}</function>"),
    ('{"name": "weather"', f', "parameters": {ARGUMENTS}}}'),
    ('{"type": "function", "name": "weather"', f', "parameters": {ARGUMENTS}}}'),
    ("<|python_tag|>", LLAMA),
    ("<|python_tag|>", json.dumps(OSLO)),
    ("<|python_tag|>", 'weather.call(city="Oslo")'),
    ("[TOOL_CALLS]", f" [{json.dumps(OSLO)}]"),
    ("[TOOL_CALLS]", f"weather[ARGS]{ARGUMENTS}"),
    ("[TOOL_CALLS]", f"weather[CALL_ID]a1b2c3d4e[ARGS]{ARGUMENTS}"),
    ("<|tool_call>", 'call:weather{city:<|"|>Oslo<|"|>}<tool_call|>'),
    ("<|tool_call>", 'call:weather{<|"|>city<|"|>: <|"|>Oslo<|"|>}<tool_call|>'),
    (" to=", f"functions.weather<|channel|>commentary json<|message|>{ARGUMENTS}"),
    ("<|channel|>commentary to=", f"functions.weather <|constrain|>json<|message|>{ARGUMENTS}"),
    ("<|tool_call_start|>", "[weather(city='Oslo')]<|tool_call_end|>"),
    ("<function_calls>", 'weather(city="Oslo")</function_calls>'),
]


def read(text, tools=({"name": "weather"},)):
    reading = read_markup(text, tools)
    return [call.to_row() for call in reading.calls], reading.is_broken


@pytest.mark.parametrize(("opening", "rest"), WRITTEN)
def test_a_call_is_read_and_is_broken_wherever_it_is_cut(opening, rest):
    assert read(opening + rest) == ([OSLO], False)
    for length in range(len(rest)):
        assert read(opening + rest[:length]) == ([], True)


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "Alice", "age": 3}',
        '{"name": "weather", "description": "A tool", "parameters": {}}',
        json.dumps(OSLO),
        f"Send this:\n```json\n{LLAMA}\n```",
        "<b>Set to=functions.weather</b>",
        "<|channel|>final<|message|>Write to=functions.weather",
        f"<think>{TAGGED}</think>No.",
        f"<think>Perhaps {TAGGED}",
        f"The prompt opened this thought: {TAGGED}</think>No.",
        "The prompt opened this thought of <tool_call> tags.</think>No.",
        "[THINK][TOOL_CALLS]weather[ARGS]{}[/THINK]No.",
        "<|channel>thought\n<|tool_call>call:weather{}<tool_call|><channel|>No.",
        f"<|channel|>analysis<|message|>{TAGGED}<|end|>",
    ],
)
def test_replies_and_thoughts_are_no_calls(text):
    assert read(text) == ([], False)


@pytest.mark.parametrize(
    "text",
    [
        f"<think>Hm.</think>\n{LLAMA}",
        f"Of <tool_call> tags.</think>{TAGGED}",
        f"<think></think>{TAGGED}</think>",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant" + "".join(WRITTEN[14]),
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant" + "".join(WRITTEN[15]),
    ],
)
def test_a_call_may_follow_a_thought(text):
    assert read(text) == ([OSLO], False)


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "weather", "arguments": {"city": NaN}}</tool_call>',
        '<tool_call>{"name": "weather", "arguments": [1]}</tool_call>',
        '<tool_call>{"name": "weather", "city": "Oslo"}</tool_call>',
        '<tool_call>{"name": 3}</tool_call>',
        "<tool_call></tool_call>",
        "<tool_call>{<think></think>",
        "<tool_call><function=weather>Oslo</function></tool_call>",
        "<tool_call>weather<arg_key>city</arg_key></tool_call>",
        "[TOOL_CALLS][]",
        "<|tool_call>call:weather{city:Oslo}<tool_call|>",
        "<|python_tag|>print(open('secret').read())",
        "<function_calls>weather(x-id=1)</function_calls>",
        "<function_calls>my weather(city=1)</function_calls>",
        "<function_calls>a-weather(city=1)</function_calls>",
        "<function_calls>weather(city=[1][0])</function_calls>",
        "<function_calls>weather(city=f'{1}')</function_calls>",
        pytest.param("<tool_call>" + '{"a":' * 100_000, id="deep JSON"),
        pytest.param("<|tool_call>call:f{a:" + "[" * 100_000, id="deep Gemma"),
        pytest.param("<|python_tag|>f(a=" + "-" * 100_000 + "1)", id="deep Python"),
    ],
)
def test_a_malformed_call_is_broken(text):
    assert read(text) == ([], True)


def test_the_text_around_calls_is_kept_without_thoughts():
    reading = read_markup(f"<think>Hm.</think>\nOne moment.\n{TAGGED}\n{TAGGED}")
    assert (reading.content, len(reading.calls)) == ("One moment.", 2)
    assert read(f"{LLAMA}; {LLAMA}") == ([OSLO, OSLO], False)


@pytest.mark.parametrize(
    "inner", [repr(OSLO), json.dumps(OSLO | {"arguments": ARGUMENTS}), LLAMA, json.dumps([OSLO])]
)
def test_what_servers_reject_within_tags_is_broken(inner):
    text = f"<tool_call>\n{inner}\n</tool_call>"
    assert read(text) == ([], True)


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "null", "null"),
        ({"type": "str, optional"}, "5", "5"),
        ({"type": "boolean"}, "True", True),
        ({"type": "integer"}, "five", "five"),
        ({"type": "integer"}, '"5"', '"5"'),
        ({"type": ["string", "null"]}, "5", "5"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "None", None),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"$ref": "#/$defs/Code"}, "1", "1"),
        ({"type": "dict"}, "{'a': [None, -1.5]}", {"a": [None, -1.5]}),
        (None, "[1]", [1]),
    ],
)
def test_the_schema_types_bare_text(schema, text, value):
    parameters = {"properties": {"x": schema}, "$defs": {"Code": {"type": "string"}}}
    written = f"<tool_call><function=f><parameter=x>\n{text}\n</parameter></function></tool_call>"
    (call,), _ = read(written, [{"name": "f", "parameters": parameters}])
    assert repr(call["arguments"]["x"]) == repr(value)


PIECES = [*(part for pair in WRITTEN for part in pair), "<think>", "</think>", *'{}[]"\0\n\ud800']


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=6))
def test_any_text_gives_calls_that_json_can_hold(pieces):
    calls, _ = read("".join(pieces))
    assert json.loads(json.dumps(calls, allow_nan=False)) == calls
