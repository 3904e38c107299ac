"""Calling a user's function, so that earlier profiles of the same worker do not bear on it."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

from ...spec.errors import InputError, closest
from ...spec.kinds.custom.placeholders import OWN_ARGUMENTS
from ...spec.kinds.custom.settings import CustomSettings
from ...spec.phrases import listed
from ..seeding import seed_globals, seeded_torch
from ..user_code import blame, load_function
from .run import Run

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def call_function(settings: CustomSettings, seed: int, run: Run, base: Path) -> Any:
    function, takes_run = checked_function(settings, base)
    arguments = deepcopy(settings.params) | {"seed": seed} | ({"run": run} if takes_run else {})
    seed_globals(seed)
    with chdir(base), _restored_variables(), seeded_torch(seed), blame(str(settings.function)):
        return function(**arguments)


def checked_function(settings: CustomSettings, base: Path) -> tuple[Callable[..., Any], bool]:
    """The function, if it fits the arm's parameters, and whether it has a parameter `run`."""
    return _checked(str(settings.function), tuple(settings.params), base)


@cache
def _checked(reference: str, names: tuple[str, ...], base: Path) -> tuple[Callable[..., Any], bool]:
    try:
        with seeded_torch(0):
            function = load_function(reference, base)
    except SystemExit:
        raise InputError(
            f"Importing {reference} ended the process, as parsing a command line does. Put that "
            'code under `if __name__ == "__main__":`, or run the script as a `command`.'
        ) from None
    with blame(f"Reading the parameters of {reference}"):
        signature = inspect.signature(function)
    parameters = signature.parameters.values()
    taken = [each.name for each in parameters if each.kind in _NAMED]
    if not any(each.kind is each.VAR_KEYWORD for each in parameters):
        if "seed" not in taken:
            raise InputError(f"{reference} has no parameter `seed`. Add one, and draw from it.")
        others = [name for name in taken if name not in OWN_ARGUMENTS]
        for name in (name for name in names if name not in taken):
            match = closest(name, others)
            fix = f"Did you mean '{match}'?" if match else f"It takes {listed(taken, 20)}."
            raise InputError(
                f"{reference} has no parameter `{name}`, so its profiles would not act on "
                f"params.{name}. {fix}"
            )
    takes_run = "run" in taken
    try:
        signature.bind(**dict.fromkeys((*names, "seed", *["run"] * takes_run)))
    except TypeError as error:
        raise InputError(
            f"{reference} cannot be called by name: {error}. Give each value under `params`."
        ) from None
    return function, takes_run


@contextmanager
def _restored_variables() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        if (after := dict(os.environ)) != before:
            for name in after.keys() - before.keys():
                del os.environ[name]
            os.environ.update(before)
