"""Loads users' classes and checks their settings: learners, networks and wrappers."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from inspect import isabstract
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ..spec.errors import InputError, suggest
from ..spec.settings import UserCode
from .jax_options import X64, Options, import_options, recorded_options
from .user_code import blame, load_function

Class = TypeVar("Class")
Settings = TypeVar("Settings", bound=BaseModel)


def load_code(reference: str, base: Path) -> tuple[Callable[..., Any], Options]:
    """A function or class of the user's, and the JAX options that its module sets."""
    with recorded_options({}):
        function = load_function(reference, base)
    return function, import_options(reference.partition(":")[0])


def load_class(reference: str, base: Path, parent: type[Class], parent_path: str) -> type[Class]:
    """A complete subclass of `parent`, which users import as `parent_path`."""
    found, options = load_code(reference, base)
    if not (isinstance(found, type) and issubclass(found, parent)):
        raise InputError(f"{reference} must be a subclass of {parent_path}.")
    if isabstract(found):
        missing = ", ".join(sorted(found.__abstractmethods__))  # pyright: ignore[reportAttributeAccessIssue]
        raise InputError(f"{reference} does not define {missing}, which a {parent.__name__} needs.")
    if options.get(X64):
        raise InputError(f"{reference} sets {X64}, but training runs in float32. Remove that.")
    return found


def checked_settings(model: Any, code: UserCode) -> Any:
    """The manifest's `settings` as an instance of the class's own model."""
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise InputError(f"{code.reference}.Settings must be a subclass of pydantic.BaseModel.")
    known = [field.alias or name for name, field in model.model_fields.items()]
    # By default pydantic would drop a misspelt key in silence.
    if unknown := [key for key in code.settings if key not in known]:
        fix = suggest(unknown[0], known) if known else "It has no settings."
        raise InputError(f"{code.reference} has no setting {unknown[0]!r}. {fix}")
    try:
        return model.model_validate(code.settings)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, ("settings", *first["loc"])))
        given = f", not {first['input']!r:.200}" * bool(first["loc"] and first["type"] != "missing")
        raise InputError(f"{code.reference}: {key}: {first['msg']}{given}.") from None


def name_of(instance: object) -> str:
    return f"{type(instance).__module__}:{type(instance).__qualname__}"


def calling(instance: object, method: str) -> AbstractContextManager[None]:
    """Within this, a failure in a method of a user's class counts as bad input."""
    name = name_of(instance)
    return nullcontext() if name.startswith("studyctl.") else blame(f"{name}.{method}")


def noting_reads(settings: Settings, unread: set[str]) -> Settings:
    """A copy of these settings. `unread` is given their keys, and loses each as it is read."""
    if settings.__pydantic_post_init__ or settings.__pydantic_decorators__.model_validators:
        return settings  # which may have read any of them already

    class Noting(type(settings)):
        def __getattribute__(self, name: str) -> Any:
            if name == "__dict__":  # as in model_dump
                unread.clear()
            unread.discard(name)
            return super().__getattribute__(name)

    copy: Any = Noting.model_construct(**dict(settings))
    object.__setattr__(copy, "__pydantic_private__", settings.__pydantic_private__)
    unread.update(type(settings).model_fields)
    return copy
