"""Makes an Example of each of the assistant's turns in a chat."""

from ..layouts.conversation import Conversation
from ..rows import Object, Side, names_of, to_line
from .example import Example, SourceRow, calls_in
from .skips import TURNS, Skips


def chat_row(
    chat: Conversation, where: str, max_characters: int, skips: Skips
) -> tuple[SourceRow, int]:
    """The chat's examples, and the characters of their sides. Every other turn is in `skips`."""
    for reason in chat.lost:
        skips.add(TURNS, reason, where)
    messages, later = chat.messages, _used_later(chat.messages)
    examples: list[Example] = []
    is_asked = was_right = False
    # The length of a side's JSON is kept as a sum, so that no side past the limit is made.
    size, total = len(to_line(Side([], chat.tools).to_row())) - len(", "), 0
    for index, message in enumerate(messages):
        if message["role"] == "user":
            is_asked = True
        elif message["role"] == "assistant":
            if not is_asked:
                skips.add(TURNS, "it comes before the user's first turn", where)
            elif index in chat.withheld:
                skips.add(TURNS, chat.withheld[index], where)
            elif size > max_characters:
                skips.add(TURNS, too_long(max_characters), where)
            else:
                examples.append(_example(chat, index, where, later[index], was_right))
                total += size
            was_right = index not in chat.withheld
        size += len(to_line(message)) + len(", ")
    offered = names_of(chat.tools)
    own_tools = names_of(calls_in(messages)) or offered
    return SourceRow(examples, chat.id, own_tools, [_opening(messages)], offered), total


def too_long(max_characters: int) -> str:
    return f"longer than {max_characters:,} characters"


def _example(
    chat: Conversation, index: int, where: str, later: frozenset[str], after_right_call: bool
) -> Example:
    reply = chat.messages[index]
    calls = calls_in([reply])
    # A model that is not held to one call at a time may rightly make the next ones at once.
    is_partial = chat.one_call_at_a_time and bool(later)
    return Example(
        where,
        chat.id,
        Side(chat.messages[:index], chat.tools),
        needed=names_of(calls),
        right_calls=None if is_partial else calls,
        calls=calls,
        reply=reply,
        used_later=later,
        after_right_call=after_right_call,
    )


def _used_later(messages: list[Object]) -> list[frozenset[str]]:
    """For each message, the tools that are called after it and before the user's next turn."""
    later, names = [], frozenset[str]()
    for message in reversed(messages):
        later.append(names)
        if message["role"] == "user":
            names = frozenset[str]()
        elif "tool_calls" in message:
            names = names.union(names_of(message["tool_calls"]))
    return later[::-1]


def _opening(messages: list[Object]) -> list[Object]:
    """The messages before the first call, or if there is none, through the user's first turn."""
    calls = (index for index, message in enumerate(messages) if "tool_calls" in message)
    asked = (index + 1 for index, message in enumerate(messages) if message["role"] == "user")
    return messages[: next(calls, None) or next(asked, 0)]
