"""A position in a text, which only moves forward."""

import re
from collections.abc import Iterable
from typing import Any

from ..rows import Object, function_of
from .python import JSON


class MarkupError(Exception):
    """A call is malformed or cut off."""


class Scanner:
    """Each method moves past what it reads. Those that must find something raise MarkupError."""

    def __init__(self, text: str, tools: Iterable[Object]) -> None:
        self.text, self.at = text, 0
        self.tools = {function.get("name"): function for function in map(function_of, tools)}

    def peek(self, pattern: str) -> re.Match[str] | None:
        """The match of `pattern` after any white space, without moving."""
        return re.compile(rf"\s*+(?:{pattern})").match(self.text, self.at)

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := self.peek(pattern):
            self.at = found.end()
        return found

    def expect(self, pattern: str) -> re.Match[str]:
        if not (found := self.take(pattern)):
            raise MarkupError
        return found

    def until(self, pattern: str) -> str:
        """The text before the next match of `pattern`."""
        if not (found := re.compile(pattern).search(self.text, self.at)):
            raise MarkupError
        before, self.at = self.text[self.at : found.start()], found.end()
        return before

    def skip_past(self, mark: str) -> None:
        """Move past the next `mark`, or to the end."""
        found = self.text.find(mark, self.at)
        self.at = len(self.text) if found < 0 else found + len(mark)

    def json(self) -> Any:
        self.take("")
        try:
            value, self.at = JSON.raw_decode(self.text, self.at)
        except (ValueError, RecursionError):
            raise MarkupError from None
        return value
