"""Takes the tools out of a system prompt that lists them, as in Hermes, Glaive and ToolACE."""

import re
from contextlib import suppress
from functools import lru_cache

from ..lines import RowError
from ..markup.python import value_end
from ..rows import Object, function_of
from .literals import parse_literal

_OPENING = re.compile(r"""(?:\[\s*+)?\{\s*+["']""")
_SENTENCE_END = re.compile(r"(?<=[.!?] )(?=[A-Z])|(?<=\n)")
_TAG = re.compile(r"(?i)</?(?:tools|functions|available_tools)>|\[/?AVAILABLE_TOOLS\]")
_OF_CALLS = re.compile(r"(?i)func|tool|call")
_OF_SYNTAX = re.compile(r"(?i)\b(?:json|xml|schema|format|signatures?|tags)\b|<\w+>|\{")
_SYNTAX_ALONE = re.compile(
    r"\s*+(?:</?tool_\w+>|\{|\W*+$|NO other text MUST|Should you decide to return)"
)


@lru_cache(maxsize=64)
def split_listing(prompt: str) -> tuple[str, list[Object]]:
    """The rest of the prompt, and its tools.

    The model's chat template lists tools and says how to call them in its own way. So the words
    that lead into the list go too, as do the sentences on the syntax of a call.
    """
    tools, pieces, kept, place = [], [], 0, 0
    while opening := _OPENING.search(prompt, place):
        place = value_end(prompt, opening.start())
        with suppress(RowError):
            value = parse_literal(prompt[opening.start() : place], "the system prompt")
            if all(map(_is_tool, listed := value if isinstance(value, list) else [value])):
                tools += listed
                pieces += _without_lead_in(prompt[kept : opening.start()])
                kept = place
    if not tools:
        return prompt, []
    pieces += _SENTENCE_END.split(_TAG.sub("", prompt[kept:]))
    return "".join(piece for piece in pieces if not _is_syntax(piece)).strip(), tools


def _is_tool(value: object) -> bool:
    function = function_of(value) if isinstance(value, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        return False
    schema = function.get("parameters")
    has_properties = isinstance(schema, dict) and "properties" in schema
    is_described = "description" in function and ("parameters" in function or function is not value)
    return has_properties or is_described


def _without_lead_in(text: str) -> list[str]:
    *sentences, last = _SENTENCE_END.split(_TAG.sub("", text).rstrip())
    return sentences if last.endswith((":", "-")) else [*sentences, f"{last}\n"]


def _is_syntax(sentence: str) -> bool:
    return bool(
        _SYNTAX_ALONE.match(sentence)
        or (_OF_CALLS.search(sentence) and _OF_SYNTAX.search(sentence))
    )
