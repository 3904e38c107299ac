"""Reads the tool calls that an assistant's turn writes as text, in time linear in that text."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..rows import Object
from .formats import FORMATS, Call, read_bare_json
from .scanner import MarkupError, Scanner

__all__ = ["Call", "Reading", "read_markup"]

_THOUGHTS = {  # what opens one, and what closes it
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
}
_THOUGHT_END = "</think>"  # stands alone where the prompt opened the thought
_MARK = re.compile(
    "|".join([*(f"({opening})" for opening, _ in FORMATS), *map(re.escape, _THOUGHTS)])
    + f"|{_THOUGHT_END}"
)


class Reading(NamedTuple):
    content: str  # the text around calls and thoughts, up to any broken call
    calls: list[Call]  # the whole ones, up to any broken call
    is_broken: bool  # a call is begun, but malformed or cut off

    @property
    def begins_call(self) -> bool:
        return self.is_broken or bool(self.calls)


def read_markup(text: str, tools: Sequence[Object] = ()) -> Reading:
    """The calls in one turn, in any of the formats of `formats.py`. Those in thoughts are not.

    The schemas of `tools` give types to values that a format writes as bare text.
    """
    scanner = Scanner(text, tools)
    content: list[str] = []
    calls: list[Call] = []
    has_thought = False
    while True:
        try:
            if not calls and not content:
                calls += read_bare_json(scanner)
            if not (mark := _MARK.search(text, scanner.at)):
                return Reading("".join([*content, text[scanner.at :]]).strip(), calls, False)
            if (before := text[scanner.at : mark.start()]).strip() or content:
                content.append(before)
            scanner.at = mark.end()
            if mark.lastindex:
                calls += FORMATS[mark.lastindex - 1][1](scanner)
                continue
        except MarkupError:
            mark = None if has_thought else _thought_end(text, scanner.at)
            if mark is None:
                return Reading("".join(content).strip(), calls, True)
            scanner.at = mark.end()
        if mark[0] in _THOUGHTS:
            scanner.skip_past(_THOUGHTS[mark[0]])
        elif not has_thought:
            content, calls = [], []
        has_thought = True


def _thought_end(text: str, start: int) -> re.Match[str] | None:
    """The end of a thought that was open at `start`, if there is one."""
    tag = re.compile("</?think>").search(text, start)
    return tag if tag and tag[0] == _THOUGHT_END else None
