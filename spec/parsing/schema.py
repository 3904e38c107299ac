"""JSON Schemas for editors, generated from the models."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue

from ..errors import InputError, suggest
from ..kinds import KINDS, kind_names


class _EditorSchema(GenerateJsonSchema):
    def generate(self, schema: Any, mode: JsonSchemaMode = "validation") -> JsonSchemaValue:
        return {"$schema": self.schema_dialect, **super().generate(schema, mode)}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_name(kind: str) -> str:
    return f"{kind}.schema.json"


def schema_text(kind: str) -> str:
    if kind not in KINDS:
        raise InputError(f"Unknown kind {kind!r}. {suggest(kind, kind_names())}")
    schema = KINDS[kind].manifest.model_json_schema(schema_generator=_EditorSchema)
    return json.dumps(schema, indent=2) + "\n"
