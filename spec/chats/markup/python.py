"""Reads literals and calls in Python's syntax, which are never run. Raises ValueError."""

import ast
import json
import math
import re
import warnings
from contextlib import suppress
from typing import Any

from ..rows import Object

_CONSTANTS = {"true": True, "false": False, "null": None}
_QUOTED = "|".join(rf"{q}(?:(?!{q})[^\\]|\\.)*+(?:{q})?" for q in ("'" * 3, '"' * 3, "'", '"'))
# Code without f-strings, over whose fields Python takes quadratic time.
_PLAIN_CODE = re.compile(rf"""(?is)(?:[^'"#]++|(?<![ft])(?<![ft]r)(?:{_QUOTED}))*+""")
_TOKEN = re.compile(rf"(?s){_QUOTED}|[\[\](){{}},]")
_NAME = re.compile(r"[\s,;]*+(\w[^()\[\]{},=\n]{0,120})\(")
_KEYWORD = re.compile(r"[\s,]*+([\w$@][\w$@.\-\[\] ]{0,120})=\s*")
_CLOSE = re.compile(r"[\s,]*+\)")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


JSON = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def literal(text: str) -> Any:
    """The value that `text` spells in JSON or in Python."""
    with suppress(ValueError, RecursionError):
        return JSON.decode(text)
    return _value(_expression(text))


def value_end(text: str, start: int) -> int:
    """Where the value at `start` ends: after its last bracket, or else before a , or a )."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[0] in "[({":
            depth += 1
        elif token[0] in "])}," and not depth:
            return token.start()
        elif token[0] in "])}" and not (depth := depth - 1):
            return token.end()
    return len(text)


def python_calls(text: str, *, strict: bool) -> list[Object]:
    """Each {name, arguments} of NAME(KEY=VALUE) or a list of such; [] if none opens `text`.

    Unless `strict`, names and keys need not be Python's: ToolACE's have spaces and hyphens.
    """
    if strict:
        tree = _expression(text)
        nodes = tree.elts if isinstance(tree, ast.List) and tree.elts else [tree]
        if not all(isinstance(node, ast.Call) for node in nodes):
            raise ValueError("not a call")
    text = text.strip()
    text = text[1:-1] if text[:1] + text[-1:] == "[]" else text
    calls, place = [], 0
    while name := _NAME.match(text, place):
        arguments, place = {}, name.end()
        while keyword := _KEYWORD.match(text, place):
            place = value_end(text, keyword.end())
            arguments[keyword[1].strip()] = literal(text[keyword.end() : place])
        if not (close := _CLOSE.match(text, place)):
            raise ValueError("an argument has no name")
        calls.append({"name": name[1].strip(), "arguments": arguments})
        place = close.end()
    if (calls or strict) and text[place:].strip(" \t\r\n,;"):
        raise ValueError("not a call")
    return calls


def _expression(text: str) -> ast.expr:
    if not _PLAIN_CODE.fullmatch(text):
        raise ValueError("not a literal")
    try:
        with warnings.catch_warnings(action="ignore"):  # of unknown escapes
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(str(error)) from None


def _value(node: ast.expr | None) -> Any:
    """The JSON value that a Python literal stands for."""
    match node:
        case ast.Constant(value=str() | int() | None as value):
            return value
        case ast.Constant(value=float(value)) if math.isfinite(value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float()) as number):
            return -_value(number)
        case ast.Name(id=name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            names = [_value(key) for key in keys]
            if all(isinstance(name, str) for name in names):
                return dict(zip(names, map(_value, values), strict=True))
    raise ValueError("not a literal")
