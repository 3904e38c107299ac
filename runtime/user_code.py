"""Loads the functions that a manifest names."""

import filecmp
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from pkgutil import resolve_name
from traceback import extract_tb
from typing import Any

from ..spec.errors import InputError
from ..spec.records.states import is_disk_full
from .seeding import seeded_globals

# Where the files of libraries and of studyctl's own workings lie.
_OTHERS = (
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parent),
    "<",
)


@contextmanager
def blame(what: str) -> Iterator[None]:
    """Report a failure in the user's code as bad input, with the last line of theirs that ran."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if is_disk_full(error):  # which stops the run, and fails no profile
            raise
        frames = extract_tb(error.__traceback__)
        frame = next(
            (f for f in reversed(frames) if not f.filename.startswith(_OTHERS)), frames[-1]
        )
        place = "" if frame.filename.startswith("<") else f" ({frame.filename}:{frame.lineno})"
        raise InputError(f"{what} failed: {type(error).__name__}: {error}{place}") from error


def load_function(reference: str, base: Path) -> Callable[..., Any]:
    """`module:function`, looked for beside the manifest first."""
    folder, name = str(base.resolve()), reference.partition(":")[0].partition(".")[0]
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
    with blame(f"Loading {reference} from {base}"), seeded_globals():
        function = resolve_name(reference)
    beside = PathFinder.find_spec(name, [folder])
    loaded = getattr(sys.modules[name], "__file__", None)
    if beside and beside.origin and not (loaded and filecmp.cmp(beside.origin, loaded, False)):
        raise InputError(
            f"{beside.origin} cannot be loaded: this process already has a module {name}, from "
            f"{loaded or 'Python itself'}. Rename one, or use a new process."
        )
    if not callable(function):
        raise InputError(f"{reference} is not a function, but a {type(function).__name__}.")
    return function
