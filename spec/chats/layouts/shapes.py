"""Finds a row's messages, under whichever keys its layout keeps them."""

import re
from dataclasses import dataclass
from itertools import takewhile

from ...phrases import quoted
from ..lines import RowError, Unusable, parse_json
from ..parts import parse_list, parse_text
from ..rows import Object
from .messages import role_of

_CHATS = ("messages", "conversations", "conversation", "contents", "chat")
_REQUESTS = ("prompt", "query", "instruction", "input")
_PREFERRED = ("chosen", "chosen_response", "completion")
# Not `answer` or `solution`: those are a task's result, which may well have needed calls.
_REPLIES = (*_PREFERRED, "response", "answers", "output")
_SPEAKER = re.compile(r"(?m)^ ?(USER|ASSISTANT|FUNCTION RESPONSE): ?")  # Glaive
_RENDERED = re.compile(r"<\|\w+\|>|\[INST\]|<start_of_turn>")


@dataclass(frozen=True)
class Shape:
    messages: list[object]  # as they are written
    keys: tuple[str, ...]  # that they came from
    context: int = 0  # how many of them are only the prompt for the rest


def is_chat(row: Object) -> bool:
    has_reply = _first(row, _REPLIES) and _first(row, (*_REQUESTS, "rejected"))
    return bool(_first(row, _CHATS) or has_reply)


def find_messages(row: Object) -> Shape:
    start, reply = _first(row, _CHATS + _REQUESTS), _first(row, _REPLIES)
    after = _reply(row, reply) if reply else []
    if reply in _PREFERRED and after and role_of(after[0]) in ("system", "user"):
        # The chosen chat is given whole. What the rejected one shares with it is the prompt.
        rejected = row.get("rejected")
        pairs = zip(after[:-1], rejected if isinstance(rejected, list) else [], strict=False)
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        return Shape(after, (start or reply, reply), shared)
    if start is None:
        raise RowError("the row has a reply but no prompt.")
    if start in _REQUESTS and isinstance(row[start], str):
        keys = ("instruction", "input") if start == "instruction" else (start,)
        request = "\n".join(parse_text(row[key], key) for key in keys if row.get(key))
        if _RENDERED.search(request):
            raise Unusable("the prompt is already rendered by a chat template")
        pairs = parse_list(row.get("history"), _exchange, "history")
        before = [*(each for pair in pairs for each in pair), _message("user", request)]
        return Shape(before + after, (*keys, "history", reply or start))
    before = _chat(row[start], start)
    is_complete = bool(before) and role_of(before[-1]) == "assistant"
    if is_complete and reply in _PREFERRED:
        raise Unusable(
            f"the assistant speaks last in {quoted(start)}, and again in {quoted(reply)}"
        )
    # Beside a chat, `output` and `answers` may be the task's result too, unless they are messages.
    is_result = reply in ("output", "answers") and not isinstance(row[reply], list)
    if is_complete or not reply or is_result:
        return Shape(before, (start,))
    return Shape(before + after, (start, reply), len(before))


def _first(row: Object, keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if row.get(key) is not None), None)


def _message(role: str, content: object) -> Object:
    return {"role": role, "content": content}


def _exchange(value: object, at: str) -> list[object]:
    if not isinstance(value, list) or len(value) != 2:
        raise RowError(f"{at} must be [request, reply].")
    return [_message("user", value[0]), _message("assistant", value[1])]


def _reply(row: Object, key: str) -> list[object]:
    value = row[key]
    if key == "answers":  # xLAM
        return [_message("function_call", value)]
    if isinstance(value, list):
        return value
    match value:
        case {"choices": [{"message": dict(message)} as choice]}:  # OpenAI's whole response
            return [message | {"finish_reason": choice.get("finish_reason")}]
    return [value if isinstance(value, dict) else _message("assistant", value)]


def _chat(value: object, at: str) -> list[object]:
    if isinstance(value, str) and _SPEAKER.match(value.lstrip()):
        _, *parts = _SPEAKER.split(value)
        turns = zip(parts[::2], parts[1::2], strict=True)
        return [_message(role.replace(" ", "_"), text.strip()) for role, text in turns]
    listed = parse_json(value, at) if isinstance(value, str) else value
    return parse_list(listed, lambda message, _: message, at)
