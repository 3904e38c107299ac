"""Loads the functions that a manifest names."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from traceback import extract_tb
from typing import Any

from ..spec.errors import InputError


@contextmanager
def blame(what: str) -> Iterator[None]:
    """Report a failure in the user's code as bad input, with the line that raised it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frame = extract_tb(error.__traceback__)[-1]
        place = "" if frame.filename.startswith("<") else f" ({frame.filename}:{frame.lineno})"
        raise InputError(f"{what} failed: {type(error).__name__}: {error}{place}") from error


def load_function(reference: str, base: Path) -> Callable[..., Any]:
    """`module:function`, looked for beside the manifest first."""
    folder = str(base.resolve())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    with blame(f"Loading {reference} from {base}"):
        function = resolve_name(reference)
    if not callable(function):
        raise InputError(f"{reference} is not a function, but a {type(function).__name__}.")
    return function
