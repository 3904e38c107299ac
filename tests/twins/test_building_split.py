import pytest
from studyctl.spec import InputError
from studyctl.spec.chats.building.files import BuildOptions, build_files
from support.tool_calls import (
    SUBJECTS,
    Files,
    answer,
    bfcl_rows,
    calling,
    chat,
    question,
    request,
    tool,
    user,
    when2call,
    write_rows,
)

LINKED_TO_TIDE = {
    "id": when2call("simple_tide", "tool_call", "Any zebra?", [tool("zebra")]),
    "request": question("x", "tell me about the TIDE in  Oslo", tool("zebra")),
    "tool": question("x", "Any flood?", tool("zebra", "fetchTide")),
    "irrelevant tool": question("irrelevance_x", "Any flood?", tool("tide")),
    "earlier turn": chat(
        "x",
        [user(request("tide")), calling(content="Why?"), user("Do"), calling(("get_zebra", {}))],
        tool("zebra"),
    ),
    "rewritten request": when2call(
        "x",
        "request_for_info",
        request("tide"),
        [tool("zebra")],
        orig_question="Any zebra?",
        held_out_param="zebra",
    ),
}


@pytest.mark.parametrize("row", LINKED_TO_TIDE.values(), ids=LINKED_TO_TIDE)
def test_linked_rows_stay_on_one_side(tmp_path, row):
    seen = set()
    for seed in range(12):
        files = Files(tmp_path, [row], SUBJECTS[:8], seed=seed, held_out=0.5)
        sides = [
            "held" in name
            for name, rows in files.rows.items()
            for each in rows
            if name.startswith("swap") or name.startswith("prompts")
            if each["id"] in ("x", "irrelevance_x", "simple_tide", "parallel_tide")
        ]
        assert len(sides) > 4
        assert len(set(sides)) == 1
        seen.update(sides)
    assert seen == {False, True}


def test_no_id_is_on_both_sides_in_any_file(tmp_path):
    files = Files(tmp_path)
    training = {
        row["id"] for name, rows in files.rows.items() if "held" not in name for row in rows
    }
    assert len(files.rows) == 9
    assert len(training) + len(files.held_out_ids()) == 2 * len(SUBJECTS)


def test_requests_that_become_equal_are_kept_on_one_side(tmp_path):
    rows = []
    for subject in SUBJECTS:
        place = subject.title()
        rows.append(question(subject, f"What is going on in {place}?", tool(subject)))
        rows.append(answer(subject, {f"get_{subject}": {subject: [place]}}))
    files = Files(tmp_path, rows, subjects=())
    assert "missing" in files.rows
    assert "missing-held-out" not in files.rows


def test_the_order_of_rows_changes_no_byte(tmp_path):
    assert Files(tmp_path).built.files() == Files(tmp_path, (), SUBJECTS[::-1]).built.files()


def test_only_the_seed_and_the_share_move_rows(tmp_path):
    held_out = Files(tmp_path).held_out_ids()
    fewer = Files(tmp_path, (), SUBJECTS[:24]).held_out_ids()
    assert fewer == {each for each in held_out if each.split("_")[1] in SUBJECTS[:24]}
    assert Files(tmp_path, families=["stop"]).held_out_ids() == held_out
    assert Files(tmp_path, max_characters=300).held_out_ids() < held_out
    assert Files(tmp_path, held_out=0.6).held_out_ids() > held_out
    assert Files(tmp_path, seed=1).held_out_ids() != held_out


@pytest.mark.parametrize("share", [0.001, 0.999])
def test_a_small_source_has_swaps_on_both_sides(tmp_path, share):
    files = Files(tmp_path, (), SUBJECTS[:4], held_out=share)
    assert len(files.rows["swap"]) == len(files.rows["swap-held-out"]) == 4


def test_a_group_with_most_of_the_rows_is_for_training(tmp_path):
    rows = [question(f"q{n}", f"Gale {n}?", tool("storm")) for n in range(20)]
    for seed in range(8):
        assert (
            "q0" not in Files(tmp_path, rows, SUBJECTS[:6], seed=seed, held_out=0.7).held_out_ids()
        )


def test_rows_of_one_tool_can_be_split_only_by_sharing_it(tmp_path):
    rows = [question(f"q{n}", f"Gale {n}?", tool("storm")) for n in range(400)]
    with pytest.raises(InputError, match="pass --share-tools"):
        Files(tmp_path, rows, subjects=())
    rows += [answer(f"q{n}", {"get_storm": {}}) for n in range(400)]
    files = Files(tmp_path, rows, subjects=(), share_tools=True)
    assert 60 < len(files.rows["prompts-held-out"]) < 100


@pytest.mark.parametrize("answers", ["simple_answers.jsonl", "possible_answer/simple.jsonl"])
def test_answers_are_found_beside_their_questions(tmp_path, answers):
    paths = [tmp_path / "simple.jsonl", tmp_path / answers]
    for path, rows in zip(paths, bfcl_rows(), strict=True):
        write_rows(path, rows)
    found, named = (
        build_files(paths[:1], BuildOptions()),
        build_files(paths[::-1] * 2, BuildOptions()),
    )
    assert found.sources == named.sources == dict.fromkeys(paths, 2 * len(SUBJECTS))
    assert found.files() == named.files()
