"""Reads values that are written as JSON or as Python literals, within the limits of a row."""

import json
from contextlib import suppress
from typing import Any

from ..lines import RowError, parse_json
from ..markup.python import literal


def parse_literal(text: str, at: str) -> Any:
    try:
        return parse_json(text, at)
    except RowError:
        with suppress(ValueError, RowError):
            return within_limits(literal(text), at)
        raise


def decoded(value: object, at: str) -> Any:
    """The value itself, or if it is text, the one that it spells."""
    return parse_literal(value, at) if isinstance(value, str) else value


def within_limits(value: object, at: str) -> Any:
    """A value that was read from text, if a row can hold it."""
    try:
        return parse_json(json.dumps(value), at)
    except (ValueError, RecursionError):
        raise RowError(f"{at} holds a value that is too long or too deep.") from None
