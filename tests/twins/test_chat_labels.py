"""No turn gets a wrong label: it is read rightly, or skipped and counted."""

import json

import pytest
from studyctl.spec.chats.layouts.conversation import read_conversation
from support.tool_calls import SUBJECTS, Files, calling, chat, tool, user

STORM = tool("storm")
ASK = user("Is there a gale in Oslo?")
CALL = {"name": "get_storm", "arguments": {"storm": "Oslo"}}
RIGHT = calling(("get_storm", {"storm": "Oslo"}))
WRONG = calling(("get_storm", {"storm": "Nowhere"}))
TEXT = json.dumps(CALL)
XML = "<function=get_storm><parameter=storm>Oslo</parameter></function>"


def said(content, **keys):
    return {"role": "assistant", "content": content} | keys


def result(content, **keys):
    return {"role": "tool", "content": content} | keys


@pytest.fixture
def build(tmp_path):
    def files(*turns, tools=(STORM,), **keys):
        row = chat("c", list(turns), *tools) | keys
        # So many rows need its tool that the chat is for training.
        return Files(tmp_path, [row] * 9, SUBJECTS[:4])

    return files


def labels(files):
    rows = [row for row in files.both("prompts") if row["id"] == "c"]
    return [row["calls"] for row in sorted(rows, key=lambda row: len(row["messages"]))]


def targets(files):
    return json.dumps([row["messages"][-1] for row in files.rows["warmup"] if row["id"] == "c"])


@pytest.mark.parametrize(
    "reply",
    [
        said(f"<tool_call>\n{TEXT}\n</tool_call>"),
        said(f"<think>Not <tool_call>{{}}</tool_call>.</think><tool_call>{CALL}"),
        said(f"[TOOL_CALLS] [{TEXT}]</s>"),
        said('<TOOLCALL>[get_storm(storm="Oslo")]</TOOLCALL>'),
        said('[get_storm(storm="Oslo")]'),
        said("get_storm(storm='Oslo')"),
        said("get_storm(storm=u'''Oslo''')"),
        said(XML),
        said(f"The prompt opened this thought.\n</think>\n\n<tool_call>{XML}</tool_call>"),
        said(
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
            'to=functions.get_storm <|constrain|>json<|message|>{"storm": "Oslo"}<|call|>'
        ),
        said('<|python_tag|>{"name": "get_storm", "parameters": {"storm": "Oslo"}}<|eom_id|>'),
        said(f'{{"tool_calls": [{TEXT}]}}'),
        said('Thought: I will look.\nAction: get_storm\nAction Input: {"storm": "Oslo"}'),
        said("Let me look.", function_calls='get_storm(storm="Oslo")'),
        said("Let me look.", function_call=CALL),
        said("Let me look.", toolCalls=[{"name": "get_storm", "args": {"storm": "Oslo"}}]),
        RIGHT | {"content": f"<tool_call>{TEXT}</tool_call>"},
    ],
    ids=str,
)
def test_a_call_in_a_common_form_is_read(build, reply):
    assert labels(build(ASK, reply)) == [[CALL]]


@pytest.mark.parametrize(
    "after",
    [
        [said("<tool_call>{'name': 'get_storm', 'argu")],
        [said(f"<tool_call>{TEXT}</tool_call> It is calm.")],
        [said(f"<tool_call>{TEXT}</tool_call><tool_call>?</tool_call>")],
        [said('<tool_call>{"name": "get_storm", "params": {"storm": "Oslo"}}</tool_call>')],
        [said(XML.removesuffix("</function>"))],
        [said(f"{XML} It is calm.")],
        [said(f"{XML}<think>{XML}")],
        [said(f"{XML}</think>It is calm.")],
        [said(f"<think>Hm. {XML}")],
        [said('[Storm Watch(storm="</think>")]')],
        [said("print(1 + 1)<|eom_id|>")],
        [said("Oslo<|observation|>")],
        [said('<tool_call>{"name": "get_storm", "arguments": {"storm": "\\ud800"}}</tool_call>')],
        [said(f"<|tool_call>call:get_storm{{storm:{'[' * 31}1{']' * 31}}}<tool_call|>")],
        [said(f"Here goes:\n```json\n{TEXT}\n```")],
        [said('[get_storm("Oslo")]')],
        [said('[other_tool(storm="Oslo")]')],
        [said("CALL get_storm WITH Oslo")],
        [said("Action: Weather[Oslo]")],
        [said("")],
        [said("<think>I should call")],
        [said("Let me look.", finish_reason="tool_calls")],
        [said("Let me look.", actions=[{"do": 1}])],
        [said("Oslo", recipient="functions.get_storm")],
        [said("Let me look.", additional_kwargs={"x": [CALL]})],
        [said([{"type": "text", "text": "Let me look."}, {"type": "server_tool_use"}])],
        [said("Let me look."), {"role": "planner", "content": "Oslo"}],
        [said("Let me look."), {"type": "custom_tool_call", "input": "Oslo"}],
        [said("Let me look."), result("calm"), said("It is calm.")],
        [said("Let me look."), user("<tool_response>calm</tool_response>"), said("It is calm.")],
        [RIGHT, result("calm"), result("windy"), said("It varies.")],
        [RIGHT, WRONG],
        [WRONG | {"content": f"<tool_call>{TEXT}</tool_call>"}],
        [WRONG, result("No such place.", is_error=True)],
    ],
    ids=str,
)
def test_what_may_be_a_call_is_counted_and_gives_no_label(build, after):
    files = build(ASK, *after)
    assert (labels(files), targets(files)) == ([], "[]")
    assert files.reasons().keys() & {"source", "turns"}


