"""The keys of a row or a message that change its meaning, under the names that trainers use."""

import re
from contextlib import suppress
from functools import lru_cache

from .layouts.literals import parse_literal
from .lines import RowError
from .rows import Object

# A mark says whether a turn, or a whole row, is one to learn from.
_FOR = """
    weight loss loss_scale loss_weight loss_mask step_loss_mask train training trainable
    train_detail label kto_tag reward score rating feedback success correct passed resolved
    accepted valid status weights rewards
"""
_AGAINST = "mask masked rejected ignore skip failed truncated prefix partial"
_NO = """
    false no bad wrong incorrect negative rejected undesirable thumbs_down error fail failed
    failure incomplete in_progress cancelled timeout
"""
_MARKS_FOR, _MARKS_AGAINST, _WORDS_FOR_NO = (frozenset(it.split()) for it in (_FOR, _AGAINST, _NO))
_ERRORS = ("error", "exception")  # any text or object there tells of a failure
_ANNOTATIONS = ("metadata", "meta", "info")  # the last word of keys whose objects may hold marks
_ENDINGS = ("finish_reason", "stop_reason")
# Each API has many ways to break off, and few for a turn that the model itself ended.
_WHOLE = re.compile(r"(?i)stop|eos|end.?(?:of.)?turn|complete|tool.?(?:call|use)|function.?call")

# What the model was shown or made to do, with the values that change nothing.
_AUTO = ("auto", {"type": "auto"}, {"auto": {}})
_INPUTS = """
    image images image_url video videos audio audios files attachments documents context
    previous_response_id cached_content
"""
_NEUTRAL: dict[str, tuple[object, ...]] = dict.fromkeys(_INPUTS.split(), ()) | {
    "tool_choice": _AUTO,
    "function_calling_config": ({"mode": "AUTO"},),
    "chat_template_kwargs": ({"enable_thinking": False},),
    "response_format": ({"type": "text"},),
}
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_OF_CALLS = re.compile(r"(?:^|_)(?:tool|func|function|call|action|invocation|invoke)")


@lru_cache(maxsize=4096)
def snake_case(key: str) -> str:
    return _CAMEL_CASE.sub("_", key).lower()


def _mark_name(key: str) -> str:
    """The key as the lists above have it: `isCorrect` is `correct`, and `total_reward` `reward`."""
    name = snake_case(key).removeprefix("is_")
    last = name.rpartition("_")[2]
    is_kind = last in ("reward", *_ANNOTATIONS) and not name.startswith("rejected")
    return last if is_kind else name


def is_mark(key: str) -> bool:
    name = _mark_name(key)
    return name in _MARKS_FOR or name in _MARKS_AGAINST or name in _ERRORS or name in _ENDINGS


def mark_against(entry: Object) -> str | None:
    """The key, such as `weight: 0` or `label: false`, that says not to learn from this entry."""
    return next((key for key, value in entry.items() if _is_against(key, value)), None)


def _is_against(key: str, value: object) -> bool:
    name = _mark_name(key)
    if name in _ENDINGS:  # vLLM's `stop_reason` is the stop token's id or text
        return isinstance(value, str) and value[:1].isalpha() and not _WHOLE.match(value)
    if name in _ANNOTATIONS:
        return isinstance(held := _spelled(value), dict) and _is_no(held)
    if name in _ERRORS:
        return bool(_spelled(value))
    if name in _MARKS_AGAINST:
        value = _spelled(value)
        is_loss_mask = name == "mask" and type(value) in (int, float, list)
        return _is_no(value) if is_loss_mask else value == 1
    return name in _MARKS_FOR and _is_no(value)


def _spelled(value: object) -> object:
    """Tables and CSV files keep numbers, flags and objects as text."""
    if isinstance(value, str):
        with suppress(RowError):
            return parse_literal(value, "a mark")
    return value


def _is_no(value: object) -> bool:
    if isinstance(value := _spelled(value), dict):
        return mark_against(value) is not None
    if isinstance(value, list):
        return any(map(_is_no, value))
    if isinstance(value, str):
        return value.strip().lower() in _WORDS_FOR_NO
    return isinstance(value, int | float) and value <= 0


def ended_for_call(entry: Object) -> bool:
    return any(_mark_name(key) in _ENDINGS and holds_calls(str(it)) for key, it in entry.items())


def is_filled(value: object) -> bool:
    """Unlike `bool`, true for 0 and False, which may well be marks."""
    return value not in (None, "", [], {})


def is_setting(key: str) -> bool:
    return snake_case(key) in _NEUTRAL


def key_not_carried(entry: Object) -> str | None:
    """The key, such as `images` or `tool_choice: "none"`, whose effect a Side cannot hold."""
    for key, value in entry.items():
        if (neutral := _NEUTRAL.get(snake_case(key))) is None:
            continue
        if isinstance(value, dict):
            value = {
                name: each
                for name, each in value.items()
                if each is not None and name != "disable_parallel_tool_use"
            }
        if value and value not in neutral:
            return key
    return None


def holds_calls(key: str) -> bool:
    """Whether a key or a block's type speaks of calls, as `toolUse` and `actions` do."""
    return bool(_OF_CALLS.search(snake_case(key)))
