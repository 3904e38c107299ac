"""The `{name}` placeholders in the words of a command."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

# What studyctl fills in itself. A function gets `seed` and `run` in their place.
OWN_PLACEHOLDERS = ("seed", "result", "log", "folder", "checkpoint")
OWN_ARGUMENTS = ("seed", "run")

NAME = r"[^\W\d]\w*"
_PLACEHOLDER = re.compile(rf"\{{(\{{{NAME}\}})\}}|(?<!\$)\{{({NAME})\}}")


def mentioned(words: Iterable[str]) -> list[str]:
    """The names of the placeholders, in order. `{{name}}` and `${name}` are none."""
    return [match[2] for word in words for match in _PLACEHOLDER.finditer(word) if match[2]]


def filled(words: Iterable[str], values: Mapping[str, Any]) -> list[str]:
    """The words with each value in its place: text as it is, and all else as JSON."""

    def text(match: re.Match[str]) -> str:
        value = match[1] or values[match[2]]
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return [_PLACEHOLDER.sub(text, word) for word in words]
