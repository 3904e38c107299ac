"""Turns a document into a model: types each scalar as its key wants, and explains what fails."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from ..errors import closest
from ..phrases import listed, quoted
from ..settings import UserCode
from .document import Node
from .findings import Findings, KeyPath, Position
from .shapes import Shape, field_at
from .shorthands import fix_for
from .variables import VariableError, expand, is_evident_path, is_variable

M = TypeVar("M", bound=BaseModel)

NULLS = ("", "~", "null", "Null", "NULL")
ARGUMENTS = {"env_args", "settings", "params"}  # the keys whose values go to a user's code
BOOLEANS = {"true": True, "false": False}
# Other readers take these for the value beside them. As text, they would all be true.
AMBIGUOUS = {"yes": "true", "on": "true", "no": "false", "off": "false", "None": "null"}
INTEGER = re.compile(r"[-+]?[0-9][0-9_]{0,40}(?<!_)")
DECIMAL = re.compile(r"[-+]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})([eE][-+]?[0-9]{1,9})?")
WANTED = {
    "bool": "true or false",
    "dict": "a mapping",
    "finite": "a finite number",
    "float": "a number",
    "int": "a whole number",
    "model": "a mapping",
    "string": "text",
    "tuple": "a list",
}


Refused = Mapping[str, tuple[str, str]]  # the cause and the fix for keys that have no place


def read_model(root: Node, model: type[M], findings: Findings, refused: Refused | None = None) -> M:
    """A document as a model. Invalid values are reported and replaced, so that checks go on."""
    data = _Typist(findings, refused or {}).convert(root, Shape(model), ())
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        paths = [_report(error, model, findings) for error in failure.errors(include_url=False)]
    for path in sorted({_nearest_field(model, path) for path in paths}, key=len, reverse=True):
        _replace(data, path, model, findings)
    try:
        return model.model_validate(data)
    except ValidationError:
        findings.stop()


class _Typist:
    """Converts nodes to plain data, giving each scalar the type that its key wants."""

    def __init__(self, findings: Findings, refused: Refused) -> None:
        self.findings = findings
        self.refused = refused
        self.shapes: dict[int, Shape] = {}

    def shape(self, wanted: Any) -> Shape:
        """The shape of a field or of an annotation."""
        if id(wanted) not in self.shapes:
            annotation = wanted.rebuild_annotation() if isinstance(wanted, FieldInfo) else wanted
            self.shapes[id(wanted)] = Shape(annotation or Any)
        return self.shapes[id(wanted)]

    def convert(self, node: Node, shape: Shape, path: KeyPath, key: Position | None = None) -> Any:
        content = node.content
        is_written_value = isinstance(content, str) and content != ""
        self.findings.positions[path] = node.position if is_written_value else key or node.position
        if isinstance(content, str):
            is_argument = shape.is_free and _is_argument(path)
            if is_whole := is_argument and is_variable(content):
                content = self.expanded(content, path)  # first, so that `false` is no true string
            if node.plain and shape.is_free:
                self.refuse_ambiguous(content, path)
            value = _scalar(content, shape) if node.plain else content
            is_path = shape.is_path or (is_argument and not is_whole and is_evident_path(content))
            return self.expanded(value, path) if is_path and isinstance(value, str) else value
        if isinstance(content, list):
            items = self.shape(shape.items)
            return [self.convert(item, items, (*path, index)) for index, item in enumerate(content)]
        fields = shape.fields if shape.model else None
        converted = {}
        for name, (position, child) in content.items():
            if shape.is_open and _names_class(child):
                if name in shape.fields:
                    cause = f"{name} is built in, so it cannot name a class of yours"
                    self.findings.error((*path, name), cause, "Choose another name.", at=position)
                    self.findings.replaced.add(path)
                else:
                    converted[name] = self.convert(
                        child, self.shape(UserCode), (*path, name), position
                    )
                continue
            if fields is not None and name not in fields:
                if name in self.refused:
                    self.findings.error((*path, name), *self.refused[name], at=position)
                    continue
                match = closest(name, fields)
                fix = f"Did you mean '{match}'?" if match else f"The keys are: {', '.join(fields)}."
                if shape.is_open and not match:
                    fix += " For your own, add `class: module:name`."
                self.findings.error((*path, name), "unknown key", fix, at=position)
                if match is None or match in content:
                    continue
                name = match  # read as meant, so that one typo gives one error
            wanted = self.shape(fields[name] if fields else shape.values)
            converted[name] = self.convert(child, wanted, (*path, name), position)
        return converted

    def refuse_ambiguous(self, word: str, path: KeyPath) -> None:
        if meant := AMBIGUOUS.get(word) or AMBIGUOUS.get(word.lower()):
            cause = f"{word} would be passed as text, which Python takes for true"
            self.findings.error(path, cause, f"Write {meant}, or '{word}' in quotes for the text.")

    def expanded(self, text: str, path: KeyPath) -> str:
        try:
            return expand(text)
        except VariableError as error:
            self.findings.error(path, *error.args)
            self.findings.replaced.add(path)  # so that no rule looks for this file
            return text


def _is_argument(path: KeyPath) -> bool:
    """Whether the value at this place goes to a user's code."""
    match path:
        case ("tuning", "grid", str(key), *_):
            return not ARGUMENTS.isdisjoint(key.split("."))
    return not ARGUMENTS.isdisjoint(path[:-1])


