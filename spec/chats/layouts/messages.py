"""Reads one message of any layout."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ...phrases import quoted
from ..keys import holds_calls, is_mark, is_setting, key_not_carried, mark_against, snake_case
from ..lines import RowError, Unusable
from ..padding import present, without_nulls
from ..parts import parse_object, parse_text
from ..rows import Object, to_line
from .blocks import (
    CALL,
    REASONING,
    RESULT,
    Content,
    Result,
    kind_of,
    read_content,
    read_result,
    result_text,
)
from .calls import read_calls
from .markup import has_call_markup, names_a_tool, split_calls, split_results, without_reasoning

_CALLING_ROLES = ("function_call", "tool_call")  # their text is the call
_ROLES = {
    "system": ("system",),
    "developer": ("developer",),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "model", "ai", *_CALLING_ROLES),
    "tool": (
        "tool",
        "function",
        "observation",
        "tool_response",
        "function_response",
        "ipython",
        "environment",
    ),
}
_ROLE = {alias: role for role, aliases in _ROLES.items() for alias in aliases}
# OpenAI's Responses API lists such blocks among the messages.
_ROLE_OF_BLOCK = {CALL: "assistant", REASONING: "assistant", RESULT: "tool"}
_CONTENT_KEYS = ("content", "value", "parts", "refusal")
_CALL_KEYS = ("tool_calls", "function_call", "function_calls")
_REASONING_KEYS = ("reasoning", "reasoning_content", "reasoning_details", "thinking")
_KNOWN_KEYS = frozenset(
    ("role", "from", "type", "name", "id", "tool_call_id", "tool_name", "tools", "functions")
) | {*_CONTENT_KEYS, *_CALL_KEYS, *_REASONING_KEYS}
LEFT_OUT_REASONING = "the assistant's reasoning"


@dataclass
class Turn:
    role: str
    text: str = ""
    calls: list[Object] = field(default_factory=list)  # {id?, name, arguments}
    results: list[Result] = field(default_factory=list)  # they come before the text
    name: str | None = None  # of the speaker
    is_fragment: bool = False  # its layout gives each call of a turn a message of its own
    is_joined: bool = False  # from calls in several messages, which need not be of one turn
    says_no_call: bool = False  # by an empty list, as xLAM does
    withheld: str = ""  # why the turn is no right answer, though it may stay in the history
    left_out: set[str] = field(default_factory=set)


def role_of(message: object) -> str | None:
    """The role's name in OpenAI's layout, if it is known."""
    if not isinstance(message, dict):
        return None
    return _ROLE.get(_given_role(message)) or _ROLE_OF_BLOCK.get(_bare_block(message) or "")


def _given_role(message: Object) -> str:
    return str(message.get("role") or message.get("from") or "").lower().replace("-", "_")


def _bare_block(message: Object) -> str | None:
    return None if _given_role(message) else kind_of(message.get("type"))


def read_message(value: object, offered: Mapping[str, Object], at: str) -> Turn:
    message = present(parse_object(value, at))
    if (role := role_of(message)) is None:
        given = _given_role(message)
        raise Unusable(f"the unknown role {quoted(given)}" if given else "a message has no role")
    is_fragment = bool(_bare_block(message)) or _given_role(message) in _CALLING_ROLES
    if _bare_block(message):
        message = {"role": role, "content": [message]}
    if key := key_not_carried(message):
        raise not_carried(key)
    turn = Turn(role, is_fragment=is_fragment)
    _check_other_keys(message, turn, offered)
    key = next((key for key in _CONTENT_KEYS if message.get(key) not in (None, "")), "content")
    given, at_content = message.get(key), f"{at}.{key}"
    if role == "tool":
        turn.results = _results(message, given, at_content)
        return turn
    turn.name = parse_text(message["name"], f"{at}.name") if message.get("name") else None
    if _given_role(message) in _CALLING_ROLES and not isinstance(given, str):
        given = to_line(given)
    content = read_content(given, at_content)
    turn.text, turn.results = "\n".join(filter(None, content.texts)), content.results
    if role == "assistant":
        _read_reply(message, content, turn, offered, at)
    elif content.calls:
        raise RowError(f"{at} has a call, but is not the assistant's.")
    elif role == "user" and (passed_on := split_results(turn.text, is_result=False)):
        turn.text, turn.results = "", [*turn.results, *map(Result, passed_on)]
    return turn


def not_carried(key: str) -> Unusable:
    return Unusable(f"{quoted(key)} sets what the model saw or could do, which no twin can hold")


def may_hold_call(key: str, value: object, offered: Collection[str]) -> bool:
    """For a key that is not read: whether its name or its value speaks of a call."""
    text = to_line(without_nulls(value))
    return holds_calls(key) or has_call_markup(text) or names_a_tool(text, offered)


def _check_other_keys(message: Object, turn: Turn, offered: Collection[str]) -> None:
    for key, value in message.items():
        if turn.role != "assistant" and value and snake_case(key) in _CALL_KEYS:
            raise Unusable("a call in a turn that is not the assistant's")
        if not value or snake_case(key) in _KNOWN_KEYS or is_mark(key) or is_setting(key):
            continue
        if turn.role == "assistant" and may_hold_call(key, value, offered):
            raise Unusable(f"the unknown key {quoted(key)} may hold a call")
        turn.left_out.add(quoted(key))


def _results(message: Object, given: object, at: str) -> list[Result]:
    first = given[0] if isinstance(given, list) and given else None
    if isinstance(first, dict) and RESULT in map(kind_of, [first.get("type"), *present(first)]):
        return read_content(given, at).results
    texts = split_results(result_text(given, at), is_result=True)
    if len(texts) > 1:
        return [Result(text) for text in texts]
    return [read_result(message | {"id": None}, texts[0])]  # `id` is the message's own


def _read_reply(
    message: Object, content: Content, turn: Turn, offered: Mapping[str, Object], at: str
) -> None:
    if content.results:
        raise Unusable("a result within the assistant's turn")
    text = without_reasoning(turn.text)
    if content.has_reasoning or text != turn.text or any(map(message.get, _REASONING_KEYS)):
        turn.left_out.add(LEFT_OUT_REASONING)
    turn.text, written = split_calls(text, offered)
    if _given_role(message) in _CALLING_ROLES and not written:
        turn.text, written = "", read_calls(turn.text, f"{at}'s call")
        turn.says_no_call = not written
    keyed = [
        read_calls(value, f"{at}.{key}")
        for key, value in message.items()
        if value and snake_case(key) in _CALL_KEYS
    ]
    # Some logs give the same calls twice, as the model wrote them and as they were parsed.
    turn.calls, *others = list(filter(None, [*keyed, content.calls, written])) or [[]]
    if any(without_ids(calls) != without_ids(turn.calls) for calls in others):
        raise Unusable("a turn gives its calls twice, and they differ")

    entries = message.get("tool_calls")
    marked = [message, *(entries if isinstance(entries, list) else [])]
    marks = (mark_against(entry) for entry in marked if isinstance(entry, dict))
    if mark := next(filter(None, marks), content.mark):
        turn.withheld = marked_by(mark)
    ending = message.get("finish_reason") or message.get("stop_reason") or ""
    if not turn.calls and holds_calls(str(ending)):
        raise Unusable("a turn ended for a call that it does not hold")


def marked_by(key: str) -> str:
    return f"{quoted(key)} marks it as not to be learned from"


def without_ids(calls: list[Object]) -> list[Object]:
    return [{"name": call["name"], "arguments": call["arguments"]} for call in calls]
