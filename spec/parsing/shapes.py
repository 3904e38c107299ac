"""What a model's annotations want at each key."""

from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from ..settings import UserCode
from .findings import KeyPath
from .variables import EXPANDED


def alternatives(annotation: Any) -> Iterator[Any]:
    """The members of a union, without any metadata but the mark of a path."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from alternatives(arguments[0])
        yield from (mark for mark in arguments[1:] if mark is EXPANDED)
    elif origin in (Union, UnionType):
        for argument in arguments:
            yield from alternatives(argument)
    else:
        yield annotation


class Shape:
    """The values that a type annotation accepts. A free shape accepts any JSON."""

    def __init__(self, annotation: Any) -> None:
        self.model: type[BaseModel] | None = None
        self.values: Any = None  # the annotation of a dictionary's values
        self.items: Any = None  # and of a list's items
        self.scalars: set[type] = set()
        self.choices: list[Any] = []
        self.is_path = False
        for option in alternatives(annotation):
            origin, arguments = get_origin(option), get_args(option)
            if option is EXPANDED:
                self.is_path = True
            elif origin is Literal:
                self.choices += arguments
                self.scalars.update(map(type, arguments))
            elif origin is dict:
                self.values = arguments[1]
            elif origin in (tuple, list):
                self.items = arguments[0]
            elif option in (str, int, float, bool, type(None)):
                self.scalars.add(option)
            elif isinstance(option, type) and issubclass(option, BaseModel):
                self.model = option

    @property
    def fields(self) -> dict[str, FieldInfo]:
        """The model's fields, by the key under which a manifest writes each."""
        fields = self.model.model_fields if self.model else {}
        return {field.alias or name: field for name, field in fields.items()}

    @property
    def is_open(self) -> bool:
        """Whether the model takes further keys, each of which names a user's class."""
        return self.model is not None and self.model.model_config.get("extra") == "allow"

    @property
    def is_mapping(self) -> bool:
        return self.model is not None or self.values is not None

    @property
    def is_free(self) -> bool:
        return not (self.scalars or self.is_mapping or self.items)


def field_at(model: type[BaseModel], path: KeyPath) -> FieldInfo | None:
    """The field at a key path, or None where the path ends in a list or dictionary."""
    annotation: Any = model
    field = None
    for key in path:
        shape = Shape(annotation)
        field = shape.fields.get(str(key))
        entries = UserCode if shape.is_open else shape.items or shape.values
        annotation = field.annotation if field else entries
    return field
