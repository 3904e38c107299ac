"""Rows of When2Call's test sets (github.com/NVIDIA/When2Call)."""

from dataclasses import replace

from ..parts import parse_call, parse_embedded, parse_object, parse_text, parse_tool
from ..rows import Object, Side
from .example import Example, Unusable, name_of, names_of, parse_tools, required_of


def parse_row(row: Object, where: str) -> Example:
    """The positive side of a row. Two of the three classes were made from one, and keep it."""
    label = parse_text(row["correct_answer"], "correct_answer")
    messages = _asking(row, "question")
    tools = parse_tools(row.get("tools"), "tools")
    identifier = parse_text(row.get("source_id"), "source_id")
    as_given = Example(where, identifier, Side(messages, tools), needed=())

    if label == "tool_call":
        return _with_call(_needing(as_given, tools, row), row)
    if label == "cannot_answer":
        original, kept = parse_tools(row.get("orig_tools"), "orig_tools"), set(names_of(tools))
        if removed := [tool for tool in original if name_of(tool) not in kept]:
            example = replace(as_given, side=Side(messages, original), other_tools=tools)
            return _needing(example, removed, row)
        return replace(as_given, right_calls=[])
    if label == "request_for_info":
        argument = parse_text(row.get("held_out_param"), "held_out_param")
        side = Side(_asking(row, "orig_question"), tools)
        if requiring := [tool for tool in tools if argument in required_of(tool)]:
            example = replace(
                as_given, side=side, vague_messages=messages, missing_argument=argument
            )
            return _needing(example, requiring, row)
        raise Unusable("no tool requires the argument that When2Call held out")
    raise Unusable("a When2Call class that has no twin")


def _asking(row: Object, key: str) -> list[Object]:
    return [{"role": "user", "content": parse_text(row.get(key), key)}]


def _needing(example: Example, candidates: list[Object], row: Object) -> Example:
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
