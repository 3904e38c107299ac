"""Reads the rows of When2Call and BFCL as Examples.

See github.com/NVIDIA/When2Call and, for BFCL, github.com/ShishirPatil/gorilla.
"""

from dataclasses import replace
from itertools import islice, product
from pathlib import Path

from ..layouts.tools import parse_tools
from ..lines import RowError, Unusable
from ..parts import (
    parse_call,
    parse_embedded,
    parse_list,
    parse_object,
    parse_request,
    parse_text,
    parse_tool,
)
from ..rows import Object, Side, name_of, names_of, required_of
from .example import Example

LEFT_OUT = ""  # among an argument's values in BFCL: it need not be given
MAX_VALUES = 64  # of one argument, with nested choices written out


def parse_when2call(row: Object, where: str) -> Example:
    """A When2Call row, whose request and tools are restored to those on which a call is right."""
    label = parse_text(row["correct_answer"], "correct_answer")
    messages = _user_message(row, "question")
    tools = parse_tools(row.get("tools"), "tools")
    identifier = parse_text(row.get("source_id"), "source_id")
    as_given = Example(where, identifier, Side(messages, tools), needed=())

    if label == "tool_call":
        return _with_call(_with_needed(as_given, tools, row), row)
    if label == "cannot_answer":
        original, kept = parse_tools(row.get("orig_tools"), "orig_tools"), set(names_of(tools))
        if removed := [tool for tool in original if name_of(tool) not in kept]:
            example = replace(as_given, side=Side(messages, original), other_tools=tools)
            return _with_needed(example, removed, row)
        return replace(as_given, right_calls=[])
    if label == "request_for_info":
        argument = parse_text(row.get("held_out_param"), "held_out_param")
        side = Side(_user_message(row, "orig_question"), tools)
        if requiring := [tool for tool in tools if argument in required_of(tool)]:
            example = replace(
                as_given, side=side, vague_messages=messages, missing_argument=argument
            )
            return _with_needed(example, requiring, row)
        raise Unusable("no tool requires the argument that When2Call held out")
    raise Unusable("a When2Call class that has no twin")


def _user_message(row: Object, key: str) -> list[Object]:
    return [{"role": "user", "content": parse_text(row.get(key), key)}]


def _with_needed(example: Example, candidates: list[Object], row: Object) -> Example:
    """Mark the `candidates` as needed, or only the row's `target_tool` if it is among them."""
    names = names_of(candidates)
    if target := row.get("target_tool"):
        name = name_of(parse_tool(parse_embedded(target, "target_tool"), "target_tool"))
        names = (name,) if name in names else names
    right_calls = [{"name": names[0]}] if len(names) == 1 else None
    return replace(example, needed=names, right_calls=right_calls)


def _with_call(example: Example, row: Object) -> Example:
    """Adds the row's own call. It is one of several right ones, so rewards go by the name."""
    at = "answers.tool_call"
    if not (given := parse_object(row.get("answers") or {}, "answers").get("tool_call")):
        return example
    call = parse_call(parse_embedded(given, at), at)
    if (name := call["name"]) not in example.needed:
        return example
    return replace(example, needed=(name,), right_calls=[{"name": name}], calls=[call])


def parse_bfcl_question(row: Object, where: str) -> Example:
    identifier = parse_text(row.get("id"), "id")
    turns = row["question"]
    if len(turns) > 1:
        raise Unusable("a BFCL question of several turns")
    messages = parse_request(turns[0] if turns else None, "question[0]")
    side = Side(messages, parse_tools(row.get("function"), "function"))
    if "irrelevance" in identifier:
        return Example(where, identifier, side, needed=(), right_calls=[])
    return Example(where, identifier, side, needed=names_of(side.tools))


def parse_bfcl_answer(row: Object) -> tuple[str, list[Object]]:
    """The question's id and its right calls, which are empty if they are written as code."""
    identifier, truth = parse_text(row.get("id"), "id"), row["ground_truth"]
    if isinstance(truth, list) and not any(isinstance(call, dict) for call in truth):
        return identifier, []
    return identifier, parse_list(truth, _right_call, "ground_truth")


def answer_files(questions: Path) -> tuple[Path, Path]:
    """The paths at which BFCL's answers to a file of questions may lie."""
    beside = questions.with_name(f"{questions.stem}_answers{questions.suffix}")
    return beside, questions.parent / "possible_answer" / questions.name


def with_answer(question: Example, right_calls: list[Object]) -> Example:
    required = {name_of(tool): set(required_of(tool)) for tool in question.side.tools}
    if any(call["name"] not in required for call in right_calls):
        raise Unusable("the answer calls a tool that is not offered")
    calls = [_shortest_call(call, required[call["name"]]) for call in right_calls]
    return replace(question, needed=names_of(calls), right_calls=right_calls, calls=calls)


def _shortest_call(right_call: Object, required: set[str]) -> Object:
    arguments = {}
    for name, values in right_call["allowed"].items():
        given = [value for value in values if value != LEFT_OUT]
        if given and (name in required or LEFT_OUT not in values):
            arguments[name] = given[0]
    return {"name": right_call["name"], "arguments": arguments}


def _right_call(value: object, at: str) -> Object:
    entry = parse_object(value, at)
    if len(entry) != 1:
        raise RowError(f"{at} must be {{tool: {{argument: [values]}}}}, with one tool.")
    ((name, arguments),) = entry.items()
    arguments = parse_object(arguments, f"{at}.{name}")
    return {"name": name, "allowed": {key: _choices(each) for key, each in arguments.items()}}


def _choices(values: object) -> list[object]:
    listed = values if isinstance(values, list) else [values]
    expanded = (each for value in listed or [LEFT_OUT] for each in _expand(value))
    # However many choices are dropped, an argument that may be left out stays so.
    choices = list(islice(expanded, MAX_VALUES))
    return [*choices, LEFT_OUT] if LEFT_OUT in listed and LEFT_OUT not in choices else choices


def _expand(value: object) -> list[object]:
    """The values that one listed value stands for: within an object, each key lists choices."""
    if isinstance(value, dict):
        picks = islice(product(*map(_choices, value.values())), MAX_VALUES)
        pairs = (zip(value, pick, strict=True) for pick in picks)
        return [{key: each for key, each in pair if each != LEFT_OUT} for pair in pairs]
    if isinstance(value, list):
        return [list(pick) for pick in islice(product(*map(_expand, value)), MAX_VALUES)]
    return [value]
