"""Brings tools of any layout into OpenAI's form, with JSON Schema's types."""

import re
from functools import lru_cache

from ..lines import parse_json
from ..padding import present
from ..parts import parse_embedded, parse_list, parse_tool
from ..rows import Object, as_function, function_of, to_line
from .literals import decoded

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
_SCHEMA_KEYS = ("input_schema", "inputSchema", "parametersJsonSchema")
_GROUP_KEYS = ("functionDeclarations", "function_declarations")
_PYTHON_TYPE = re.compile(r"\s*(\w+)(?:\[(\w+)\])?")


def parse_tools(value: object, at: str) -> list[Object]:
    """A list of tools, each perhaps as JSON text."""
    return parse_list(value, _normal_tool, at)


def read_tools(value: object, at: str) -> list[Object]:
    """As `parse_tools`, for a chat's. Equal lists are one object, which must not be changed."""
    return _read_tools(value if isinstance(value, str) else to_line(value), at)


@lru_cache(maxsize=64)  # an agent's log repeats its tools in every row
def _read_tools(text: str, at: str) -> list[Object]:
    value = decoded(text, at)
    value = parse_json(value, at) if isinstance(value, str) else value
    groups = parse_list([value] if isinstance(value, dict) else value, _declarations, at)
    return parse_tools([tool for group in groups for tool in group], at)


def _declarations(value: object, at: str) -> list[Object]:
    entry = parse_embedded(value, at)
    if key := next(filter(entry.get, _GROUP_KEYS), None):  # Gemini
        return parse_list(entry[key], _declaration, f"{at}.{key}")
    return [_declaration(entry.get("toolSpec") or entry, at)]  # Bedrock


def _declaration(value: object, at: str) -> Object:
    function = {}
    for key, each in function_of(parse_tool(value, at)).items():
        if key in _SCHEMA_KEYS:
            is_bedrock = isinstance(each, dict) and present(each).keys() == {"json"}
            function["parameters"] = each["json"] if is_bedrock else each
        elif key == "parameters":
            schema = decoded(each, f"{at}.parameters")
            function[key] = _from_signature(schema) if _is_signature(schema) else schema
        elif key not in ("type", "cache_control"):
            function[key] = each
    return function


def _is_signature(schema: object) -> bool:
    """Whether these are xLAM's parameters: {name: {type, description, default}}."""
    entries = list(schema.values()) if isinstance(schema, dict) else []
    return bool(entries) and all(
        isinstance(each, dict) and isinstance(each.get("type", each.get("description")), str)
        for each in entries
    )


def _from_signature(parameters: Object) -> Object:
    properties, required = {}, []
    for name, given in parameters.items():
        written = str(given.get("type", ""))  # such as "List[int], optional"
        parts = _PYTHON_TYPE.match(re.sub(r"^Optional\[", "", written))
        outer, inner = (
            (_JSON_TYPE.get(each.lower()) for each in parts.groups("")) if parts else (None, None)
        )
        items = {"type": inner} if outer == "array" and inner else None
        is_flag = isinstance(flag := given.get("required"), bool)
        rest = {
            key: each
            for key, each in given.items()
            if key != "type" and not (is_flag and key == "required")
        }
        properties[name] = present({"type": outer, "items": items}) | rest
        if flag if is_flag else "optional" not in written.lower() and "default" not in given:
            required.append(name)
    return {"type": "object", "properties": properties, "required": required}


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
