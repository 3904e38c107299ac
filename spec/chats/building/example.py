"""The common form of every source's rows, and access to their tools."""

import json
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from ..parts import parse_embedded, parse_list, parse_tool
from ..rows import Object, Side, as_function, function_of

# BFCL names types as Python, Java and JavaScript do.
_TYPES = {
    "object": ("object", "dict", "hashmap", "hashtable"),
    "array": ("array", "tuple", "list", "arraylist", "queue", "stack"),
    "number": ("number", "float", "double"),
    "integer": ("integer", "int", "long", "short", "byte", "bigint"),
    "string": ("string", "str", "char"),
    "boolean": ("boolean", "bool"),
}
_JSON_TYPE = {alias: name for name, aliases in _TYPES.items() for alias in aliases}
_ANY_TYPE = ("any", "")


class Unusable(Exception):
    """A well-formed row must be skipped. The message is the reason that the user is shown."""


@dataclass(frozen=True)
class Example:
    where: str  # file:line
    id: str | None  # as in the source
    side: Side
    # The names of the tools that the request needs. Empty if no call is right.
    needed: tuple[str, ...]
    # The right calls, as in a prompt file. If None, `needed` lists every tool that may be meant.
    right_calls: list[Object] | None = None
    calls: list[Object] = field(default_factory=list)  # one right answer in full, if known
    preamble: str = ""  # what the assistant wrote before those calls
    # When2Call's own negative sides: the tools for `swap`, and the request for `missing`.
    other_tools: list[Object] | None = None
    vague_messages: list[Object] | None = None
    missing_argument: str = ""

    @property
    def needed_tools(self) -> list[Object]:
        needed = set(self.needed)
        return [tool for tool in self.side.tools if name_of(tool) in needed]


def name_of(tool: Object) -> str:
    return function_of(tool)["name"]


def names_of(entries: list[Object]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(name_of, entries)))


def parameters_of(tool: Object) -> Object:
    return _schema_entry(tool, "properties", dict)


def required_of(tool: Object) -> list[str]:
    return [name for name in _schema_entry(tool, "required", list) if isinstance(name, str)]


def _schema_entry(tool: Object, key: str, kind: type) -> Any:
    schema = function_of(tool).get("parameters")
    value = schema.get(key) if isinstance(schema, dict) else None
    return value if isinstance(value, kind) else kind()


def user_turns(messages: list[Object]) -> list[str]:
    return [message["content"] for message in messages if message["role"] == "user"]


def to_line(row: object) -> str:
    return json.dumps(row, ensure_ascii=False)


def hash_uniform(seed: int, purpose: str, key: str) -> float:
    """A hash of the arguments in [0, 1): a random draw that no other row can change."""
    digest = blake2b(f"{seed}\n{purpose}\n{key}".encode(), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48


def parse_tools(value: object, at: str) -> list[Object]:
    """Tools, each perhaps as JSON text, in OpenAI's form and with JSON Schema's types."""
    return parse_list(value, _normal_tool, at)


def _normal_tool(value: object, at: str) -> Object:
    function = dict(function_of(parse_tool(parse_embedded(value, at), at)))
    if "parameters" in function:
        function["parameters"] = _normal_schema(function["parameters"])
    return as_function(function)


def _normal_schema(schema: object) -> object:
    if isinstance(schema, list):
        return [_normal_schema(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    normal = {}
    for key, value in schema.items():
        if key == "type" and isinstance(value, str):
            if value.lower() not in _ANY_TYPE:
                normal[key] = _JSON_TYPE.get(value.lower(), value)
        elif key in ("properties", "$defs") and isinstance(value, dict):
            normal[key] = {name: _normal_schema(each) for name, each in value.items()}
        elif key in ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"):
            normal[key] = _normal_schema(value)
        else:
            normal[key] = value
    return normal
