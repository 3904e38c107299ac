"""Chats in OpenAI's form: {"messages", "tools"}, with the assistant's `tool_calls`."""

import re

from ..lines import parse_json
from ..parts import NotTextError, parse_messages
from ..rows import Object, Side, function_of
from .example import Example, Unusable, names_of, parse_tools

_CALL_AS_TEXT = re.compile(r'(?i)[<\[](tool|function)_?calls?\b|\{\s*"(name|function)"\s*:')


def parse_chat(row: Object, where: str) -> Example:
    """One decision of a chat: its first turn that calls, or if none does, its first reply."""
    try:
        messages = parse_messages(row["messages"], "messages")
    except NotTextError:
        raise Unusable("the chat holds more than text") from None
    given = row.get("tools")
    tools = parse_tools(parse_json(given, "tools") if isinstance(given, str) else given, "tools")
    replies = [
        index for index, message in enumerate(messages) if index and message["role"] == "assistant"
    ]
    calling = [index for index in replies if "tool_calls" in messages[index]]
    replies = calling or [index for index in replies if messages[index - 1]["role"] == "user"]
    if not replies:
        raise Unusable("the assistant never replies")
    if not calling and any(_may_call(messages[index]) for index in replies):
        raise Unusable("the assistant's calls are not under tool_calls")
    before, reply = messages[: replies[0]], messages[replies[0]]
    if before[-1]["role"] != "user":
        raise Unusable("the first call does not follow a user's turn")

    calls = [function_of(call) for call in reply.get("tool_calls", [])]
    if tools and not set(names_of(calls)) <= set(names_of(tools)):
        raise Unusable("the answer calls a tool that is not offered")
    identifier = row.get("source_id", row.get("id"))
    return Example(
        where,
        None if identifier is None else str(identifier),
        Side(before, tools),
        needed=names_of(calls),
        right_calls=calls,
        calls=calls,
        preamble=reply["content"] if calls else "",
    )


def _may_call(reply: Object) -> bool:
    return bool(reply.get("function_call") or _CALL_AS_TEXT.search(reply["content"]))
