"""Environment variables in a manifest's paths. They are expanded once, when the file is read."""

import os
import re
from typing import Annotated

EXPANDED = object()  # marks the annotation of a path
PathText = Annotated[str, EXPANDED]

_NAME = "[A-Za-z_][A-Za-z0-9_]*"
_VARIABLE = re.compile(rf"\$(?:\$|({_NAME})|\{{({_NAME})\}}|(\{{))")
_REFERENCE = rf"\$\$?(?:{_NAME}|\{{{_NAME}\}})"
_WHOLE, _LEADING = re.compile(_REFERENCE), re.compile(f"{_REFERENCE}/")
_PATH = re.compile(r"[\w.~/@:=+${}-]+")  # prose, formulas and patterns have other characters


class VariableError(Exception):
    """A variable that cannot be expanded. The arguments are the cause and the fix."""


def is_variable(text: str) -> bool:
    return bool(_WHOLE.fullmatch(text))


def is_evident_path(text: str) -> bool:
    """Whether text of no declared type is a path, such as `$DATA/my maps` or `data/$USER/x`."""
    return bool(_LEADING.match(text) or ("/" in text and _PATH.fullmatch(text)))


def expand(path: str) -> str:
    """Replace `$NAME` and `${NAME}` by their values, and `$$` by `$`."""

    def value(match: re.Match[str]) -> str:
        if match[3]:
            raise VariableError("a variable is written $NAME or ${NAME}", "Write $$ for a plain $.")
        if not (name := match[1] or match[2]):
            return "$"
        if not os.environ.get(name):
            state = "empty" if name in os.environ else "not set"
            fix = "Export it, or write $$ for a plain $."
            raise VariableError(f"the environment variable {name} is {state}", fix)
        return os.environ[name]

    return _VARIABLE.sub(value, path)
