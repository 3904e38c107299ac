"""Reads a whole row as a chat in OpenAI's form."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

from ...phrases import quoted
from ..keys import is_mark, is_setting, key_not_carried, mark_against, snake_case
from ..lines import Unusable
from ..padding import Padding, present
from ..parts import parse_object
from ..rows import Object, as_function, name_of
from .blocks import read_content
from .listing import split_listing
from .messages import Turn, marked_by, may_hold_call, not_carried, role_of, without_ids
from .shapes import Shape, find_messages
from .tools import read_tools
from .turns import read_turns

_IDS = ("source_id", "conversation_id", "session_id", "id")
_SYSTEM_KEYS = ("system", "system_prompt", "system_instruction", "instructions")
_TOOL_KEYS = ("tools", "functions", "available_tools")
_KNOWN_KEYS = (*_IDS, *_SYSTEM_KEYS, *_TOOL_KEYS, "parallel_tool_calls", "function_call")


@dataclass(frozen=True)
class Conversation:
    id: str | None
    messages: list[Object]  # every call has an id, and every result that id and the tool's name
    tools: list[Object]
    withheld: dict[int, str]  # why the assistant's message at this index is no right answer
    lost: list[str]  # for each turn of the assistant that is not among the messages, why
    one_call_at_a_time: bool
    left_out: set[str]  # keys that were not read, and reasoning


def read_conversation(given: Object) -> Conversation:
    """Raises RowError or Unusable if no turn of the row can be used."""
    row = _flattened(given)
    _check_settings(row)
    shape, listed = _with_system_prompt(row, find_messages(row))
    offered = _tools_by_name(row, listed)
    tools = list(offered.values())
    turns = read_turns(shape, offered)
    unread = {key: value for key, value in row.items() if _is_unread(key, value, shape)}
    if not any(turn.calls for turn in turns.read):
        for key, value in unread.items():
            if not key.startswith("rejected") and may_hold_call(key, value, offered):
                raise Unusable(f"the unknown key {quoted(key)} may hold a call")

    choice = row.get("tool_choice")
    is_serial = row.get("parallel_tool_calls") is False or (
        isinstance(choice, dict) and choice.get("disable_parallel_tool_use") is True
    )
    padding, numbers = Padding(row, tools), count(1)
    messages: list[Object] = []
    withheld = {}
    for turn in turns.read:
        if is_serial and len(turn.calls) > 1:
            turn.withheld = turn.withheld or "it makes several calls, which the row forbids"
        if turn.withheld and turn.role == "assistant":
            withheld[len(messages)] = turn.withheld
        turn.calls = padding.calls(turn.calls)
        messages += _as_messages(turn, numbers, is_last=turn is turns.read[-1])
    identifier = next((_as_id(row[key]) for key in _IDS if key in row), None)
    left_out = turns.left_out | set(map(quoted, unread))
    return Conversation(identifier, messages, tools, withheld, turns.lost, is_serial, left_out)


def _as_id(value: object) -> str:
    """pandas writes 12 as 12.0 in a column with gaps."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _flattened(given: Object) -> Object:
    """The row's keys in snake case, with those of Bedrock's and Gemini's `toolConfig`."""
    row = {snake_case(key): value for key, value in present(given).items()}
    config = present(parse_object(row.pop("tool_config", {}), "toolConfig"))
    return row | {snake_case(key): value for key, value in config.items()}


def _check_settings(row: Object) -> None:
    if key := mark_against(row):
        raise Unusable(marked_by(key))
    if key := key_not_carried(row):
        raise not_carried(key)
    if row.get("function_call", "auto") != "auto":  # the older name of tool_choice
        raise not_carried("function_call")


def _is_unread(key: str, value: object, shape: Shape) -> bool:
    is_read = key in shape.keys or key in _KNOWN_KEYS or is_setting(key)
    return bool(value) and not is_read and not (is_mark(key) and isinstance(value, int | float))


def _with_system_prompt(row: Object, shape: Shape) -> tuple[Shape, list[Object]]:
    """The messages with the row's system prompt first, and the tools that were listed in it."""
    given = {key: row[key] for key in _SYSTEM_KEYS if key in row}
    first, rest = {"role": "system"}, shape.messages
    if rest and role_of(rest[0]) == "system":
        first, rest = present(parse_object(rest[0], "")), rest[1:]
        given[f"{shape.keys[0]}[0].content"] = first.pop("content", None) or first.pop("value", "")
    texts = {_system_text(value, at) for at, value in given.items()} - {""}
    if len(texts) > 1:
        raise Unusable("the row has two system prompts that differ")
    text, listed = split_listing(texts.pop() if texts else "")
    for key in _TOOL_KEYS:  # OLMo keeps them in the system message
        if first.get(key):
            listed = [*listed, *read_tools(first[key], key)]
    messages = [first | {"content": text}, *rest] if text else rest
    context = shape.context + len(messages) - len(shape.messages)
    return replace(shape, messages=messages, context=context), listed


def _system_text(value: object, at: str) -> str:
    blocks = value.get("parts", value) if isinstance(value, dict) else value
    return "\n".join(read_content(blocks, at).texts).removeprefix("SYSTEM: ")


def _tools_by_name(row: Object, listed: list[Object]) -> dict[str, Object]:
    given = [read_tools(row[key], key) for key in _TOOL_KEYS if row.get(key)]
    if listed:
        given.append(read_tools(listed, "the system prompt's tools"))
    by_name: dict[str, Object] = {}
    for tools in given:
        for tool in tools:
            by_name.setdefault(name_of(tool), tool)
    if not by_name:
        raise Unusable("no tools are offered")
    return by_name


def _as_messages(turn: Turn, numbers: Iterator[int], *, is_last: bool) -> list[Object]:
    message = present({"role": turn.role, "name": turn.name, "content": turn.text})
    results = [] if is_last else turn.results
    # Nine letters and digits, as Mistral's templates ask.
    made_up = [f"call{next(numbers):05}" for _ in turn.calls]
    ids = [call.get("id", other) for call, other in zip(turn.calls, made_up, strict=True)]
    if turn.calls:
        calls = zip(ids, without_ids(turn.calls), strict=True)
        message["tool_calls"] = [{"id": each} | as_function(call) for each, call in calls]
    return [message] + [
        {"role": "tool", "tool_call_id": each, "name": call["name"], "content": result.text}
        | ({"is_error": True} if result.failed else {})
        for each, call, result in zip(ids, turn.calls, results, strict=False)
    ]
