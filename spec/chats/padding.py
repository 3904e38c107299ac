"""Removes the nulls with which Arrow, and so `datasets`, gives all rows of a file the same keys."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from .rows import Object, as_function, function_of, name_of

_DATA = ("default", "const", "enum", "examples")  # in a schema: values, which may well be null
_ARGUMENTS = ("arguments", "input", "args")
_CALL_HOLDERS = ("tool_calls", "function_call", "input", "toolUse", "functionCall")


def present(entry: Object) -> Object:
    return {key: value for key, value in entry.items() if value is not None}


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value


def unpadded_tool(tool: Object) -> Object:
    """The tool as it is, unless it has a null where no schema has one."""
    return _unpadded_schema(tool) if _has_stray_null(tool) else tool


def _has_stray_null(value: object, of_properties: bool = False) -> bool:
    if isinstance(value, list):
        return any(map(_has_stray_null, value))
    return isinstance(value, dict) and any(
        each is None or _has_stray_null(each, key == "properties")
        for key, each in value.items()
        if of_properties or key not in _DATA
    )


def _unpadded_schema(value: Any) -> Any:
    if not isinstance(value, dict):
        return [_unpadded_schema(each) for each in value] if isinstance(value, list) else value
    return {
        key: _unpadded_schema(each)
        for key, each in value.items()
        if each is not None or (key == "default" and _names_null(value))
    }


def _names_null(schema: Object) -> bool:
    types = [schema.get("type"), *(each.get("type") for each in _branches(schema))]
    return schema.get("nullable") is True or any(
        each == "null" or (isinstance(each, list) and "null" in each) for each in types
    )


def _branches(schema: Object) -> list[Object]:
    listed = schema.get("anyOf") or schema.get("oneOf")
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def _admits_null(schema: object) -> bool:
    if not isinstance(schema, dict):
        return True
    is_free = "type" not in schema and not _branches(schema)
    return is_free or _names_null(schema) or schema.get("default", ...) is None


def _entries(value: object) -> Iterator[tuple[str, object]]:
    """Every key and value, at any depth."""
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), dict):
            yield from item.items()
            pending.extend(item.values())
        elif isinstance(item, list):
            pending.extend(item)


def _has_null(value: object) -> bool:
    return any(each is None for _, each in _entries(value))


class Padding:
    """Tells the real null arguments of a row's calls from padding.

    A null is real if the tool requires the argument, or if the argument's schema admits null and
    nothing shows the row to be padded.
    """

    def __init__(self, row: Object, tools: list[Object]) -> None:
        self._row = row
        self._schemas = {name_of(tool): function_of(tool).get("parameters") for tool in tools}

    def messages(self, messages: list[Object]) -> list[Object]:
        return [
            message | {"tool_calls": [self._entry(each) for each in message["tool_calls"]]}
            if "tool_calls" in message
            else message
            for message in messages
        ]

    def _entry(self, entry: Object) -> Object:
        return entry | as_function(*self.calls([function_of(entry)]))

    def calls(self, calls: list[Object]) -> list[Object]:
        return [
            call | {"arguments": self._value(call["arguments"], self._schemas.get(call["name"]))}
            if _has_null(call.get("arguments"))
            else call
            for call in calls
        ]

    @cached_property
    def _is_padded(self) -> bool:
        entries = list(_entries(self._row))
        # Arrow does not reach into arguments that are JSON text.
        if not any(key in _ARGUMENTS and _has_null(value) for key, value in entries):
            return False
        filled = {key for key, value in entries if key in _CALL_HOLDERS and value}
        return _has_stray_null(self._row.get("tools")) or any(
            value is None and key in filled for key, value in entries
        )

    def _value(self, value: Any, schema: object) -> Any:
        schema = schema if isinstance(schema, dict) else {}
        if isinstance(value, list):
            return [self._value(each, schema.get("items")) for each in value]
        if not isinstance(value, dict):
            return value
        declared, required = schema.get("properties"), schema.get("required")
        declared = declared if isinstance(declared, dict) else {}
        required = required if isinstance(required, list) else []
        is_padded = self._is_padded or (
            bool(declared) and any(value[key] is None for key in value.keys() - declared.keys())
        )
        return {
            key: self._value(each, declared.get(key))
            for key, each in value.items()
            if each is not None
            or key in required
            or (not is_padded and _admits_null(declared.get(key)))
        }
