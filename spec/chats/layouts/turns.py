"""Joins messages into turns, gives each call its result, and finds the turns that give no label."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise

from ..lines import RowError, Unusable, parse_json
from ..rows import Object, names_of, to_line
from .blocks import Result
from .markup import has_call_markup, names_a_tool
from .messages import Turn, read_message, role_of
from .shapes import Shape

MAX_MESSAGES = 2_000
_FAILURE = re.compile(
    r"(?i)\W{0,4}\w{0,30}(?:error|exception|failed|invalid)\b(?!\W+(?:null|false))"
)
_WORD = re.compile(r"\w+")


@dataclass
class Turns:
    """A chat as far as it can be read. Each calling turn holds its `results`."""

    read: list[Turn] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # for each other turn of the assistant, why
    left_out: set[str] = field(default_factory=set)


def read_turns(shape: Shape, offered: Mapping[str, Object]) -> Turns:
    """Raises RowError or Unusable if the chat breaks off before any turn of the assistant."""
    turns = Turns()
    for index, message in enumerate(shape.messages):
        try:
            if index == MAX_MESSAGES:
                raise Unusable(f"it has more than {MAX_MESSAGES:,} messages")
            turn = read_message(message, offered, f"{shape.keys[0]}[{index}]")
            turns.left_out |= turn.left_out
            if index < shape.context:
                turn.withheld = turn.withheld or "the row gives it only as part of the prompt"
            _add(turns.read, turn)
        except (RowError, Unusable) as error:
            _cut(turns, list(map(role_of, shape.messages)), index, error)
            break
    for turn in turns.read:
        if turn.role == "assistant":
            turn.withheld = turn.withheld or _failed(turn) or _doubt(turn, offered)
    _drop_failed_tries(turns)
    return turns


def _cut(turns: Turns, roles: list[str | None], index: int, error: Exception) -> None:
    """End the chat before the message at `index`, since later turns would lack their history."""
    last = turns.read[-1] if turns.read else Turn("user")
    # That message may be the rest of the assistant's turn, or the result of a call in it.
    is_over = roles[index] == "user" or (last.calls and roles[index] == "tool")
    if (
        last.role == "assistant"
        and not last.results
        and (isinstance(error, _NoCall) or not is_over)
    ):
        turns.read.pop()
    kept = sum(turn.role == "assistant" for turn in turns.read)
    if not kept:
        raise error
    replies = sum(role == "assistant" for role, _ in groupby(roles))
    lost = max(replies - kept, roles[index] is None)
    turns.lost = [f"the chat is cut here: {str(error).removesuffix('.')}"] * lost


class _NoCall(Unusable):
    """A result follows a turn in which no call was read."""


def _add(turns: list[Turn], turn: Turn) -> None:
    last = turns[-1] if turns else Turn("system")
    if turn.results:
        if not last.calls:
            raise _NoCall("a tool's result follows no call that could be read")
        last.results += turn.results
        if not turn.text:
            return
    if (
        turn.role == last.role == "assistant"
        and not last.results
        and (turn.calls or not last.calls)
    ):
        last.text = "\n".join(filter(None, [last.text, turn.text]))
        last.is_joined |= bool(last.calls) and not turn.is_fragment
        last.calls += turn.calls
        last.withheld = last.withheld or turn.withheld
        return
    if last.calls:
        last.results = _matched(last)
    turns.append(replace(turn, results=[]))


def _matched(turn: Turn) -> list[Result]:
    """One result for each call, in the order of the calls."""
    pending = turn.results
    if len(pending) == 1 < len(turn.calls) and pending[0].id is None:
        with suppress(RowError):  # ToolACE and LLaMA-Factory list them in one message
            if isinstance(listed := parse_json(pending[0].text), list):
                pending = [Result(it if isinstance(it, str) else to_line(it)) for it in listed]
    if len(pending) != len(turn.calls):
        raise Unusable("a turn does not have one result for each call")
    pending, matched = list(pending), []
    for call in turn.calls:
        for index, result in enumerate(pending):
            is_named = result.name in (None, call["name"])
            if result.id == call["id"] if result.id and "id" in call else is_named:
                matched.append(pending.pop(index))
                break
        else:
            raise Unusable("a result names another call than was made")
    return matched


def _failed(turn: Turn) -> str:
    if len(turn.results) > len(turn.calls):
        return "it has more results than calls that could be read"
    if turn.is_joined and len(turn.results) < len(turn.calls):
        return "its calls are in several messages, and may not have been made at once"
    return "its result is marked as an error" if any(it.failed for it in turn.results) else ""


def _doubt(turn: Turn, offered: Collection[str]) -> str:
    if not set(names_of(turn.calls)) <= set(offered):
        return "it calls a tool that is not offered"
    if has_call_markup(turn.text):
        return "its text may hold a call that could not be read"
    if turn.calls or turn.says_no_call:
        return ""
    if names_a_tool(turn.text, offered):
        return "its text names a tool, so it may be a call"
    return "" if turn.text.strip() else "it is empty, so its call may have been lost"


def _drop_failed_tries(turns: Turns) -> None:
    """Take out a withheld call that failed and was made again, so that the retry stands for it."""
    kept: list[Turn] = []
    known: set[str] = set()
    for turn, following in pairwise([*turns.read, Turn("user")]):
        if turn.withheld and turn.calls and _is_retry(following, turn, known):
            turns.lost.append(turn.withheld)
            continue
        kept.append(turn)
        known |= _words(turn.text, *(result.text for result in turn.results))
    turns.read = kept


def _is_retry(turn: Turn, tried: Turn, known: set[str]) -> bool:
    failed = all(result.failed or _FAILURE.match(result.text) for result in tried.results)
    if not failed or [it["name"] for it in turn.calls] != [it["name"] for it in tried.calls]:
        return False
    # An argument that only the error told of could not be known without it.
    told = _words(*(result.text for result in tried.results)) - known
    values = (to_line(list(call["arguments"].values())) for call in turn.calls)
    return not turn.text and told.isdisjoint(_words(*values))


def _words(*texts: str) -> set[str]:
    return {word for text in texts for word in _WORD.findall(text.casefold())}
