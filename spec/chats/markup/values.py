"""Gives a type to an argument that is written as bare text, by its tool's schema."""

import re
from typing import Any

from ..rows import Object
from .python import literal

_TEXT_TYPE = re.compile(r"(optional\[)?(str|string)\b", re.IGNORECASE)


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
