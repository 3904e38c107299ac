"""Checks the parts of a row, and brings them into the form that chat templates expect.

`at` is the part's key path within its row, such as pos.messages[0].
"""

import re
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from ..errors import suggest
from .keys import holds_calls, key_not_carried
from .lines import RowError, parse_json
from .padding import Padding, present, unpadded_tool
from .rows import Object, Side, as_function, function_of

ROLES = ("system", "developer", "user", "assistant", "tool")
_SIDE_KEYS = ("messages", "tools", "prefix_calls", "prefix_content")
_CALL_KEYS = ("name", "arguments", "id", "type")
_FOR_REWARDS = ("context", "documents", "files", "attachments")  # may be data for a user's reward
_OTHER_CALL_KEY = re.compile(r"(?i)(?:function|tool)_?(?:call|use)s?")
_CONVERT = "Write calls as tool_calls and results as tool messages, as `studyctl twins` does."

Part = TypeVar("Part")


def _expect(value: object, kind: type[Part], described: str, at: str) -> Part:
    if not isinstance(value, kind):
        cause = "is missing. It must" if value is None else "must"
        raise RowError(f"{at} {cause} be {described}.")
    return value


def parse_text(value: object, at: str) -> str:
    return _expect(value, str, "text", at)


def parse_object(value: object, at: str) -> Object:
    return _expect(value, dict, "an object", at)


def parse_embedded(value: object, at: str) -> Object:
    """An object, or JSON text that holds one."""
    return parse_object(parse_json(value, at) if isinstance(value, str) else value, at)


def parse_list(value: object, parse: Callable[[Any, str], Part], at: str) -> list[Part]:
    """An absent list is empty."""
    items = [] if value is None else _expect(value, list, "a list", at)
    return [parse(item, f"{at}[{index}]") for index, item in enumerate(items)]


def _refuse_other_keys(entry: Object, known: Collection[str], at: str) -> None:
    for key in present(entry):
        if key not in known:
            raise RowError(f"{at} has the unknown key {key[:40]!r}. {suggest(key, known)}")


def _named_function(value: object, at: str) -> Object:
    function = parse_object(function_of(present(parse_object(value, at))), f"{at}.function")
    if not parse_text(function.get("name"), f"{at}.name"):
        raise RowError(f"{at}.name is empty.")
    return function


def parse_tool(value: object, at: str) -> Object:
    _named_function(value, at)
    return unpadded_tool(parse_object(value, at))


def parse_call(value: object, at: str) -> Object:
    function = _named_function(value, at)
    _refuse_other_keys(function, _CALL_KEYS, at)
    given = function.get("arguments")
    arguments = {} if given in (None, "") else parse_embedded(given, f"{at}.arguments")
    return {"name": function["name"], "arguments": arguments}


def parse_right_call(value: object, at: str) -> Object:
    """A call that a reward looks for: a name, alone or with `arguments` or `allowed`."""
    function = _named_function(value, at)
    _refuse_other_keys(function, (*_CALL_KEYS, "allowed"), at)
    if function.get("allowed") is None:
        by_name = function.get("arguments") is None
        return {"name": function["name"]} if by_name else parse_call(function, at)
    if function.get("arguments") is not None:
        raise RowError(f"{at} has both arguments and allowed. Keep one.")
    allowed = present(parse_object(function["allowed"], f"{at}.allowed"))
    for argument, values in allowed.items():
        if not isinstance(values, list) or not values:
            raise RowError(f"{at}.allowed.{argument} must be a list of one value or more.")
    return {"name": function["name"], "allowed": allowed}


def _parse_tool_call(value: object, at: str) -> Object:
    entry = present(parse_object(value, at))
    return ({"id": entry["id"]} if "id" in entry else {}) | as_function(parse_call(entry, at))


def _parse_text_part(value: object, at: str) -> str:
    part = present(parse_object(value, at))
    if any(map(holds_calls, [*part, str(part.get("type"))])):
        raise RowError(f"{at} is a call or its result. {_CONVERT}")
    if "text" not in part:
        raise RowError(f"{at} is not text. Images, sound and files are not supported.")
    return parse_text(part["text"], f"{at}.text")


def refuse_unread_input(entry: Object, at: str, *others: str) -> None:
    """Refuse a key that changes what the model is shown or may do, since nothing would read it."""
    entry = {key: value for key, value in entry.items() if key not in _FOR_REWARDS}
    if key := key_not_carried(entry) or next(filter(entry.get, others), None):
        raise RowError(
            f"{at} has the key {key!r}, which would not reach the model. "
            "Move what it holds into messages or tools, or remove it."
        )


def parse_message(value: object, at: str) -> Object:
    message = present(parse_object(value, at))
    refuse_unread_input(message, at)
    for key, held in message.items():
        if held and key != "tool_calls" and _OTHER_CALL_KEY.fullmatch(key):
            raise RowError(f"{at} has a call under {key!r}. {_CONVERT}")
    role = parse_text(message.get("role"), f"{at}.role")
    if role not in ROLES:
        raise RowError(f"{at}.role cannot be {role[:40]!r}. {suggest(role, ROLES)}")
    if calls := parse_list(message.pop("tool_calls", None), _parse_tool_call, f"{at}.tool_calls"):
        message["tool_calls"] = calls
    content = message.get("content")
    if isinstance(content, list):
        content = "\n".join(parse_list(content, _parse_text_part, f"{at}.content"))
    message["content"] = "" if content is None and calls else parse_text(content, f"{at}.content")
    return message


def parse_messages(value: object, at: str) -> list[Object]:
    if not (messages := parse_list(value, parse_message, at)):
        raise RowError(f"{at} is missing or empty. It must be a list of {{role, content}}.")
    return messages


def parse_request(value: object, at: str) -> list[Object]:
    """Messages after which it is the assistant's turn."""
    messages = parse_messages(value, at)
    if messages[-1]["role"] == "assistant":
        raise RowError(f"{at} ends with the assistant's turn. End it just before that turn.")
    return messages


def parse_side(value: object, at: str) -> Side:
    side = parse_object(value, at)
    _refuse_other_keys(side, _SIDE_KEYS, at)
    messages = parse_request(side.get("messages"), f"{at}.messages")
    tools = parse_list(side.get("tools"), parse_tool, f"{at}.tools")
    calls = parse_list(side.get("prefix_calls"), parse_call, f"{at}.prefix_calls")
    content = side.get("prefix_content")
    content = "" if content is None else parse_text(content, f"{at}.prefix_content")
    if content and not calls:
        raise RowError(f"{at}.prefix_content is the text before calls. Add prefix_calls.")
    padding = Padding(side, tools)
    return Side(padding.messages(messages), tools, padding.calls(calls), content)
