import json

import pytest
from support.tool_calls import (
    SUBJECTS,
    Files,
    answer,
    calling,
    chat,
    names,
    question,
    request,
    tool,
    user,
    when2call,
)

STORM = tool("storm")


def test_a_swap_changes_only_the_tool_and_takes_it_from_its_own_side(tmp_path):
    files = Files(tmp_path)
    assert len(files.both("swap")) == 2 * len(SUBJECTS)
    for rows in (files.rows["swap"], files.rows["swap-held-out"]):
        needed = {name for row in rows for name in names(row["pos"]["tools"])}
        for row in rows:
            assert row["pos"]["messages"] == row["neg"]["messages"]
            (swapped,) = names(row["neg"]["tools"])
            assert swapped in needed - set(names(row["pos"]["tools"]))


def test_related_and_open_ended_tools_are_never_swapped_in(tmp_path):
    kin = [tool(f"kin{c}", f"kin{c}", "Warns of storms.") for c in "abcdefghijklmnopqrst"]
    webs = [tool(c * 3, c * 3, "Searches the web.") for c in "abcdefghijklmnopqrst"]
    rows = [question(f"other_{n}", f"Ask {n}", each) for n, each in enumerate(kin + webs)]
    rows += [question(f"storm_{n}", f"Is gale {n} coming?", STORM) for n in range(40)]
    files = Files(tmp_path, rows)
    swapped = {names(files.of("swap", f"storm_{n}")["neg"]["tools"])[0] for n in range(40)}
    assert len(swapped) > 2
    assert swapped <= {f"get_{subject}" for subject in SUBJECTS}


def test_a_swap_keeps_unrelated_tools_and_replaces_those_that_may_serve(tmp_path):
    offered = [tool("zebra"), STORM, tool("alert", description="Warn of a storm.")]
    row = chat("c", [user(request("storm")), calling(("get_storm", {"storm": "Oslo"}))], *offered)
    files = Files(tmp_path, [row], held_out=0.5)
    first, *others = names(files.of("swap", "c")["neg"]["tools"])
    assert first == "get_zebra"
    assert len(set(others) & {f"get_{subject}" for subject in SUBJECTS}) == 2
    assert "another tool may serve" in files.reasons()["missing"]


def test_no_swap_is_made_where_the_system_prompt_names_the_tool(tmp_path):
    system = {"role": "system", "content": "You may call get_storm."}
    row = chat("c", [system, user("Any storm?"), calling(("get_storm", {}))], STORM)
    assert "names the tool" in Files(tmp_path, [row]).reasons()["swap"]


def test_schemas_get_json_types_and_nothing_else_changes(tmp_path):
    def schema(mapping, real, sequence, anything):
        point = {"type": sequence, "items": {"type": real}, "default": {"type": "float"}}
        properties = {"type": {"type": mapping, "properties": {"at": point}}, "extra": anything}
        return {"name": "plot", "parameters": {"type": mapping, "properties": properties}}

    given = schema("dict", "float", "tuple", {"type": "any", "description": "Any"})
    twin = Files(tmp_path, [question("q", "Plot it", given)]).of("swap", "q")
    wanted = schema("object", "number", "array", {"description": "Any"})
    assert twin["pos"]["tools"] == [{"type": "function", "function": wanted}]


def test_stopping_is_right_after_every_call_and_wrong_before_the_last(tmp_path):
    calls = [("get_storm", {"storm": place}) for place in ("Oslo", "Lima", "Rome")]
    later = [{"role": "tool", "content": "calm"}, {"role": "assistant", "content": "All calm."}]
    before = [user("Hi"), {"role": "assistant", "content": "Hello."}, user("Three cities, please")]
    row = chat("c", [*before, calling(*calls, content="Checking."), *later], STORM)
    files = Files(tmp_path, [row])
    twin = files.of("stop", "c")
    wanted = [{"name": name, "arguments": arguments} for name, arguments in calls]
    assert (twin["pos"]["messages"], twin["pos"]["prefix_content"]) == (before, "Checking.")
    assert twin["pos"]["prefix_calls"] == wanted
    assert sorted((row["calls"] for row in files.both("prompts") if row["id"] == "c"), key=len) == [
        [],
        wanted,
    ]
    assert twin["neg"] == twin["pos"] | {"prefix_calls": wanted[:2]}
    assert files.of("stop", "simple_tide") is None


def test_answers_give_allowed_values_and_one_shortest_call(tmp_path):
    given = {"storm": ["", "Oslo"], "unit": ["kn", ""], "box": [{"w": [1, 2], "h": [3, ""]}]}
    rows = [question("q", "Storms?", STORM), answer("q", *[{"get_storm": given}] * 2)]
    files = Files(tmp_path, rows)
    boxes = [{"w": 1, "h": 3}, {"w": 1}, {"w": 2, "h": 3}, {"w": 2}]
    assert files.of("prompts", "q")["calls"][0]["allowed"] == given | {"box": boxes}
    arguments = files.of("stop", "q")["pos"]["prefix_calls"][0]["arguments"]
    assert arguments == {"storm": "Oslo", "box": boxes[0]}


def test_nested_choices_cannot_explode(tmp_path):
    box = {f"side{n}": [1, 2, 3] for n in range(100)}
    rows = [question("q", "Storms?", STORM), answer("q", {"get_storm": {"box": [box, ""]}})]
    values = Files(tmp_path, rows).of("prompts", "q")["calls"][0]["allowed"]["box"]
    assert (len(values), values[-1]) == (65, "")


