"""What the lines of twin, prompt and warm-up files hold."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

Object = dict[str, Any]


def function_of(entry: Object) -> Object:
    """A tool or a call without OpenAI's {"type": "function", "function": ...} around it."""
    return entry.get("function", entry)


def as_function(function: Object) -> Object:
    """A tool or a call in the form that chat templates expect."""
    return {"type": "function", "function": function}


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


def to_line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True)


@dataclass(frozen=True)
class Side:
    """One side of a twin, or a prompt: all that the model has seen and written when it decides."""

    messages: list[Object]
    tools: list[Object] = field(default_factory=list)  # as written; see `function_of`
    prefix_calls: list[Object] = field(default_factory=list)  # {name, arguments}
    prefix_content: str = ""

    @cached_property
    def key(self) -> str:
        """Equal for sides that differ only in the order of keys, or the order or form of tools."""
        tools = sorted(canonical(function_of(tool)) for tool in self.tools)
        return canonical([self.messages, tools, self.prefix_calls, self.prefix_content])

    def to_row(self) -> Object:
        optional = {
            "tools": self.tools,
            "prefix_content": self.prefix_content,
            "prefix_calls": self.prefix_calls,
        }
        return {"messages": self.messages} | {key: part for key, part in optional.items() if part}


@dataclass(frozen=True, kw_only=True)
class Located:
    line: int = 0
    where: str = ""  # file:line, safe to print


@dataclass(frozen=True)
class Twin(Located):
    pos: Side  # where the decision is right
    neg: Side | None  # where it is wrong


@dataclass(frozen=True)
class Prompt(Located):
    side: Side
    calls: list[Object] | None  # {name}, {name, arguments} or {name, allowed}; [] if none is right
    row: Object  # the whole line, for a user's reward


@dataclass(frozen=True)
class Chat(Located):
    side: Side
    reply: Object  # {role, content}, and if it calls, tool_calls: [{type, function}]
