"""Reads calls that are objects, JSON text or Python's call syntax, as {id?, name, arguments}."""

import re

from ..keys import snake_case
from ..lines import RowError
from ..markup.python import python_calls
from ..padding import present
from ..parts import parse_list, parse_object, parse_text
from ..rows import Object
from .literals import decoded, parse_literal, within_limits

_ARGUMENTS = ("arguments", "parameters", "input", "args")
_IDS = ("call_id", "tool_call_id", "tool_use_id", "id")
_OTHER_KEYS = ("name", "type", "index", *_IDS)
# Glaive quotes the arguments, and does not escape the apostrophes in them.
_QUOTED_ARGUMENTS = re.compile(r"""(\{"name": "[^"]*", "arguments": )'(\{.*\})'\s*\}""", re.DOTALL)


def id_of(entry: Object) -> str | None:
    """The id of a call, or of the call that a result answers."""
    keys = {snake_case(key): value for key, value in entry.items()}
    return next((str(keys[key]) for key in _IDS if keys.get(key) not in (None, "")), None)


def read_calls(value: object, at: str) -> list[Object]:
    """One call or a list of them."""
    if isinstance(value, str):
        value = _written(value.strip(), at)
    if isinstance(value, dict) and "tool_calls" in value:
        value = value["tool_calls"]
    return parse_list(value, _read_call, at) if isinstance(value, list) else [_read_call(value, at)]


def _read_call(value: object, at: str) -> Object:
    entry = present(parse_object(decoded(value, at), at))
    function = present(parse_object(entry.get("function", entry), f"{at}.function"))
    name = parse_text(function.get("name") or None, f"{at}.name")
    given = [function[key] for key in _ARGUMENTS if key in function]
    others = [key for key in function if snake_case(key) not in _OTHER_KEYS]
    if len(given) > 1 or (others and not given):
        raise RowError(f"{at} does not show which key holds its arguments.")
    at = f"{at}.arguments"
    arguments = parse_object(decoded(given[0], at), at) if given and given[0] != "" else {}
    return present({"id": id_of(entry), "name": name, "arguments": arguments})


def _written(text: str, at: str) -> object:
    try:
        if calls := python_calls(text, strict=False):
            return within_limits(calls, at)
    except ValueError:
        raise RowError(f"{at} is not of the form name(argument=value).") from None
    quoted = _QUOTED_ARGUMENTS.fullmatch(text)
    return parse_literal(f"{quoted[1]}{quoted[2]}}}" if quoted else text, at)
