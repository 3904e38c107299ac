"""Reads arguments' values: JSON, Python's literals, and bare text that a tool's schema types."""

import ast
import json
import math
import re
import warnings
from contextlib import suppress
from typing import Any

from ..rows import Object

_CONSTANTS = {"true": True, "false": False, "null": None}
_TEXT_TYPE = re.compile(r"(optional\[)?(str|string)\b", re.IGNORECASE)
_QUOTED = "|".join(rf"{q}(?:(?!{q})[^\\]|\\.)*+{q}" for q in ("'" * 3, '"' * 3, "'", '"'))
# Code without prefixed strings. Python takes quadratic time over an f-string's fields.
_PLAIN_CODE = re.compile(rf"""(?:[^'"#]++|(?<!\w)(?:{_QUOTED}))*+""", re.DOTALL)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


JSON = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def literal(text: str) -> Any:
    """The value that `text` spells in JSON or in Python. Raises ValueError."""
    with suppress(ValueError, RecursionError):
        return JSON.decode(text)
    return python_value(python_expression(text))


def python_expression(text: str) -> ast.expr:
    """The syntax tree of `text`, which is never run. Raises ValueError."""
    if not _PLAIN_CODE.fullmatch(text):
        raise ValueError("not a literal")
    try:
        with warnings.catch_warnings(action="ignore"):  # of unknown escapes
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(str(error)) from None


def python_value(node: ast.expr | None) -> Any:
    """The JSON value that a Python literal stands for. Raises ValueError."""
    match node:
        case ast.Constant(value=str() | int() | None as value):
            return value
        case ast.Constant(value=float(value)) if math.isfinite(value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float()) as number):
            return -python_value(number)
        case ast.Name(id=name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [python_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            names = [python_value(key) for key in keys]
            if all(isinstance(name, str) for name in names):
                return dict(zip(names, map(python_value, values), strict=True))
    raise ValueError("not a literal")


def meanings(text: str, tool: Object, argument: str) -> list[Any]:
    """What bare `text` may mean as an argument of `tool`, the likeliest first.

    There are two where the schema allows both text and another type, or says nothing.
    """
    parameters = _object(tool.get("parameters"))
    schema = _object(parameters.get("properties", parameters)).get(argument)
    types = _types(schema, parameters)
    is_text = [bool(_TEXT_TYPE.match(name)) for name in types]
    if is_text and all(is_text):
        return [text]
    try:
        value = literal(text)
    except ValueError:
        return [text]
    if isinstance(value, str):  # these formats do not quote text, so the quotes are part of it
        return [text]
    if not types or "any" in types:
        return [value, text]
    if not any(is_text):
        return [value]
    others = {name for name, flag in zip(types, is_text, strict=True) if not flag}
    return [text] if others == {"null"} and value is not None else [value, text]


def _types(schema: object, root: Object, depth: int = 2) -> list[str]:
    """The names of the types that a JSON schema allows, or none if it does not say."""
    schema = _object(schema)
    if isinstance(reference := schema.get("$ref"), str):
        schema = _object(_object(root.get("$defs")).get(reference.rpartition("/")[2]))
    if named := schema.get("type"):
        names = [str(name) for name in (named if isinstance(named, list) else [named])]
        return names + ["null"] * (schema.get("nullable") is True)
    if isinstance(choices := schema.get("enum"), list):
        return ["string" if isinstance(choice, str) else "other" for choice in choices]
    options = schema.get("anyOf") or schema.get("oneOf")
    if not depth or not isinstance(options, list):
        return []
    return [name for option in options for name in _types(option, root, depth - 1) or ["any"]]


def _object(value: object) -> Object:
    return value if isinstance(value, dict) else {}