def test_results_are_matched_by_the_ids_of_calls_in_text(build):
    made = [CALL | {"id": "a"}, {"name": "get_storm", "arguments": {"storm": "Lima"}, "id": "b"}]
    results = [result("windy", tool_call_id="b"), result("calm", tool_call_id="a")]
    turns = [ASK, said(f"[TOOL_CALLS]{json.dumps(made)}"), *results, said("It varies.")]
    messages = read_conversation(chat("c", turns, STORM)).messages
    assert [message["content"] for message in messages[2:4]] == ["calm", "windy"]


@pytest.mark.parametrize(
    ("text", "found"),
    [("I cannot search for gales.", [[]]), ("<search>Oslo</search>", []), ("search Oslo", [])],
)
def test_a_tool_named_by_a_plain_word_may_be_spoken_of(build, text, found):
    assert labels(build(ASK, said(text), tools=[tool("storm", "search")])) == found


@pytest.mark.parametrize(
    "mark",
    [
        {"weight": 0},
        {"weight": "0"},
        {"loss": False},
        {"loss_scale": 0.0},
        {"loss_weight": 0},
        {"train": False},
        {"masked": True},
        {"step_loss_mask": 0},
        {"train_detail": [{"train": True}, {"train": False}]},
        {"metadata": {"isCorrect": False}},
        {"finish_reason": "length"},
    ],
    ids=str,
)
def test_a_marked_turn_is_only_history(build, mark):
    files = build(ASK, WRONG | mark, result("calm"), said("Calm."), user("I said Oslo"), RIGHT)
    assert labels(files) == [[CALL]]
    assert "Nowhere" not in targets(files)
    assert "Nowhere" in json.dumps(files.both("prompts"))
    assert files.reasons()["turns"] == f"{next(iter(mark))!r} marks it as not to be learned from"


@pytest.mark.parametrize(
    ("error", "length"),
    [("Error: no such place", 1), ("calm", 3), ("Error: try the code OSL", 3)],
)
def test_a_retry_takes_the_place_of_a_failed_call_if_it_needs_nothing_from_it(build, error, length):
    retry = calling(("get_storm", {"storm": "OSL"}))
    files = build(ASK, WRONG | {"weight": 0}, result(error), retry | {"weight": 1})
    prompt = files.of("prompts", "c")
    assert (len(prompt["messages"]), prompt["calls"][0]["arguments"]) == (length, {"storm": "OSL"})
    assert "'weight' marks it" in files.reasons()["turns"]


@pytest.mark.parametrize(
    "keys",
    [
        {"label": False},
        {"kto_tag": False},
        {"reward": 0.0},
        {"tool_choice": "none"},
        {"tool_choice": {"type": "function", "function": {"name": "get_storm"}}},
        {"function_call": "none"},
        {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}},
        {"chat_template_kwargs": {"reasoning_effort": "high"}},
        {"response_format": {"type": "json_object"}},
        {"images": ["map.png"]},
        {"documents": [{"text": "It is calm."}]},
        {"tool_calls": [CALL]},
    ],
    ids=str,
)
def test_a_row_whose_meaning_cannot_be_kept_is_skipped(build, keys):
    files = build(ASK, said("It is calm."), **keys)
    assert labels(files) == []
    assert list(files.reasons()) == ["source"]


def test_keys_that_change_nothing_pass_and_unknown_ones_are_named(build):
    keys = {"label": True, "tool_choice": "auto", "images": [], "parallel_tool_calls": False}
    keys |= {"chat_template_kwargs": {"enable_thinking": False}, "system": "Be brief.", "day": 3}
    files = build(ASK, RIGHT | {"weight": 1, "reasoning_content": "Hm.", "time": "9:00"}, **keys)
    assert files.of("prompts", "c")["messages"] == [{"role": "system", "content": "Be brief."}, ASK]
    assert files.built.left_out.keys() == {"'day'", "'time'", "the assistant's reasoning"}


def test_a_call_that_was_held_to_one_at_a_time_is_not_the_only_right_answer(build):
    steps = [ASK, RIGHT, result("calm"), WRONG]
    assert len(labels(build(*steps))) == 2
    assert labels(build(*steps, parallel_tool_calls=False)) == labels(build(*steps))[1:]


def test_turns_within_a_prompt_are_only_history(build):
    prompt = [ASK, said("No idea."), user("Look it up")]
    files = build(messages=None, prompt=prompt, completion=[RIGHT])
    assert labels(files) == [[CALL]]
    assert "part of the prompt" in files.reasons()["turns"]


def test_a_task_s_result_is_not_taken_for_a_reply(build):
    assert build(ASK, output="calm", answer="calm").reasons() == {
        "source": "the assistant never replies"
    }


def test_a_chat_is_used_up_to_an_image(build):
    picture = user([{"type": "image_url", "image_url": {"url": "map.png"}}])
    files = build(ASK, said("Which Oslo?"), picture, RIGHT, result("calm"), said("Calm."))
    assert labels(files) == [[]]
    assert (
        len(files.built.skips["turns", "the chat is cut here: the chat holds more than text"]) == 18
    )
