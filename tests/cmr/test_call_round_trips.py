"""Calls that TRL's real chat templates render are read back, and earn the built-in reward."""

import json
import random
import re

import pytest
from studyctl.runtime.cmr.template import ChatTemplate, call_turn, plain_turn
from studyctl.runtime.cmr.training.reward import tool_call_reward
from studyctl.spec.chats import Side
from studyctl.spec.chats.layouts.conversation import read_conversation
from studyctl.spec.chats.markup import read_markup
from support.templates import stops_of, template_tokenizer
from trl.chat_template_utils import add_response_schema, parse_response

pytestmark = pytest.mark.slow

ONE_CALL = ("llama3_1", "llama3_2", "gptoss")
TEMPLATES = (
    *("qwen2_5", "qwen3", "qwen3_instruct_2507", "qwen3_5_nothink", "qwen3_6", "qwen3_coder"),
    *("qwen3_coder_v2", "nemotron_3_nano", "mistral_7b_v0_3", "mistral_nemo", "mistral_medium_3_5"),
    *("gemma4", "gemma4_v5", "glm4moe", "glm4_7", "glm5", "lfm2_v2", "olmo3_instruct", *ONE_CALL),
)
TEXTS = ("Oslo", "75001", "true", "1.50", "Zürich 東京 🙂", 'say "hi"', "it's", "a\nb", "{a: [1,")
MARKUP = (
    *("", " padded ", "\nlines\n", "back\\slash\\n", "null", '"quoted"', '{"a": 1}'),
    *("</tool_call>", "<tool_call>", "</think>", "<think>", "a</parameter>b", "a</arg_value>b"),
    "[TOOL_CALLS]",
)
PLAIN = {"names": ["find", "get_time"], "keys": ["a", "b"], "texts": TEXTS, "numbers": [0, -3, 2.5]}
AWKWARD = {
    "names": ["maps.find", "get_time"],
    "keys": ["a", "b c", "é"],
    "texts": TEXTS + MARKUP,
    "numbers": [0, -3, 2.5, 1e-7],
}
TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array"}


def value(rng, pool, depth=2):
    kind = rng.randrange(7 if depth else 5)
    if kind == 5:
        return [value(rng, pool, depth - 1) for _ in range(rng.randrange(3))]
    if kind == 6:
        return {key: value(rng, pool, depth - 1) for key in rng.sample(pool["keys"], 2)}
    return rng.choice(pool["texts"] if kind < 3 else [*pool["numbers"], True, False])


def examples(name, pool, count):
    """Seeded calls, with a request that offers their tools."""
    rng = random.Random(0)
    for _ in range(count):
        calls, tools = [], []
        for tool in pool["names"][: 1 if name in ONE_CALL else rng.randint(1, 2)]:
            arguments = {f"key_{index}": value(rng, pool) for index in range(rng.randrange(5))}
            properties = {
                key: {"type": TYPES.get(type(each), "object"), "description": "A value."}
                for key, each in arguments.items()
            }
            parameters = {"type": "object", "properties": properties}
            function = {"name": tool, "description": "A tool.", "parameters": parameters}
            tools.append({"type": "function", "function": function})
            calls.append({"name": tool, "arguments": arguments})
        yield calls, Side([{"role": "user", "content": "Go."}], tools)


def completion(template, name, side, reply):
    """What a model writes for `reply`, and its stop token."""
    stops = "|".join(map(re.escape, [*stops_of(name), "<|im_end|>"]))
    text, stop, *_ = *re.split(f"({stops})", template.turn(side).last_text(reply)), ""
    return text, stop


def exactly(calls):
    return json.dumps(calls, sort_keys=True)


@pytest.mark.parametrize("name", TEMPLATES)
def test_rendered_calls_are_read_back(name):
    template = ChatTemplate(template_tokenizer(name), {"enable_thinking": False})
    for calls, side in examples(name, AWKWARD, 40):
        text, _ = completion(template, name, side, call_turn(calls))
        found = [call.to_row() for call in read_markup(text, side.tools).calls]
        assert exactly(found) == exactly(calls)
        assert tool_call_reward(text, calls[::-1], side.tools) == 1
        assert tool_call_reward(text, [], side.tools) == 0
        assert tool_call_reward(text.rstrip()[:-1], calls, side.tools) == 0
    reply, _ = completion(template, name, side, plain_turn('{"name": "Ada", "born": 1815}'))
    assert tool_call_reward(reply, [], side.tools) == 1


@pytest.mark.parametrize("name", TEMPLATES)
def test_logs_of_raw_completions_are_read_for_twins(name):
    template = ChatTemplate(template_tokenizer(name), {"enable_thinking": False})

    def logged(side, reply):
        said = plain_turn("".join(completion(template, name, side, reply)))
        chat = read_conversation({"messages": [*side.messages, said], "tools": side.tools})
        assert not chat.withheld
        return chat.messages[-1]

    for calls, side in examples(name, PLAIN, 10):
        found = [call["function"] for call in logged(side, call_turn(calls))["tool_calls"]]
        assert exactly(found) == exactly(calls)
    assert logged(side, plain_turn("No."))["content"].lstrip() == "No."


@pytest.mark.parametrize(
    "name",
    [
        *("qwen2_5", "qwen3", "qwen3_5_nothink", "nemotron_3_nano", "glm4moe", "glm5", "gemma4"),
        *("llama3_1", "gptoss"),
    ],
)
def test_the_calls_are_those_that_trl_finds(name):
    tokenizer = add_response_schema(template_tokenizer(name))
    template = ChatTemplate(tokenizer, {"enable_thinking": False})
    for calls, side in examples(name, PLAIN, 10):
        text, stop = completion(template, name, side, call_turn(calls))
        prefix, ids = (list(template.encode(each)) for each in (template.prompt(side), text + stop))
        theirs = parse_response(tokenizer, ids, prefix=prefix, tools=side.tools)["tool_calls"]
        ours = [call.to_row() for call in read_markup(text, side.tools).calls]
        assert exactly(ours) == exactly([call["function"] for call in theirs])
