"""Files that follow from the models. Run this script to write them again."""

import json
import re
from pathlib import Path

from pydantic import BaseModel
from studyctl.spec.kinds import DEFAULT_KIND, KINDS
from studyctl.spec.kinds.cmr.settings import TeacherArm
from studyctl.spec.manifest import SeedRange, Selector
from studyctl.spec.parsing.schema import schema_name, schema_text
from studyctl.spec.parsing.shapes import Shape
from studyctl.spec.settings import Model, UserCode

ROOT = Path(__file__).parents[2]
PAGES = {
    "temporal": "manifest.md",
    "safety": "safety-manifest.md",
    "rl": "rl-manifest.md",
    "cmr": "cmr-manifest.md",
    "custom": "custom.md",
}
WORDS = {str: "text", int: "integer", float: "number", bool: "boolean"}
SIGNS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def generated_files():
    files = {ROOT / "schemas" / schema_name(kind): schema_text(kind) for kind in PAGES}
    for kind, name in PAGES.items():
        page = ROOT / "docs" / name
        text = page.read_text("utf-8")
        for part, body in (("keys", key_tables(kind)), ("conditions", condition_table(kind))):
            start, end = f"<!-- generated: {part} -->\n", "<!-- end -->"
            text, count = re.subn(f"(?s){start}.*?{end}", lambda _: start + body + end, text)  # noqa: B023
            assert count == 1
        files[page] = text
    return files


def key_tables(kind):
    """A later kind's page leaves out the tables and the inherited keys that the first page has."""
    places, known = {}, {}
    collect(KINDS[kind].manifest, "", places)
    if kind != DEFAULT_KIND:
        collect(KINDS[DEFAULT_KIND].manifest, "", known)
    tables = []
    for model, paths in places.items():
        first = next((other for other, at in known.items() if at == paths), Model)
        shared = rows_of(next(base for base in model.__mro__ if issubclass(first, base)))
        rows = [row for row in rows_of(model) if row not in shared]
        if rows and model not in known:
            title = ", ".join(f"`{path}`" for path in paths if path) or "Top level"
            header = "| Key | Value | Default | Meaning |\n|---|---|---|---|\n"
            tables.append(f"### {title}\n\n{model.__doc__}\n\n{header}{''.join(rows)}")
    return "\n".join(tables)


def rows_of(model):
    return [row for name, field in Shape(model).fields.items() if (row := key_row(name, field))]


def collect(model, path, places):
    places.setdefault(model, []).append(path)
    for name, field in model.model_fields.items():
        shape, place = Shape(field.annotation), f"{path}.{name}".lstrip(".")
        if shape.values:
            shape, place = Shape(shape.values), f"{place}.NAME"
        elif shape.items and not shape.model:
            shape, place = Shape(shape.items), f"{place}[]"
        if shape.model:
            collect(shape.model, place, places)
    if Shape(model).is_open:
        collect(UserCode, f"{path}.NAME", places)


def key_row(name, field):
    shape = Shape(field.annotation)
    if shape.model and not field.description:
        return None  # it has a table of its own
    default = field.default
    if field.is_required():
        shown = "required"
    elif field.default_factory or default in (None, (), {}) or isinstance(default, BaseModel):
        shown = ""
    else:
        shown = f"`{default if isinstance(default, str) else json.dumps(default)}`"
    limits = [
        f"{sign} {getattr(item, key):,}"
        for item in field.metadata
        for key, sign in SIGNS.items()
        if hasattr(item, key)
    ]
    value = " ".join(filter(None, [describe(shape), ", ".join(limits)]))
    return f"| `{name}` | {value} | {shown} | {field.description} |\n"


def describe(shape):
    if shape.model is UserCode:
        return "text or mapping"
    if shape.choices:
        words = ", ".join(f"`{choice}`" for choice in shape.choices)
        return (
            f"integer or {words}" if int in shape.scalars - set(map(type, shape.choices)) else words
        )
    if shape.model in (Selector, SeedRange, TeacherArm):
        return f"{'list' if shape.items else 'text'} or mapping"
    if shape.is_mapping and float in shape.scalars:
        return "number or mapping"
    if shape.is_mapping or shape.items:
        return "mapping" if shape.is_mapping else "list"
    return " or ".join(word for scalar, word in WORDS.items() if scalar in shape.scalars)


def condition_table(kind):
    rows = (
        f"| `{key}` | {', '.join(condition.text for condition in gate)} |\n"
        for key, gate in KINDS[kind].gates.items()
        if gate
    )
    return "| Setting | Acts only |\n|---|---|\n" + "".join(rows)


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, "utf-8")
