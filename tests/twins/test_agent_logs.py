"""Chats of many turns, from one agent whose tools never change."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from studyctl.spec import InputError
from studyctl.spec.chats import read_chats, read_prompts, read_twins
from studyctl.spec.chats.building import sources
from studyctl.spec.chats.building.files import BuildOptions, build_files
from studyctl.spec.chats.layouts.conversation import read_conversation
from support.chat_layouts import Answer, Calls, openai, random_chats, schema
from support.tool_calls import Files, calling, names, user, write_rows

pytestmark = pytest.mark.slow
CHATS = list(random_chats(0, 40, one_agent=True))
ROWS = [{"id": f"chat{number}"} | openai(*chat) for number, chat in enumerate(CHATS)]
STEPS = [step for _, _, steps in CHATS for step in steps]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("log"), ROWS, subjects=())


def called(messages):
    return [call["function"] for message in messages for call in message.get("tool_calls", [])]


def test_every_turn_is_used_or_counted(files):
    calling_turns = [step for step in STEPS if isinstance(step, Calls)]
    assert sum(bool(row["calls"]) for row in files.both("prompts")) == len(calling_turns)
    skipped = sum(len(at) for (name, _), at in files.built.skips.items() if name == "prompts")
    assert len(files.both("prompts")) + skipped == sum(not isinstance(it, str) for it in STEPS)
    for family in ("swap", "missing", "stop"):
        skipped = sum(len(at) for (name, _), at in files.built.skips.items() if name == family)
        assert len(files.both(family)) + skipped == len(calling_turns)


def test_a_chat_stays_on_one_side(files):
    training = {
        row["id"] for name, rows in files.rows.items() if "held" not in name for row in rows
    }
    assert 3 < len(files.held_out_ids()) < 16
    assert len(training) + len(files.held_out_ids()) == len(ROWS)


def test_a_swap_differs_in_one_tool_and_the_warm_up_shows_both_sides(files):
    assert len(files.rows["swap-held-out"]) > 3
    assert len(files.both("swap")) > len(ROWS)
    for row in files.both("swap"):
        pos, neg = row["pos"], row["neg"]
        subject = re.search(r"how is the (\w+)", pos["messages"][-1]["content"])[1]
        pairs = zip(names(pos["tools"]), names(neg["tools"]), strict=True)
        assert [first for first, second in pairs if first != second] == [f"get_{subject}"]
        assert pos["messages"] == neg["messages"]
        assert set(names(called(neg["messages"]))) <= set(names(neg["tools"]))
        assert f"get_{subject}" not in names(neg["tools"])
    fewer = [row["messages"][-1] for row in files.rows["warmup"] if len(row["tools"]) < 8]
    assert (
        sum("tool_calls" in reply for reply in fewer) == len(files.rows["swap"]) == len(fewer) / 2
    )


def test_again_s_positive_side_lacks_just_the_last_call_and_its_result(files):
    asked = [step for step in STEPS if isinstance(step, str)]
    assert len(files.both("again")) == sum(" and " in text for text in asked)
    replies = {
        json.dumps(row["messages"][:-1]): row["messages"][-1] for row in files.rows["warmup"]
    }
    for row in files.rows["again"]:
        pos, neg = row["pos"]["messages"], row["neg"]["messages"]
        results = [[turn for turn in side if turn["role"] == "tool"] for side in (pos, neg)]
        assert (pos[-1]["role"], neg[-1]["role"]) == ("tool", "tool")
        assert (called(pos), results[0]) == (called(neg)[:-1], results[1][:-1])
        assert called([replies[json.dumps(pos)]]) == called(neg)[-1:]
        assert replies[json.dumps(neg)]["content"].startswith("That is all")


@pytest.mark.parametrize(("marked", "count"), [(1, 1), (3, 0), (5, 0)])
def test_again_needs_a_right_last_call_and_a_right_answer(tmp_path, marked, count):
    steps = ["Two tides?", *(Calls([("get_tide", {"tide": it}, "3")]) for it in "AB"), Answer("3")]
    row = openai("", [schema("tide")], steps)
    row["messages"][marked]["weight"] = 0
    assert len(Files(tmp_path, [row]).both("again")) == count


def test_a_tool_that_the_agent_goes_on_to_use_is_on_no_negative_side(tmp_path):
    steps = ["Plan my day", *(Calls([(name, {}, "ok")]) for name in ("get_tide", "get_comet"))]
    row = {"id": "plan"} | openai("", CHATS[0][1], steps)
    twin = Files(tmp_path, [row, *ROWS[:8]], subjects=()).of("swap", "plan")
    assert {"get_tide", "get_comet"}.isdisjoint(names(twin["neg"]["tools"]))


def test_a_stock_phrase_neither_links_chats_nor_leaks(tmp_path):
    phrase = "Now do the very same for the comet, please."
    more = [phrase, Calls([("get_comet", {}, "ok")])]
    rows = [{"id": n} | openai(*chat[:2], chat[2] + more) for n, chat in enumerate(CHATS[:20])]
    files = Files(tmp_path, rows, subjects=())
    assert len(files.held_out_ids()) > 1
    assert phrase in json.dumps(files.rows["prompts"])
    assert phrase not in json.dumps([rows for name, rows in files.rows.items() if "held" in name])


def test_the_command_says_what_is_held_out_and_its_files_are_read(twins):
    status, output, _ = twins(write_rows("log.jsonl", ROWS[:20]))
    assert status == 0
    assert "Held-out rows are new requests, not new tools." in output
    assert "again: {held_out: twins/again-held-out.jsonl}" in output
    for read, name in ((read_twins, "again"), (read_prompts, "prompts"), (read_chats, "warmup")):
        assert re.search(rf"\n  {name} +{len(read(f'twins/{name}.jsonl'))} ", output)


def test_an_agent_whose_tools_all_may_serve_gets_the_reason(twins):
    tools = [schema("order") | {"name": f"{verb}_order"} for verb in ("cancel", "track", "refund")]
    steps = [[f"Cancel order {n}", Calls([("cancel_order", {"order": n}, "ok")])] for n in range(9)]
    status, _, error = twins(write_rows("log.jsonl", [openai("", tools, it) for it in steps]))
    assert status == 2
    assert "9  the chat's other tools may serve the request too. Add a source" in error


def test_long_chats_are_bounded(tmp_path, monkeypatch):
    long = openai("", [schema("tide")], ["Hello", Answer("Hi.")] * 1_200)
    source = write_rows(tmp_path / "log.jsonl", [long, *ROWS[:4]])
    skips = build_files([source], BuildOptions(max_characters=400)).skips
    assert len(skips["turns", "the chat is cut here: it has more than 2,000 messages"]) == 200
    sizes = [len(json.dumps(long | {"messages": long["messages"][:n]})) for n in (1, 3, 5, 7)]
    short = sum(size <= 400 for size in sizes)
    assert skips["turns", "longer than 400 characters"].count(f"{source}:1") == 1_000 - short
    monkeypatch.setattr(sources, "MAX_TURN_CHARACTERS", 1_000_000)
    with pytest.raises(InputError, match=r"log.jsonl:1: the turns up to here.*--max-characters"):
        build_files([source], BuildOptions())


@pytest.fixture(scope="module")
def render():
    """Renders messages with one of the real chat templates that TRL ships."""
    if not (trl := find_spec("trl")):
        pytest.skip("TRL is not installed")
    from transformers.utils.chat_template_utils import render_jinja_template

    def text(name, messages, tools):
        template = (Path(trl.origin).parent / "chat_templates" / f"{name}.jinja").read_text("utf-8")
        tokens = {"bos_token": "", "eos_token": "</s>"}
        return render_jinja_template([messages], tools, chat_template=template, **tokens)[0][0]

    return text


@pytest.mark.parametrize(
    "name", ["qwen2_5", "mistral_7b_v0_3", "mistral_nemo", "gemma4", "glm4moe"]
)
def test_real_templates_show_the_results_on_both_sides_of_again(files, render, name):
    for row in files.rows["again"][:5]:
        pos, neg = (render(name, row[it]["messages"], row[it]["tools"]) for it in ("pos", "neg"))
        assert len(re.findall(r"\d m\b", pos)) + 1 == len(re.findall(r"\d m\b", neg))


TEMPLATES = (
    "qwen2_5 qwen3_coder llama3_1 mistral_nemo mistral_medium_3_5 gemma4 glm4moe gptoss "
    "nemotron_3_nano lfm2_2_5 olmo3_instruct"
)


@pytest.mark.parametrize("name", TEMPLATES.split())
def test_a_call_as_a_real_template_writes_it_is_never_a_reply(render, name):
    call = {"name": "search", "arguments": {"tide": "Oslo"}}
    reply = calling(("search", {}), content="")
    reply["tool_calls"][0] |= {"id": "call00001", "function": call}
    tools = [{"type": "function", "function": schema("tide") | {"name": "search"}}]
    written = render(name, [user("Any swell?"), reply], tools).rpartition("Any swell?")[2]
    # What a model would write: all after the tokens that open its turn.
    written = re.sub(
        r"(?s)\A.*?(assistant(<\|end_header_id\|>|\|>)?|model|\[/INST\])\s*", "", written
    )
    assert "Oslo" in written
    found = read_conversation(
        {
            "messages": [user("Any swell?"), {"role": "assistant", "content": written}],
            "tools": tools,
        }
    )
    assert 1 in found.withheld or called(found.messages) == [call]
