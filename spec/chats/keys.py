"""The keys of a row or a message that change its meaning, under the names that trainers use."""

import re
from functools import lru_cache

from .rows import Object

# A mark says whether a turn, or a whole row, is one to learn from.
_FOR = """
    weight loss loss_scale loss_weight loss_mask step_loss_mask train training trainable
    train_detail label kto_tag reward score rating feedback success correct passed resolved
    accepted valid status finish_reason stop_reason
"""
_AGAINST = "mask masked rejected ignore skip error failed"
_NO = """
    0 0.0 false no bad wrong incorrect negative rejected undesirable thumbs_down error fail failed
    failure incomplete length max_tokens content_filter
"""
_MARKS_FOR, _MARKS_AGAINST, _WORDS_FOR_NO = (frozenset(it.split()) for it in (_FOR, _AGAINST, _NO))
_ANNOTATIONS = ("metadata", "meta", "info")  # objects that may hold marks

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


def is_mark(key: str) -> bool:
    name = snake_case(key).removeprefix("is_")
    return name in _MARKS_FOR or name in _MARKS_AGAINST


def mark_against(entry: Object) -> str | None:
    """The key, such as `weight: 0` or `label: false`, that says not to learn from this entry."""
    return next((key for key, value in entry.items() if _is_against(key, value)), None)


def _is_against(key: str, value: object) -> bool:
    name = snake_case(key).removeprefix("is_")
    if name in _MARKS_AGAINST:
        is_loss_mask = name == "mask" and type(value) in (int, float)
        return not value if is_loss_mask else value is True
    if name in _ANNOTATIONS:
        return isinstance(value, dict) and _is_no(value)
    return name in _MARKS_FOR and _is_no(value)


def _is_no(value: object) -> bool:
    if isinstance(value, dict):
        return mark_against(value) is not None
    if isinstance(value, list):
        return any(map(_is_no, value))
    if isinstance(value, str):
        return value.strip().lower() in _WORDS_FOR_NO
    return isinstance(value, int | float) and value <= 0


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