@pytest.mark.parametrize(
    ("text", "values", "shorter"),
    [
        ("Is there a gale in Oslo?", ["Oslo"], "Is there a gale?"),
        ("Is there a gale near 'Oslo' at noon?", ["Oslo"], "Is there a gale at noon?"),
        ("Rate the gale today with a storm of 9 knots.", [9], "Rate the gale today."),
        ("Is there a gale in Oslo, Norway?", ["Oslo"], None),
        ("Is there a gale in Oslo? I love Oslo.", ["Oslo"], None),
        ("Is there a gale in Oslo? I mean Christiania.", ["Oslo", "Christiania"], None),
        ("Is there a gale in Oslo?", ["Oslo", ""], None),
        ("Is there a gale in Oslo Fjord?", ["Oslo"], None),
        ("Gale in Oslo?", ["Oslo"], None),
    ],
)
def test_a_phrase_is_cut_only_if_the_argument_goes_with_it(tmp_path, text, values, shorter):
    rows = [question("q", text, STORM), answer("q", {"get_storm": {"storm": values}})]
    twin = Files(tmp_path, rows).of("missing", "q")
    assert (twin and twin["neg"]) == (shorter and twin["pos"] | {"messages": [user(shorter)]})


@pytest.mark.parametrize(
    ("vague", "sound"),
    [
        ("Could you tell me if there is a gale?", True),
        ("Is there a gale in OSLO, please?", False),
        ("Is there a hurricane?", False),
    ],
)
def test_a_when2call_rewrite_counts_if_it_only_leaves_something_out(tmp_path, vague, sound):
    full = "Is there a gale in Oslo?"
    more = {"orig_question": full, "held_out_param": "storm"}
    row = when2call("w", "request_for_info", vague, [tool("zebra"), STORM], **more)
    files = Files(tmp_path, [row])
    twin = files.of("missing", "w")
    sides = twin and [twin[side]["messages"] for side in ("pos", "neg")]
    assert sides == ([[user(full)], [user(vague)]] if sound else None)
    assert files.of("prompts", "w")["calls"] == [{"name": "get_storm"}]


def test_when2call_s_own_swap_is_kept_before_a_made_one(tmp_path):
    offered = [tool("zebra"), STORM]
    rows = [
        when2call("w", "tool_call", "Any gale?", offered),
        when2call("w", "cannot_answer", "Any gale?", offered[:1], orig_tools=offered),
    ]
    twin = Files(tmp_path, rows).of("swap", "w")
    assert names(twin["pos"]["tools"]) == ["get_zebra", "get_storm"]
    assert names(twin["neg"]["tools"]) == ["get_zebra"]


@pytest.mark.parametrize(
    ("more", "calls"),
    [
        ({}, None),
        ({"target_tool": json.dumps(STORM)}, [{"name": "get_storm"}]),
        ({"answers": {"tool_call": '{"name": "get_storm"}'}}, [{"name": "get_storm"}]),
    ],
)
def test_a_prompt_needs_a_known_tool(tmp_path, more, calls):
    row = when2call("w", "tool_call", "Any gale?", [tool("zebra"), STORM], **more)
    prompt = Files(tmp_path, [row]).of("prompts", "w")
    assert (prompt and prompt["calls"]) == calls


def test_rows_without_a_call_become_prompts_and_no_twins(tmp_path):
    rows = [
        question("irrelevance_0", "Sing a song", STORM),
        chat("c", [user("Hello"), {"role": "assistant", "content": "Hi."}], STORM),
    ]
    files = Files(tmp_path, rows)
    for identifier in ("irrelevance_0", "c"):
        assert files.of("prompts", identifier)["calls"] == []
        assert files.of("swap", identifier) is None


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (chat("c", [user("Hi")], STORM), "never replies"),
        (chat("c", [user("Hi"), calling(("other", {}))], STORM), "not offered"),
        (chat("c", [user("Hi"), calling(("other", {}))]), "no tools"),
        (chat("c", [user([{"type": "image_url"}]), calling()], STORM), "more than text"),
        (chat("c", [user("Hi"), calling(content="<tool_call>{}")], STORM), "may hold a call"),
        ({"id": "c", "question": [[user("A")], [user("B")]]}, "several turns"),
    ],
)
def test_unusable_rows_are_skipped_with_a_reason(tmp_path, row, reason):
    files = Files(tmp_path, [row])
    (found,) = files.reasons().values()
    assert reason in found
    assert files.of("prompts", "c") is None


def test_the_warm_up_calls_on_positive_sides_and_speaks_on_negative_ones(tmp_path):
    files = Files(tmp_path)
    twin = files.rows["missing"][0]
    subject = twin["id"].removeprefix("simple_")
    call, refusal, asking = (row for row in files.rows["warmup"] if row["id"] == twin["id"])
    function = {"name": f"get_{subject}", "arguments": {subject: "Oslo"}}
    assert call["messages"][-1]["tool_calls"] == [{"type": "function", "function": function}]
    assert refusal["tools"] == files.of("swap", twin["id"])["neg"]["tools"]
    assert refusal["messages"][-1]["content"] == "Sorry, none of my tools can do that."
    assert asking["messages"][:-1] == twin["neg"]["messages"]
    assert asking["messages"][-1]["content"].endswith(f"What is the {subject}?")


def test_no_side_is_longer_than_asked(tmp_path):
    files = Files(tmp_path, max_characters=300)
    sides = [
        row[side] for row in files.both("swap") + files.both("stop") for side in ("pos", "neg")
    ]
    assert 0 < len(sides) < 4 * len(SUBJECTS)
    assert max(len(json.dumps(side)) for side in sides) <= 300
