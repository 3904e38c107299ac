"""Finds and reads values that are written within text, as JSON or as Python literals."""

import ast
import json
import re
import warnings
from typing import Any

from ..lines import RowError, parse_json

_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|[\[\](){},]""", re.DOTALL)
_CONSTANTS = {"true": True, "false": False, "null": None}


class _JsonConstants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_CONSTANTS[node.id]) if node.id in _CONSTANTS else node


def parse_literal(text: str, at: str) -> Any:
    try:
        return parse_json(text, at)
    except RowError as error:
        try:
            with warnings.catch_warnings(action="ignore"):  # of unknown escapes
                tree = _JsonConstants().visit(ast.parse(text.strip(), mode="eval"))
            return parse_json(json.dumps(ast.literal_eval(tree)), at)
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise error from None


def decoded(value: object, at: str) -> Any:
    """The value itself, or if it is text, the one that it spells."""
    return parse_literal(value, at) if isinstance(value, str) else value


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
