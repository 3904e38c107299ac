"""Rows of the Berkeley Function Calling Leaderboard (github.com/ShishirPatil/gorilla)."""

from dataclasses import replace
from itertools import islice, product
from pathlib import Path

from ..lines import RowError
from ..parts import parse_list, parse_object, parse_request, parse_text
from ..rows import Object, Side
from .example import Example, Unusable, name_of, names_of, parse_tools, required_of

LEFT_OUT = ""  # among an argument's values: it need not be given
MAX_VALUES = 64  # of one argument, with nested choices written out


def parse_question(row: Object, where: str) -> Example:
    identifier = parse_text(row.get("id"), "id")
    turns = row["question"]
    if len(turns) > 1:
        raise Unusable("a BFCL question of several turns")
    messages = parse_request(turns[0] if turns else None, "question[0]")
    side = Side(messages, parse_tools(row.get("function"), "function"))
    if "irrelevance" in identifier:
        return Example(where, identifier, side, needed=(), right_calls=[])
    return Example(where, identifier, side, needed=names_of(side.tools))


def parse_answer(row: Object) -> tuple[str, list[Object]]:
    """The question's id and its right calls. None are read where they are written as code."""
    identifier, truth = parse_text(row.get("id"), "id"), row["ground_truth"]
    if isinstance(truth, list) and not any(isinstance(call, dict) for call in truth):
        return identifier, []
    return identifier, parse_list(truth, _right_call, "ground_truth")


def answer_files(questions: Path) -> tuple[Path, Path]:
    """Where a file's answers may lie."""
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
    written_out = (each for value in listed or [LEFT_OUT] for each in _written_out(value))
    # However many choices are dropped, an argument that may be left out stays so.
    choices = list(islice(written_out, MAX_VALUES))
    return [*choices, LEFT_OUT] if LEFT_OUT in listed and LEFT_OUT not in choices else choices


def _written_out(value: object) -> list[object]:
    """The values that one listed value stands for: within an object, each key lists choices."""
    if isinstance(value, dict):
        picks = islice(product(*map(_choices, value.values())), MAX_VALUES)
        pairs = (zip(value, pick, strict=True) for pick in picks)
        return [{key: each for key, each in pair if each != LEFT_OUT} for pair in pairs]
    if isinstance(value, list):
        return [list(pick) for pick in islice(product(*map(_written_out, value)), MAX_VALUES)]
    return [value]
