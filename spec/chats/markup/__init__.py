"""Reads the tool calls that an assistant's turn writes as text, in time linear in that text."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ..rows import Object
from .formats import FORMATS, Call, read_bare_json
from .scanner import MarkupError, Scanner
from .thoughts import THOUGHT_END, THOUGHTS

__all__ = ["Call", "Reading", "read_markup"]

_MARK = re.compile(
    "|".join([*(f"({opening})" for opening, _ in FORMATS), *map(re.escape, THOUGHTS)])
    + f"|{THOUGHT_END}"
)


class Reading(NamedTuple):
    content: str  # the text around calls and thoughts, up to any broken call
    calls: list[Call]  # the whole ones, up to any broken call
    is_broken: bool  # a call is begun, but malformed or cut off
    has_thought: bool

    @property
    def begins_call(self) -> bool:
        return self.is_broken or bool(self.calls)


def read_markup(text: str, tools: Iterable[Object] = ()) -> Reading:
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
                content.append(text[scanner.at :])
                return Reading("".join(content).strip(), calls, False, has_thought)
            if (before := text[scanner.at : mark.start()]).strip() or content:
                content.append(before)
            scanner.at = mark.end()
            if mark.lastindex:
                calls += FORMATS[mark.lastindex - 1][1](scanner)
                continue
        except MarkupError:
            mark = None if has_thought else _thought_end(text, scanner.at)
            if mark is None:
                return Reading("".join(content).strip(), calls, True, has_thought)
            scanner.at = mark.end()
        if mark[0] in THOUGHTS:
            scanner.skip_past(THOUGHTS[mark[0]])
        elif not has_thought:
            content, calls = [], []
        has_thought = True


def _thought_end(text: str, start: int) -> re.Match[str] | None:
    """The end of a thought that was open at `start`, if there is one."""
    tag = re.compile("</?think>").search(text, start)
    return tag if tag and tag[0] == THOUGHT_END else None
