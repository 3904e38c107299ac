"""Reads the JSON Lines files of a CMR study. Each reader raises InputError for malformed rows."""

from pathlib import Path

from ..errors import closest, suggest
from .keys import mark_against
from .lines import RowError, read_rows
from .padding import Padding
from .parts import (
    parse_list,
    parse_messages,
    parse_request,
    parse_right_call,
    parse_side,
    parse_tool,
    refuse_unread_input,
)
from .rows import Chat, Object, Prompt, Side, Twin, function_of

__all__ = ["Chat", "Prompt", "Side", "Twin", "read_chats", "read_prompts", "read_twins"]


def read_twins(path: Path | str) -> list[Twin]:
    """A Twin for each line of {"pos": side, "neg": side}. Its `neg` is None if that is absent."""
    return read_rows(path, _twin)


def read_prompts(path: Path | str) -> list[Prompt]:
    """A Prompt for each line of {"messages", "tools", "calls"}, which may have other keys too."""
    return read_rows(path, _prompt)


def read_chats(path: Path | str) -> list[Chat]:
    """A Chat for each line of {"messages", "tools"}, whose last message is the assistant's."""
    return read_rows(path, _chat)


def _twin(row: Object, line: int, where: str) -> Twin:
    refuse_unread_input(row, "the row", "system")
    pos = parse_side(row.get("pos"), "pos")
    if row.get("neg") is not None:
        return Twin(pos, parse_side(row["neg"], "neg"), line=line, where=where)
    for key in row:
        if key != "neg" and closest(key, ("neg", "negative")):
            raise RowError(f"the row has the unknown key {key[:40]!r}. Did you mean 'neg'?")
    return Twin(pos, None, line=line, where=where)


def _prompt(row: Object, line: int, where: str) -> Prompt:
    messages, tools = parse_request(row.get("messages"), "messages"), _tools(row)
    _refuse_unread_keys(row, messages)
    padding = Padding(row, tools)
    side = Side(padding.messages(messages), tools)
    if row.get("calls") is None:
        return Prompt(side, None, row, line=line, where=where)
    calls = padding.calls(parse_list(row["calls"], parse_right_call, "calls"))
    offered = dict.fromkeys(function_of(tool)["name"] for tool in side.tools)
    for index, call in enumerate(calls):
        if offered and call["name"] not in offered:
            cause = f"calls[{index}] names {call['name'][:60]!r}, which is not among the tools"
            raise RowError(f"{cause}. {suggest(call['name'], offered)}")
    return Prompt(side, calls, row, line=line, where=where)


def _chat(row: Object, line: int, where: str) -> Chat:
    messages, tools = parse_messages(row.get("messages"), "messages"), _tools(row)
    _refuse_unread_keys(row, messages)
    *before, reply = Padding(row, tools).messages(messages)
    if reply["role"] != "assistant" or not before:
        raise RowError("messages must end with the assistant's reply to the turns before it.")
    if key := mark_against(reply) or mark_against(row):
        raise RowError(
            f"{key!r} marks the last turn as one not to learn from, but a warm-up trains on it. "
            "Remove the row."
        )
    return Chat(Side(before, tools), reply, line=line, where=where)


def _refuse_unread_keys(row: Object, messages: list[Object]) -> None:
    is_copy = messages[0]["role"] == "system" and messages[0]["content"] == row.get("system")
    refuse_unread_input(row, "the row", "functions", *(() if is_copy else ("system",)))


def _tools(row: Object) -> list[Object]:
    return parse_list(row.get("tools"), parse_tool, "tools")