def _names_class(node: Node) -> bool:
    """Whether a node is written as a user's code is: `module:name`, or a mapping with `class`."""
    content = node.content
    return (
        ":" in content
        if isinstance(content, str)
        else isinstance(content, dict) and "class" in content
    )


def _scalar(text: str, shape: Shape) -> Any:
    """An unquoted scalar as the type that `shape` wants, or as text if it fits none."""
    if text in NULLS:
        if not text and shape.model and not shape.items and shape.scalars <= {type(None)}:
            return {}  # a bare `pilot:` asks for a pilot
        if shape.is_free or type(None) in shape.scalars:
            return None
        if shape.is_mapping:
            return {}
        return text or None
    if text.lower() in BOOLEANS and (shape.is_free or bool in shape.scalars):
        return BOOLEANS[text.lower()]
    if shape.is_free or shape.scalars & {int, float}:
        if INTEGER.fullmatch(text):
            return int(text.replace("_", ""))
        if DECIMAL.fullmatch(text) and math.isfinite(float(text)):
            return float(text)
    return text


def _report(error: ErrorDetails, model: type[BaseModel], findings: Findings) -> KeyPath:
    path: KeyPath = ()
    for part in error["loc"]:
        if (*path, part) in findings.positions:  # the others name members of unions
            path = (*path, part)
    if error["type"] == "missing":
        path = (*path, error["loc"][-1])
    if error["type"] != "too_short" or not error["input"] or path[:-1] == ("tuning", "grid"):
        findings.error(path, *explain(error, model, path))  # else its entries have their errors
    return path


def explain(error: ErrorDetails, model: type[BaseModel], path: KeyPath) -> tuple[str, str]:
    """The cause and the fix of pydantic's error at this place in a model."""
    field = field_at(model, path)
    key = path[-1] if path else ""
    example = f"{key}: {json.dumps(field.examples[0])}" if field and field.examples else ""
    fix = f"Write it as in `{example}`." if example else "Correct it."
    if field and not field.is_required() and isinstance(field.default, int | float | str):
        fix = f"Correct it, or remove it for the default, {json.dumps(field.default)}."
    found = _describe(error["input"])
    match error["type"]:
        case "missing":
            cause = f"the key '{key}' is missing"
            fix = f"Add it, as in `{example}`." if example else "Add it."
        case "too_short":
            cause, fix = "too few entries", f"Give at least {error.get('ctx', {})['min_length']}."
        case "too_long":
            cause, fix = "too many entries", f"Give at most {error.get('ctx', {})['max_length']}."
        case "literal_error" if field:
            shape = Shape(field.annotation)
            choices = [*map(str, shape.choices), *["module:name"] * (shape.model is UserCode)]
            cause = f"must be {'one of ' * (len(choices) > 1)}{listed(choices)}, not {found}"
            if error["input"] in choices:
                fix = "Remove the quotes."
            elif match := closest(str(error["input"]), choices):
                fix = f"Did you mean '{match}'?"
        case "value_error":
            cause, _, advice = error["msg"].removeprefix("Value error, ").rpartition("; ")
            cause, fix = (cause, f"{advice[0].upper()}{advice[1:]}.") if cause else (advice, fix)
        case kind:
            sort = kind.split("_")[0]
            wanted = WANTED.get(sort) or error["msg"].removeprefix("Input should be ")
            cause = f"must be {wanted}, not {found}"
            fix = fix_for(error["input"], sort, model, path) or fix
    return cause, fix


def _describe(value: object) -> str:
    names = {dict: "a mapping", list: "a list", type(None): "empty"}
    return names.get(type(value)) or quoted(value)


def _nearest_field(model: type[BaseModel], path: KeyPath) -> KeyPath:
    while path and field_at(model, path) is None:
        path = path[:-1]
    return path


def _replace(data: Any, path: KeyPath, model: type[BaseModel], findings: Findings) -> None:
    """Put a field's default, or else its example, in place of its value."""
    field = field_at(model, path)
    if field is None:
        return
    parent = data
    for key in path[:-1]:
        parent = parent[key]
    if not field.is_required():
        parent.pop(path[-1], None)
    elif field.examples:
        parent[path[-1]] = field.examples[0]
    findings.replaced.add(path)
